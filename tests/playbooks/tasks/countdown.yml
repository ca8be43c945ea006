- set_fact:
    left: "{{ left - 1 }}"
- include_tasks: countdown.yml
  when: left > 0

- set_fact:
    trail: "{{ trail + ['extra ' ~ count] }}"
    last_count: "{{ count }}"

# Starts the masters and then the backups. Each VM must be ACTIVE before the next is touched.
- hosts: localhost
  gather_facts: false
  vars:
    action: start
    pause: 1
  tasks:
    - name: Start a VM
      command: ./cloud start {{ item }}
      with_lines:
        - cat masters
        - cat backups
      when: action == 'start'
      notify: Wait until it is ACTIVE
      loop_control:
        flush_handlers: true
  handlers:
    - name: Wait until it is ACTIVE
      command: ./cloud status {{ item }}
      register: power
      until: power.stdout == 'ACTIVE'
      retries: 5
      delay: "{{ pause }}"
      changed_when: false

# One host fails, runs its forced handler, and is left out of the next play. Then the other fails,
# and no further play runs.
- hosts: all
  gather_facts: false
  force_handlers: true
  tasks:
    - {debug: , changed_when: true, notify: restart}
    - debug: msg={{ nowhere }}
      when: inventory_hostname == 'web1'
      failed_when: false
    - assert: {that: "ansible_play_hosts == ['web2']"}
  handlers:
    - {name: restart, debug: }

- hosts: all
  gather_facts: false
  tasks:
    - debug:

- hosts: web2
  gather_facts: false
  tasks:
    - debug:
      when: "'text is not a condition'"

- hosts: localhost
  gather_facts: false
  tasks:
    - debug: msg=unreached

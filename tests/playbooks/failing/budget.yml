# The first batch goes over its failure budget, so the second never starts.
- hosts: all
  gather_facts: false
  serial: 1
  max_fail_percentage: 0
  tasks:
    - block:
        - {debug: , changed_when: true, notify: restart}
        - fail:
      always:
        - debug: msg=tidy
  handlers:
    - {name: restart, debug: }

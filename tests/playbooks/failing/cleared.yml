# Clearing a fatal error lets every host go on.
- hosts: all
  gather_facts: false
  tasks:
    - block:
        - fail:
          when: inventory_hostname == 'web1'
          any_errors_fatal: true
        - fail:
      always:
        - meta: clear_host_errors
    - set_fact:
        went_on: true
- hosts: all
  gather_facts: false
  tasks:
    - assert:
        that: went_on is defined

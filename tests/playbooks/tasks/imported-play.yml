- hosts: chosen
  gather_facts: false
  tasks:
    - assert:
        that:
          - inventory_hostname == 'web2' and rank == 1 and handed == 'down' and total == 6
          - playbook_dir | basename == 'tasks' and overridden is undefined

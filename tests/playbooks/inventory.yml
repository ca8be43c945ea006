# Groups and their variables, from either of the inventories in inventories/.
- hosts: prod:!db
  gather_facts: false
  tasks:
    - assert:
        that:
          - ansible_play_hosts == ['web1'] and group_names == ['front', 'prod']
          - port == 8080 and tier == 'front' and zone == 'from group_vars' and label == 'web1:8080'
          - groups.prod == ['web1', 'web2'] and hostvars.web2.tier == 'prod' and hostvars.web2.zone == 'from host_vars'

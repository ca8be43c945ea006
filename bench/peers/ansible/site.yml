# Every host is on this machine, so each writes under its own folder in `root`.
- hosts: all
  gather_facts: false
  roles: [service]

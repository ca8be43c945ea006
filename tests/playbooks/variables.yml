# Where variables come from, and which wins.
- hosts: all
  gather_facts: false
  vars:
    overridden: play
    layered: play
    action: start
    scratch: not this
  vars_files:
    - vars/common.yml
    - ["vars/{{ inventory_hostname }}.yml", vars/fallback.yml]
  tasks:
    - block:
        - assert:
            that:
              - overridden == 'file' and derived == 'common on ' ~ inventory_hostname
              - own == ('second' if inventory_hostname == 'web2' else 'fallback')
              - layered == 'task' and in_block and action == 'start' and scratch != 'not this'
          vars:
            layered: task
      vars:
        layered: block
        in_block: true
    - include_vars: extra.yml
    - include_vars: {file: vars/common.yml, name: bundle}
    - assert:
        that: layered == 'included' and included == own and bundle.from_file == 'common'
      vars:
        layered: task
    - set_fact: layered=fact word=yes number={{ 3 }}
    - set_fact:
        "{{ action }}_at": "{{ {80: 'http'} }}"
        total: "{{ total | default(0) + item }}"
      loop: [1, 2, 3]
    - include_tasks: tasks/note.yml
      vars:
        layered: parameter
        words: "{{ layered }}"
    - command: echo {{ inventory_hostname }}
      register: once
      run_once: true
    - set_fact: {lent: "{{ inventory_hostname }}"}
      delegate_to: localhost
      delegate_facts: true
      run_once: true
    - group_by: key=own_{{ own }}
    - add_host: {name: "{{ item }}", groups: chosen, rank: 1}
      loop: [web2]
    - assert:
        that:
          - layered == 'fact' and word == 'yes' and number == 3 and total == 6 and start_at[80] == 'http'
          - notes == ['parameter']
          - once.stdout == 'web1' and hostvars.localhost.lent == 'web1' and lent is undefined
          - ansible_play_hosts == ['web1', 'web2'] and groups.all == ansible_play_hosts_all
          - groups.all | map('extract', hostvars, 'total') | list == [6, 6]
          - hostvars.web1.overridden is undefined and lookup('vars', 'layered') == 'fact'
          - groups.own_second == ['web2']

- import_playbook: tasks/imported-play.yml
  vars:
    handed: down

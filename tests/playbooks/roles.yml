# Roles: the order of their tasks and handlers, which run twice, and whose variables win.
- hosts: all
  gather_facts: false
  collections: [acme.tools]
  vars:
    over_default: play
    under_role_vars: play
    trail: []
  pre_tasks:
    - assert:
        that:
          - colour == 'app default' and size == 'base default' and under_role_vars == 'app vars'
          - late is undefined and param is undefined and role_name is undefined
          - ansible_dependent_role_names == ['base']
  roles:
    - base
    - {role: base, when: false}
    - {role: app, param: first, vars: {local: entry}, tags: [web]}
    - {role: app, param: first, vars: {local: entry}, tags: [web]}
    - greet
  tasks:
    - assert:
        that: trail == ['base', 'base for app', 'app first entry', 'greet acme.tools']
        fail_msg: "{{ trail }}"
    - include_role: {name: extra, tasks_from: short, apply: {tags: [x]}}
      vars: {count: "{{ item }}"}
      loop: [1, "2"]
    - assert: {that: "late is undefined and trail[-2:] == ['extra 1', 'extra 2']"}
    - include_role: {name: extra, public: true}
    - assert: {that: "late == 'extra default' and trail[-1] == 'in extra, app nested'"}
    - include_role: {name: base}
    - include_role: {name: base, allow_duplicates: false}
    - assert: {that: "trail[-2:] == ['in extra, app nested', 'base']"}
    - block:
        - include_role: {name: extra, tasks_from: short}
          vars: {count: many, shape: cube}
      rescue:
        - set_fact: {errors: "{{ ansible_failed_result.argument_errors }}"}
        - assert: {that: "ansible_failed_result.validate_args_context.argument_spec_name == 'short'"}
    - assert: {that: "errors | length == 2 and 'must be one of: round, flat' in errors[1]"}
    - {command: "true", notify: ["app : restart", finish]}
  post_tasks:
    - assert:
        that: trail[-3:] == ['app restart', 'play finish', 'extra heard 2']
        fail_msg: "{{ trail }}"
    - shout: {text: hi}
      register: shouted
    - plain: {text: "a b"}
      register: plain
    - assert: {that: "shouted.loud == 'HI!' and plain.got == 'a b'"}
  handlers:
    - {name: restart, fail: {msg: the name of the role was given}}
    - {name: finish, set_fact: {trail: "{{ trail + ['play finish'] }}"}}

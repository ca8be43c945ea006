# Loops, retries and includes.
- hosts: all
  gather_facts: false
  vars:
    seen: "{{ looped.results | map(attribute='msg') | list }}"
  tasks:
    - {debug: "msg={{ item }}", with_items: [[1, [2]], 3], register: looped}
    - assert: {that: "seen == [1, [2], 3] and looped is not changed and looped.failed is undefined"}
    - {debug: "msg={{ item.key }}{{ item.value }}", with_dict: {a: 1, b: 2}, register: looped}
    - assert: {that: "seen == ['a1', 'b2']"}
    - {debug: "msg={{ item | join }}", with_nested: [[a, b], [1]], register: looped}
    - assert: {that: "seen == ['a1', 'b1']"}
    - {debug: "msg={{ item }}", with_together: [[a, b], [1]], register: looped}
    - assert: {that: "seen == [['a', 1], ['b', none]]"}
    - {debug: "msg={{ item }}", with_sequence: start=1 end=3 stride=2 format=vm%02d, register: looped}
    - assert: {that: "seen == ['vm01', 'vm03']"}
    - debug:
        msg: "{{ n }}{{ letter }}{{ ansible_loop.revindex }}{{ ansible_loop.nextitem | default('.') }}"
      loop: "{{ ['a', 'b', 'c'] if inventory_hostname == 'web1' else ['b'] }}"
      loop_control: {loop_var: letter, index_var: n, extended: true, label: "{{ n }}", break_when: letter == 'b'}
      register: looped
    - assert: {that: "seen == (['0a3b', '1b2c'] if inventory_hostname == 'web1' else ['0b1.'])"}
    - {fail: , loop: [], register: empty}
    - {fail: , loop: "{{ nowhere }}", when: nowhere is defined, register: spared}
    - {fail: "msg={{ item }}", loop: [1, 2, 3], when: item != 2, register: failures, ignore_errors: true}
    - name: Pass on the third try
      shell: echo x >> {{ scratch }}/{{ inventory_hostname }}; wc -l < {{ scratch }}/{{ inventory_hostname }}
      register: third
      until: third.stdout | int == 3
      delay: 0
    - {debug: , until: false, retries: 2, delay: 0, register: never, ignore_errors: true}
    - include_tasks: "tasks/{{ 'note' }}.yml"
      loop: [a, b, c]
      when: (item == 'b') == (inventory_hostname == 'web2')
      vars: {words: "{{ item }}"}
    - import_tasks: tasks/note.yml
      vars: {words: imported}
    - {import_tasks: tasks/note.yml, tags: never}
    - include_tasks:
        file: tasks/note.yml
        apply:
          vars: {words: applied}
    - set_fact: {left: 5}
    - include_tasks: tasks/countdown.yml
    - pause: seconds=1
    - assert:
        that:
          - empty is skipped and empty.results == [] and spared is skipped
          - failures is failed and failures.results | select('failed') | map(attribute='item') | list == [1, 3]
          - third.attempts == 3 and never is failed and never.attempts == 2
          - notes == (['a', 'c'] if inventory_hostname == 'web1' else ['b']) + ['imported', 'applied']
          - left == 0

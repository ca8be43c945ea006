# Places where a near miss would run the wrong thing, quietly.
- hosts: "{{ target }}"
  gather_facts: false
  vars:
    target: all
  vars_files: [vars/canary.yml]
  tasks:
    - assert:
        that: ansible_play_hosts == ['web1']

    - import_tasks: tasks/chosen.yml
      vars: {choice: left}
    - import_tasks: tasks/chosen.yml
      vars: {choice: right}
    - assert:
        that: went == ['left', 'right']

    - name: The task's variables reach its delegate's connection
      command: "true"
      delegate_to: web2
      become: true
      become_user: no-such-user
      vars: {ansible_become: false}

    - command: "false"
      args: {creates: "{{ scratch }}"}
      no_log: true
      notify: Never

    - shell: printf 'a\r\nb\r\n' > .crlf; touch plain
      args: {chdir: "{{ scratch }}"}
    - assert:
        that:
          - lookup('file', scratch ~ '/.crlf', rstrip=false) | b64encode == 'YQ0KYg0K'
          - lookup('pipe', 'cat ' ~ scratch ~ '/.crlf') | length == 4
          - query('fileglob', scratch ~ '/.*') | map('basename') | list == ['.crlf']
          - query('fileglob', scratch ~ '/*') | map('basename') | list == ['plain']
          - "' a  b c '.rsplit(None, 1) == [' a  b', 'c']"
          - "'a b c'.rsplit(maxsplit=1) == ['a b', 'c'] and 'a b'.rsplit(None, -1) == ['a', 'b']"
          - "'a,b,c'.rsplit(',', maxsplit=1) == ['a,b', 'c'] and 'a,b'.rsplit(',') == ['a', 'b']"
          - "' a  b '.rsplit() == ['a', 'b'] and '-5'.zfill(3) == '-05'"
  handlers:
    - name: Never
      fail:

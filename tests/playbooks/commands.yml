# command, shell, raw and script, with their arguments and results.
- hosts: all[0]
  gather_facts: false
  vars:
    dir: "{{ scratch }}/a b"
    hostile: "creates=/ ; echo $(id)"
  environment:
    OUTER: play
    BOTH: play
  tasks:
    - command:
        argv: [mkdir, "{{ dir }}"]
        creates: "{{ dir }}"
      register: made
    - shell: chdir="{{ dir }}" creates=*.done touch one.done; pwd
      loop: [1, 2]
      register: guarded
    - command: rm nothing
      args: {removes: "{{ dir }}/nothing"}
      register: spared
    - command: echo $BOTH ${OUTER} $UNSET 'a  b' {{ hostile | quote }}
      environment: {BOTH: task}
      register: expanded
    - ansible.builtin.shell:
        cmd: read a; echo "${a^^}"; echo oops >&2; exit 3
        stdin: text
        executable: /bin/bash
      register: three
      failed_when: three.rc not in [0, 3]
      changed_when: "'TEXT' not in three.stdout"
    - action: command no-such-program
      register: missing
      ignore_errors: true
    - shell: seq 100000
      register: long
    - shell: echo "$TOKEN"
      environment: {TOKEN: hush}
      no_log: true
      register: secret
    - raw: echo raw
      register: raw
    - script: greet.sh 'two words' {{ 1 + 1 }} chdir=/usr
      register: script
    - script:
        cmd: files/greet.sh /us*
        executable: sh
        chdir: /usr
      register: interpreted
    - local_action: shell basename "$PWD"
      register: here
    - command: sleep 30
      timeout: 1
      register: slow
      ignore_errors: true
    - ping: data=here
      register: pong
    - wait_for_connection: timeout=20
    - assert:
        that:
          - made is changed and made.cmd == ['mkdir', dir] and made.delta is match('0:00:')
          - guarded.results | map(attribute='changed') | list == [true, false] and guarded.results[0].stdout == dir
          - spared is not changed and spared.rc == 0
          - expanded.stdout == 'task play $UNSET a  b creates=/ ; echo $(id)'
          - three.stdout == 'TEXT' and three.stderr_lines == ['oops'] and three is succeeded and three is not changed
          - missing is failed and missing.rc == 2
          - long.stdout_lines | length == 100000 and secret.stdout == 'hush'
          - raw.stdout_lines == ['raw'] and raw.stdout != 'raw'
          - script.stdout_lines == ['2 two words in usr'] and interpreted.stdout | trim == '1 /usr in usr'
          - here.stdout == 'playbooks' and slow is timedout and pong.ping == 'here'

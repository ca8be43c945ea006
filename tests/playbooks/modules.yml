# Facts, and modules that come from the host's own Ansible.
- hosts: all[0]
  module_defaults:
    ansible.builtin.file: {mode: "0640"}
  vars:
    file: "{{ scratch }}/settings"
  tasks:
    - shell: uname -srm; id -un; hostname -s; date +%Y; nproc --all; . /etc/os-release; echo "$VERSION_ID"
      register: truth
    - file: path={{ file }} state=touch owner={{ nobody | default(omit) }}
    - ansible.builtin.lineinfile: {path: "{{ file }}", line: a=1}
      loop: [1, 2]
      register: edits
    - lineinfile: {path: "{{ file }}", line: b=2}
      check_mode: true
      register: rehearsed
    - stat: "{{ {'path': file} }}"
      async: 20
      poll: 0
      register: started
    - async_status: jid={{ started.ansible_job_id }}
      register: status
      until: status.finished == 1
      retries: 20
      delay: 1
    - async_status: jid={{ started.ansible_job_id }} mode=cleanup
    - slurp: src={{ file }}
      no_log: true
      register: slurped
    - getent: database=passwd key=root
    - file: path={{ scratch }}/absent state=file
      register: absent
      ignore_errors: true
    - shell: tar -C {{ scratch }} -cf {{ scratch }}/settings.tar settings && mkdir {{ scratch }}/unpacked
    - unarchive:
        src: "{{ scratch }}/settings.tar"
        dest: "{{ scratch }}/unpacked"
        remote_src: true
        creates: "{{ scratch }}/unpacked/settings"
      loop: [1, 2]
      register: unpacked
    - assert:
        that:
          - truth.stdout_lines[0] == [ansible_system, ansible_kernel, ansible_facts.machine] | join(' ')
          - truth.stdout_lines[1:4] == [ansible_user_id, ansible_facts['hostname'], ansible_date_time.year]
          - truth.stdout_lines[4] | int == ansible_processor_vcpus and ansible_memtotal_mb > 0
          - ansible_distribution_version.startswith(truth.stdout_lines[5]) and ansible_os_family | length > 0
          - ansible_lo.ipv4.address == '127.0.0.1' and 'lo' in ansible_interfaces and ansible_env.PATH is defined
          - edits.results | map(attribute='changed') | list == [true, false] and rehearsed is changed
          - status.stat.mode == '0640' and slurped.content | b64decode == 'a=1\n'
          - getent_passwd.root[1] == '0' and ansible_facts.getent_passwd is defined
          - absent is failed and 'absent' in absent.msg
          - unpacked.results[0] is changed and unpacked.results[1] is skipped

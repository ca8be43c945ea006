# The actions that move files, each run twice.
- hosts: all
  gather_facts: false
  vars:
    here: "{{ scratch }}/{{ inventory_hostname }}"
  tasks:
    - command: mkdir -p {{ here }}/unpacked
    - command: tar -C {{ playbook_dir }}/files -czf {{ scratch }}/tree.tgz tree
      delegate_to: localhost
      run_once: true
    - copy: {src: tree, dest: "{{ here }}", mode: 0640}
      loop: [1, 2]
      register: folder
    - copy: {content: {a: [1, é]}, dest: "{{ here }}/data.json"}
      loop: [1, 2]
      register: content
    - copy: {src: tree/b.txt, dest: "{{ here }}/new/", checksum: 89e6c98d92887913cadf06b2adb97f26cde4849b}
      register: single
    - copy: {src: "{{ single.dest }}", dest: "{{ here }}/again", remote_src: true}
    - copy: {content: x, dest: "{{ here }}/again", validate: "grep -q y %s"}
      ignore_errors: true
      register: invalid
    - assemble: {src: tree, dest: "{{ here }}/whole", remote_src: false, delimiter: "--", regexp: txt$}
    - unarchive: {src: "{{ scratch }}/tree.tgz", dest: "{{ here }}/unpacked"}
      loop: [1, 2]
      register: archive
    - fetch: {src: "{{ here }}/whole", dest: "{{ scratch }}/fetched"}
      loop: [1, 2]
      register: fetched
    - fetch: {src: "{{ here }}/absent", dest: "{{ scratch }}/fetched", fail_on_missing: false}
    - shell: cd {{ here }} && cat data.json again unpacked/tree/deep/c.txt && stat -c %a tree/deep/c.txt
      register: seen
    - assert:
        that:
          - "[folder, content, archive, fetched] | map(attribute='results') | flatten | map(attribute='changed') == [true, false] * 4"
          - single.checksum == '89e6c98d92887913cadf06b2adb97f26cde4849b' and single.dest == here ~ '/new/b.txt'
          - single.src is abs
          - invalid.msg == 'failed to validate'
          - seen.stdout_lines == [{'a':[1, 'é']} | to_json ~ 'b', 'c', '640']
          - lookup('file', fetched.results[1].dest) == whole
          - fetched.results[0].dest == scratch ~ '/fetched/' ~ inventory_hostname ~ here ~ '/whole'
      vars:
        whole: "a\n--\nb"

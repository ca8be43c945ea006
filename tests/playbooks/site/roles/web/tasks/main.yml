- name: Add the static files
  copy: {src: robots.txt, dest: "{{ root }}/", mode: "0444"}
- name: Configure
  template:
    src: "{{ item.name }}.j2"
    dest: "{{ root }}/{{ item.name }}"
    mode: "{{ item.mode }}"
    validate: test -s %s
  loop: [{name: site.conf, mode: "0644"}, {name: secret.env, mode: "u=rw,go="}]
  notify: Restart
- name: Wait to be let go
  shell: touch {{ scratch }}/waiting; until [ -e {{ gate | default('/') }} ]; do sleep 0.1; done
  changed_when: false

- name: Restart
  shell: echo restarted >>{{ root }}/restarts

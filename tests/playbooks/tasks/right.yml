- set_fact:
    went: "{{ went | default([]) + ['right'] }}"

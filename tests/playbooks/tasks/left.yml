- set_fact:
    went: "{{ went | default([]) + ['left'] }}"

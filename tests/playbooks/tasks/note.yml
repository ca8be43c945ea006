- set_fact:
    notes: "{{ notes | default([]) + [words] }}"

- set_fact:
    param: fact
    trail: "{{ trail + ['app ' ~ param ~ ' ' ~ local] }}"
- import_tasks: more/checks.yml

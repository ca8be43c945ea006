- set_fact:
    trail: "{{ trail + ['in ' ~ ansible_parent_role_names[0] ~ ', app nested'] }}"
- meta: end_role
- fail: {msg: the role has ended}

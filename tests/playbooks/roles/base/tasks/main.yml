- set_fact:
    trail: "{{ trail + [role_name ~ suffix | default('')] }}"

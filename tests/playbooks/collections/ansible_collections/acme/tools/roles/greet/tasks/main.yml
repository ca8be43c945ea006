- set_fact:
    trail: "{{ trail + [role_name ~ ' ' ~ ansible_collection_name] }}"

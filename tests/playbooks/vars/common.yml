from_file: common
overridden: file
derived: "{{ from_file }} on {{ inventory_hostname }}"

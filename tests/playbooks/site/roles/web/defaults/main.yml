root: "{{ scratch }}/{{ inventory_hostname }}"
port: 8080
upstreams: [{name: a, weight: 2}, {name: b}]

service_home: "{{ root }}/{{ inventory_hostname }}"
service_port: 8080
service_sites: [shop, blog, wiki]

- name: Write the settings
  template: { src: service.conf.j2, dest: "{{ service_home }}/service.conf", mode: "0600" }
  notify: Reload the service

- name: Write each site
  template: { src: site.conf.j2, dest: "{{ service_home }}/{{ item }}.conf", mode: "0644" }
  loop: "{{ service_sites }}"
  notify: Reload the service

- name: Copy the error page
  copy: { src: error.html, dest: "{{ service_home }}/error.html", mode: "0644" }

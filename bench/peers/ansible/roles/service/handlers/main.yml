- name: Reload the service
  shell: echo reloaded >> {{ (service_home ~ '/reloads') | quote }}

all:
  children:
    prod:
      vars:
        tier: prod
        port: 80
        label: "{{ inventory_hostname }}:{{ port }}"
      children:
        front:
          hosts:
            web1: {port: 8080}
          vars: {tier: front, zone: from the inventory}
        db:
          hosts:
            web[2:2]:

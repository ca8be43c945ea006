# Blocks, handlers, batches and meta. Each host keeps a trail of where it has been.
- hosts: all
  gather_facts: false
  vars:
    trail: []
    service: web
  pre_tasks:
    - {debug: , changed_when: true, notify: "restart {{ service }}"}
  tasks:
    - block:
        - block:
            - fail:
              when: inventory_hostname == 'web1'
            - set_fact: {trail: "{{ trail + ['went on'] }}"}
          always:
            - block:
                - {name: The last to fail, fail: msg=broken}
              rescue:
                - set_fact: {trail: "{{ trail + ['always'] }}"}
        - assert: {that: "ansible_play_hosts | length == 2"}
      rescue:
        - assert: {that: "ansible_failed_task.name == 'The last to fail' and ansible_failed_result.msg == 'broken'"}
        - set_fact: {trail: "{{ trail + ['rescued'] }}"}
    - block:
        - {debug: , changed_when: true}
      notify: chain
    - {fail: , ignore_errors: true, changed_when: true, notify: restart web}
  handlers:
    - name: restart {{ service }}
      set_fact: {trail: "{{ trail + ['restarted'] }}"}
    - name: chain
      debug:
      changed_when: true
      notify: included
    - name: included
      include_tasks: tasks/note.yml
      vars: {words: handled}
  post_tasks:
    - assert:
        that:
          - inventory_hostname != 'web1' or trail == ['restarted', 'always', 'rescued']
          - inventory_hostname != 'web2' or trail == ['restarted', 'went on', 'always']
          - notes == ['handled']

- hosts: all
  gather_facts: false
  serial: 50%
  order: reverse_sorted
  tasks:
    - shell: echo {{ inventory_hostname }} {{ ansible_play_batch | length }} >> {{ scratch }}/order
      delegate_to: web1
      notify: settle
  handlers:
    - name: settle
      shell: echo settled >> {{ scratch }}/order

- hosts: all
  gather_facts: false
  tasks:
    - name: Fails if two hosts are in it at once
      shell: mkdir {{ scratch }}/lock && sleep 0.2 && rmdir {{ scratch }}/lock
      throttle: 1
    - shell: echo each >> {{ scratch }}/order
      delegate_to: localhost
    - meta: end_host
      when: inventory_hostname == 'web1'
    - set_fact: {stayed: true}
    - meta: end_play
    - fail:

- hosts: all
  gather_facts: false
  strategy: free
  tasks:
    - assert:
        that:
          - stayed | default(false) == (inventory_hostname == 'web2')
          - lookup('file', scratch ~ '/order').splitlines() == ['web2 1', 'settled', 'web1 1', 'settled', 'each', 'each']

- hosts: all
  gather_facts: false
  any_errors_fatal: true
  tasks:
    - block:
        - {fail: , when: inventory_hostname == 'web1'}
        - set_fact: {went_on: true}
      rescue:
        - debug:
    - assert: {that: went_on is undefined}

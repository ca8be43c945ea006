included: "{{ own }}"
layered: included

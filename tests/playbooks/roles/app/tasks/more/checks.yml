- assert:
    that:
      - param == 'first' and over_default == 'play' and under_role_vars == 'task'
      - lookup('file', 'note.txt') == 'from the role' and role_path.endswith('/roles/app')
  vars: {under_role_vars: task}

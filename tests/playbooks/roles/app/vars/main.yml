under_role_vars: app vars

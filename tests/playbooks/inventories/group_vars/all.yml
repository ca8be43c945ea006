zone: from group_vars

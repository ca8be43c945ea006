zone: from host_vars

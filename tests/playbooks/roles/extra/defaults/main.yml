late: extra default

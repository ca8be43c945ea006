target: web1

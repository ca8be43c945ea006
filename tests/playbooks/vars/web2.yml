own: second

"""Ansible over hostq. docs/ansible.md is the manual.

`ansible_collections` has the plugins, which Ansible loads. The modules beside it are the proxy: a
process that does the plugins' work, and imports nothing of Ansible. Ansible forks for every task and
host, and the proxy lets all those forks share one connection to the broker.
"""

"""The inventory plugin."""

from __future__ import annotations

import re
from typing import Any

from ansible.plugins.inventory import BaseInventoryPlugin, Constructable

from ..plugin_utils.proxy import ask

DOCUMENTATION = """
name: hostq
short_description: The hosts on hostq's roster
description:
  - Reads a YAML file whose name ends in C(hostq.yml) or C(hostq.yaml).
  - A host with the label C(role=web) is in the group C(role_web).
  - Each host has the variables C(hostq_labels), C(hostq_online) and C(ansible_connection).
author: hostq
extends_documentation_fragment: [constructed]
options:
  plugin:
    description: Marks the file as this plugin's.
    required: true
    choices: [hostq.fleet.hostq]
  target:
    description: A hostq target, such as C(role=web,!web3), that narrows the hosts.
    type: string
"""

EXAMPLES = """
plugin: hostq.fleet.hostq
groups:
  online: hostq_online
"""


class InventoryModule(BaseInventoryPlugin, Constructable):  # type: ignore[misc]
    NAME = "hostq.fleet.hostq"

    def verify_file(self, path: str) -> bool:
        return bool(super().verify_file(path)) and path.endswith(("hostq.yml", "hostq.yaml"))

    def parse(self, inventory: Any, loader: Any, path: str, cache: bool = True) -> None:
        super().parse(inventory, loader, path, cache)
        self._read_config_data(path)
        answer, _ = ask("hosts", target=self.get_option("target"))
        for row in answer["hosts"]:
            self._add(row["host"], row["labels"], row["online"])

    def _add(self, host: str, labels: dict[str, str], online: bool) -> None:
        self.inventory.add_host(host)
        variables = {
            "ansible_connection": self.NAME,
            "hostq_labels": labels,
            "hostq_online": online,
        }
        for name, value in variables.items():
            self.inventory.set_variable(host, name, value)
        for key, text in labels.items():
            group = self.inventory.add_group(re.sub("[^A-Za-z0-9]", "_", f"{key}_{text}"))
            self.inventory.add_host(host, group)
        strict = self.get_option("strict")
        self._set_composite_vars(self.get_option("compose"), variables, host, strict)
        self._add_host_to_composed_groups(self.get_option("groups"), variables, host, strict)
        self._add_host_to_keyed_groups(self.get_option("keyed_groups"), variables, host, strict)

"""Starts the proxy. The plugins run this file with Ansible's Python, which may not have hostq."""

from __future__ import annotations

import importlib.util
import sys
from pathlib import Path

if __name__ == "__main__":
    # Putting hostq's parent folder on `sys.path` would bring in another environment's packages too.
    spec = importlib.util.spec_from_file_location(
        "hostq", Path(__file__).parents[1] / "__init__.py"
    )
    assert spec and spec.loader
    sys.modules["hostq"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["hostq"])
    importlib.import_module("hostq._ansible.proxy").main(*map(int, sys.argv[1:]))

"""`python -m hostq`."""

from __future__ import annotations

import argparse
from pathlib import Path


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m hostq")
    verbs = parser.add_subparsers(required=True, metavar="VERB")
    verbs.add_parser("ansible-path", help="print the folder to put in ANSIBLE_COLLECTIONS_PATH")
    parser.parse_args()
    print(Path(__file__).resolve().with_name("_ansible"))


if __name__ == "__main__":
    main()

"""Renders templates with the installed Ansible, for the differential test.

Reads one JSON object with `folder`, `variables` (as YAML) and `templates`. Prints a JSON list with the
outcome of each template: the `repr` of its value, or how it failed.
"""

import importlib
import json
import sys


def main() -> None:
    load = importlib.import_module
    load("ansible.plugins.loader").init_plugin_loader()
    templating, errors = load("ansible.template"), load("ansible.errors")
    request = json.load(sys.stdin)
    files = load("ansible.parsing.dataloader").DataLoader()
    files.set_basedir(request["folder"])
    variables = files.load(templating.trust_as_template(request["variables"]))
    variables["ansible_search_path"] = [request["folder"]]
    templar = templating.Templar(files, variables)
    outcomes: list[object] = []
    for template in request["templates"]:
        try:
            outcomes.append(
                {
                    "value": repr(
                        templar.template(templating.trust_as_template(template))
                    )
                }
            )
        except errors.AnsibleValueOmittedError:
            outcomes.append({"value": "<<Omit>>"})
        except errors.AnsibleUndefinedVariable:
            outcomes.append("undefined")
        except errors.AnsibleError as error:
            outcomes.append({"error": ascii(str(error))})
    print("\n" + json.dumps(outcomes))


main()

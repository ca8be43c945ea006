"""A module that gives its text in capitals."""

from ansible.module_utils.basic import AnsibleModule
from ansible.module_utils.marks import MARK

module = AnsibleModule({"text": {"required": True}})
module.exit_json(loud=module.params["text"].upper() + MARK)

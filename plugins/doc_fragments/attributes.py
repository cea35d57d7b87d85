"""What the modules say about check mode, diff mode and their results."""


class ModuleDocFragment:
    DOCUMENTATION = r"""
options: {}
attributes:
  check_mode:
    description: Lists the changes that a real run would make, and makes none.
    support: full
  diff_mode:
    description: Shows each change, and the text of each file that holds no secret.
    support: full
"""

    INFO = r"""
options: {}
attributes:
  check_mode:
    description: Only reads, so check mode makes no difference.
    support: full
  diff_mode:
    description: Changes nothing, so there is no diff.
    support: N/A
"""

"""What the modules say about their author, check mode and diff mode."""


class ModuleDocFragment:
    DOCUMENTATION = r"""
author: The gpufleet authors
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
author: The gpufleet authors
options: {}
attributes:
  check_mode:
    description: Only reads, so check mode makes no difference.
    support: full
  diff_mode:
    description: Changes nothing, so there is no diff.
    support: N/A
"""

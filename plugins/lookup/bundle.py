DOCUMENTATION = r"""
name: bundle
short_description: Pack this collection's code for a host
description: Packs the collection and the Python package that came with it, for M(gpufleet.core.runtime).
author: The gpufleet authors
"""

EXAMPLES = r"""
- name: Install gpufleet's code
  gpufleet.core.runtime:
    bundle: "{{ lookup('gpufleet.core.bundle') }}"
"""

RETURN = r"""
_raw:
  description: A ZIP archive in Base64.
  type: list
  elements: str
"""

from typing import Any

from ansible.plugins.lookup import LookupBase

from ..plugin_utils import own_code


class LookupModule(LookupBase):
    def run(self, terms: Any, variables: Any = None, **kwargs: Any) -> list[str]:
        return [own_code.packed()]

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

import fcntl
from pathlib import Path
from typing import Any

from ansible import constants
from ansible.plugins.lookup import LookupBase

from ..module_utils.host.runtime.bundle import collect, pack
from ..plugin_utils.settings import COLLECTION


class LookupModule(LookupBase):
    def run(self, terms: Any, variables: Any = None, **kwargs: Any) -> list[str]:
        """Each host's task is a process of its own. They share one archive, in a folder that ends with the run."""
        archive = Path(constants.DEFAULT_LOCAL_TMP, "gpufleet-bundle")
        return [_shared(archive)]


def _shared(archive: Path) -> str:
    with archive.with_suffix(".draft").open("a") as draft:
        fcntl.flock(draft, fcntl.LOCK_EX)
        if not archive.exists():
            draft.truncate(0)
            draft.write(pack(collect(COLLECTION)))
            draft.flush()
            Path(draft.name).rename(archive)
    return archive.read_text()

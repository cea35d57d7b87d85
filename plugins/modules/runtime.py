DOCUMENTATION = r"""
module: runtime
short_description: Install gpufleet's code and its Python environment
description:
  - Puts the controller's version of gpufleet in C(/opt/gpufleet), with a root-owned virtual environment that holds
    its locked, hashed requirements.
  - An edited file or a removed package is repaired. If pip fails, the earlier environment stays in use.
extends_documentation_fragment: [gpufleet.core.attributes]
options:
  bundle:
    description: The result of the P(gpufleet.core.bundle#lookup) lookup, which a task must give.
    type: str
  python:
    description: A Python 3.11 or later on the host. By default the system's, or a standalone one if that is older.
    type: raw
  python_mirror:
    description: Where the releases of python-build-standalone are.
    type: raw
    default: https://github.com/astral-sh/python-build-standalone/releases/download
  python_sha256:
    description: The standalone Python's digest. By default, the one that its release publishes.
    type: raw
  index_url:
    description: A Python package index. By default, the one that pip is set up for.
    type: raw
  wheelhouse:
    description: A URL or a folder on the host that holds all the wheels. No index is used then.
    type: raw
  proxy:
    description: The HTTP proxy for all downloads on this host and for k3s. Unset keeps the stored one, and empty
      removes it.
    type: raw
  no_proxy:
    description: Names, addresses and ranges to reach without the proxy. Unset keeps the stored ones.
    type: raw
  cluster:
    description: The cluster's ranges and servers, which never go through the proxy. They add to the stored ones.
    type: list
    elements: raw
    default: []
"""

EXAMPLES = r"""
- name: Install gpufleet's code from a local wheelhouse
  gpufleet.core.runtime:
    bundle: "{{ lookup('gpufleet.core.bundle') }}"
    wheelhouse: /srv/wheels
"""

RETURN = r"""
changes:
  description: What was changed, or in check mode would be.
  type: list
  elements: str
  returned: always
ansible_facts:
  description: C(gpufleet_runtime), with the interpreter's path as C(python), the C(version), and the code's C(digest).
  type: dict
  returned: success
"""

from ..module_utils.glue.ansible_module import Module
from ..module_utils.glue.component_module import install
from ..module_utils.host.components.runtime.settings import PYTHON_MIRROR

OPTIONS = {
    # No secret, but far too long for a log.
    "bundle": {"type": "str", "no_log": True},
    "python_mirror": {"type": "raw", "default": PYTHON_MIRROR},
    **{name: {"type": "raw"} for name in ("python", "python_sha256", "index_url", "wheelhouse")},
    "proxy": {"type": "raw", "no_log": True},
    "no_proxy": {"type": "raw"},
    "cluster": {"type": "list", "elements": "raw", "default": []},
}


def run(module: Module) -> None:
    # A survey runs only from the controller's code.
    if not (module.params["bundle"] or module.surveying):
        module.fail_json("`bundle` is missing. Use the gpufleet.core.bundle lookup.")
    install(module, "runtime")


def main() -> None:
    run(Module(OPTIONS))


if __name__ == "__main__":
    main()

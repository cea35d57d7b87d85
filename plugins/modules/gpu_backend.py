DOCUMENTATION = r"""
module: gpu_backend
short_description: Set a machine up for the guardian or for NVIDIA's GPU Operator
description:
  - For the operator it removes the guardian, and lets k3s use NVIDIA's container runtime. For the guardian it takes
    that runtime away again; the role C(gpu_guardian) does the rest.
  - A change restarts k3s. It is refused while a pod has a card, and on a lent machine.
extends_documentation_fragment: [gpufleet.core.attributes]
options:
  backend:
    description: V(guardian) or V(operator).
    type: raw
    required: true
  node_name:
    description: The machine's name in Kubernetes, if it has not joined yet.
    type: raw
"""

EXAMPLES = r"""
- name: Make way for the GPU Operator
  gpufleet.core.gpu_backend:
    backend: operator
"""

RETURN = r"""
changes:
  description: What was changed, or in check mode would be.
  type: list
  elements: str
  returned: always
backend:
  description: The backend, in its clean form.
  type: str
  returned: success
node_name:
  description: The machine's name in Kubernetes.
  type: str
  returned: success
joined:
  description: Whether the machine has joined the cluster.
  type: bool
  returned: success
"""

from ..module_utils.glue.ansible_module import Module
from ..module_utils.glue.component_module import install

OPTIONS = {"backend": {"type": "raw", "required": True}, "node_name": {"type": "raw"}}


def run(module: Module) -> None:
    install(module, "gpu_backend")


def main() -> None:
    run(Module(OPTIONS))


if __name__ == "__main__":
    main()

DOCUMENTATION = r"""
module: kubevirt_node
short_description: Keep KubeVirt off this node, or let it back
description:
  - Runs on the node, with its kubelet's credential, and sets or clears the label that keeps C(virt-handler) away.
  - It refuses to leave a running virtual machine without its handler.
extends_documentation_fragment: [gpufleet.core.attributes]
options:
  enabled:
    description: Whether KubeVirt may run here.
    type: raw
    required: true
  by:
    description: Whose choice it is. Neither can undo the other's.
    type: str
    choices: [owner, operator]
    default: operator
"""

EXAMPLES = r"""
- name: Lend this machine to containers only
  gpufleet.core.kubevirt_node:
    enabled: false
    by: owner
"""

RETURN = r"""
changes:
  description: What was done, or in check mode would be.
  type: list
  elements: str
  returned: success
"""

from typing import Any

from ..module_utils.base.errors import FleetError
from ..module_utils.base.values import as_bool
from ..module_utils.cluster.kubevirt import nodes
from ..module_utils.glue.ansible_module import Module
from ..module_utils.glue.cluster_module import enter_runtime
from ..module_utils.glue.host_module import report
from ..module_utils.host.engine.k3s_layout import KUBELET_KUBECONFIG
from ..module_utils.host.engine.manifest import Manifest
from ..module_utils.host.engine.system import Host
from ..module_utils.kube.client import KubeClient
from ..module_utils.kube.diffs import of_steps
from ..module_utils.kube.rehearsal import Rehearsal

OPTIONS = {
    "enabled": {"type": "raw", "required": True},
    "by": {"choices": ["owner", "operator"], "default": "operator"},
}


def run(module: Module) -> None:
    usable = enter_runtime(module)

    def choose(host: Host) -> dict[str, Any]:
        enabled = as_bool(module.params["enabled"], "gpufleet_kubevirt")
        name = Manifest(host).section("settings").get("k3s", {}).get("node_name")
        warnings: list[str] = []
        labels = []
        if usable and name and host.exists(KUBELET_KUBECONFIG):
            api = KubeClient(host.path(KUBELET_KUBECONFIG))
            changes, warnings = nodes.choose(trial := Rehearsal(api), name, enabled, module.params["by"])
            labels = trial.take_diffs()
            if changes and not module.check_mode:
                changes, warnings = nodes.choose(api, name, enabled, module.params["by"])
        elif module.check_mode:
            changes = [] if enabled else [nodes.summary(enabled)]
        else:
            raise FleetError("This machine has not joined a cluster through gpufleet. Run the install playbook first.")
        for warning in warnings:
            module.warn(warning)
        return {"changed": bool(changes), "changes": changes, "diff": of_steps(changes) + labels}

    report(module, choose)


def main() -> None:
    run(Module(OPTIONS))


if __name__ == "__main__":
    main()

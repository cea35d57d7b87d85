DOCUMENTATION = r"""
module: kubevirt
short_description: Install, upgrade or remove KubeVirt
description:
  - Stores the operator of one checksummed release and a KubeVirt resource, permits the card models that the nodes
    report, and waits until KubeVirt is deployed. A node that is down neither fails nor stalls it.
  - A KubeVirt that gpufleet did not install is left alone.
extends_documentation_fragment: [gpufleet.core.attributes, gpufleet.core.cluster]
options:
  state:
    description: V(present) or V(absent). Removal is refused while any virtual machine is defined.
    type: raw
    default: present
  version:
    description: The release. It can rise by one minor version at a time, and never fall.
    type: raw
    default: v1.9.0
  mirror:
    description: Where C(VERSION/kubevirt-operator.yaml) is.
    type: raw
    default: https://github.com/kubevirt/kubevirt/releases/download
  sha256:
    description: That file's digest. Needed for any version but the default.
    type: raw
  registry:
    description: What takes the place of C(quay.io/kubevirt) in the images' names.
    type: raw
  spec:
    description: Further fields for the C(spec) of the KubeVirt resource.
    type: raw
  timeout:
    description: How many seconds each wait may take.
    type: raw
    default: 900
  allow_upgrade:
    description: If false, a KubeVirt of an earlier release is left as it is, with a warning.
    type: raw
    default: true
  wait:
    description: With V(auto), it waits for the nodes' handlers only after a change. V(none) waits for nothing, so that
      other work can go on until a call with V(all).
    type: str
    choices: [auto, none, all]
    default: auto
"""

EXAMPLES = r"""
- name: Install KubeVirt, and let VMs have other host devices than cards
  gpufleet.core.kubevirt:
    spec:
      configuration:
        developerConfiguration:
          featureGates: [HostDevices]
"""

RETURN = r"""
changes:
  description: What was done, or in check mode would be.
  type: list
  elements: str
  returned: success
deployed:
  description: Whether KubeVirt itself says that all its components are ready. If not, a warning says what is lacking.
  type: bool
  returned: success
"""

import os
from typing import TYPE_CHECKING, Any

from ..module_utils.cluster.kubevirt import settings
from ..module_utils.glue.ansible_module import Module
from ..module_utils.glue.cluster_module import KUBECONFIG_OPTION, with_context
from ..module_utils.glue.host_module import report
from ..module_utils.host.engine import download
from ..module_utils.host.engine.k3s_layout import ADMIN_KUBECONFIG
from ..module_utils.kube.diffs import of_steps

if TYPE_CHECKING:
    from ..module_utils.service.core import Context

OPTIONS = {
    "state": {"type": "raw", "default": "present"},
    "version": {"type": "raw", "default": "v1.9.0"},
    "mirror": {"type": "raw", "default": "https://github.com/kubevirt/kubevirt/releases/download"},
    "sha256": {"type": "raw"},
    "registry": {"type": "raw"},
    "spec": {"type": "raw"},
    "timeout": {"type": "raw", "default": 900},
    "allow_upgrade": {"type": "raw", "default": True},
    "wait": {"type": "str", "choices": ["auto", "none", "all"], "default": "auto"},
    **KUBECONFIG_OPTION,
}


def run(module: Module) -> None:
    def foresee(_: object) -> dict[str, Any]:
        chosen = settings.read(module.params)
        changes = settings.first_changes(chosen) if chosen.state == "present" else []
        return {"changed": bool(changes), "changes": changes, "deployed": False, "diff": of_steps(changes)}

    def act(ctx: "Context") -> dict[str, Any]:
        from ..module_utils.cluster.kubevirt.run import run

        result = run(ctx.api, download.fetch, settings.read(module.params), module.check_mode, ctx.audit)
        for warning in result.pop("warnings"):
            module.warn(warning)
        return result

    if module.check_mode and not module.params["kubeconfig"] and not os.path.lexists(ADMIN_KUBECONFIG):
        report(module, foresee)
    else:
        with_context(module, act, timeout=60)


def main() -> None:
    run(Module(OPTIONS))


if __name__ == "__main__":
    main()

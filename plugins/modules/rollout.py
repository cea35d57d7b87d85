DOCUMENTATION = r"""
module: rollout
short_description: Take one step of a rolling upgrade in the cluster
description: The role C(upgrade) calls it on the first server.
extends_documentation_fragment: [gpufleet.core.attributes, gpufleet.core.cluster]
attributes:
  check_mode:
    description: V(look) and V(announce) say what they would. The other steps do nothing.
    support: partial
  diff_mode:
    description: There is no diff.
    support: none
options:
  step:
    description: V(look) reads the cluster, V(admit) holds and drains nodes, V(gate) checks one, V(release) lifts its
      hold, and V(announce) tells owners what is left to them.
    type: str
    choices: [look, admit, gate, release, announce]
    required: true
  kubevirt:
    description: For V(look), the options of M(gpufleet.core.kubevirt).
    type: dict
  limits:
    description: For V(admit) and V(gate), the checked limits from P(gpufleet.core.rollout_plan#filter).
    type: dict
  going:
    description: For V(admit), the nodes from P(gpufleet.core.rollout_turn#filter).
    type: list
    elements: dict
  name:
    description: For V(gate) and V(release), the node.
    type: str
  advertised:
    description: For V(gate), what the node advertised before. It counts for a node under the GPU Operator.
    type: dict
    default: {}
  k3s:
    description: For V(gate), the version that the node's kubelet must report, if it reports one of k3s.
    type: str
    default: ""
  holder:
    description: From M(gpufleet.core.rollout_lock). If it is given, a step fails once that has lost the lock.
    type: str
    default: ""
  failure:
    description: For V(release), a reason for which the hold stays.
    type: str
    default: ""
  notices:
    description: For V(announce), those from P(gpufleet.core.rollout_report#filter).
    type: dict
"""

EXAMPLES = r"""
- name: Check that a node's cards reach a pod
  gpufleet.core.rollout:
    step: gate
    name: gpu-1
    limits: {timeout: 300, probe_image: "docker.io/library/debian:13-slim"}
"""

RETURN = r"""
nodes:
  description: By name, what the plan needs to know of each node.
  type: dict
  returned: for V(look)
outcomes:
  description: By host, its C(state) and C(reason).
  type: dict
  returned: for V(admit)
probe:
  description: The card that the probe pod got, or why none ran.
  type: str
  returned: for V(gate)
changes:
  description: What was changed.
  type: list
  elements: str
  returned: for V(release) and V(announce)
"""

from contextlib import suppress
from typing import TYPE_CHECKING, Any

from ..module_utils.glue.ansible_module import Module
from ..module_utils.glue.cluster_module import KUBECONFIG_OPTION, with_context
from ..module_utils.host.engine.manifest import Manifest
from ..module_utils.host.engine.system import Host
from ..module_utils.host.lifecycle.upgrade.survey import versions

if TYPE_CHECKING:
    from ..module_utils.service.core import Context


def main() -> None:
    module = Module(
        {
            "step": {"choices": ["look", "admit", "gate", "release", "announce"], "required": True},
            "kubevirt": {"type": "dict"},
            "limits": {"type": "dict"},
            "going": {"type": "list", "elements": "dict"},
            "name": {"type": "str"},
            "advertised": {"type": "dict", "default": {}},
            "k3s": {"type": "str", "default": ""},
            "holder": {"type": "str", "default": ""},
            "failure": {"type": "str", "default": ""},
            "notices": {"type": "dict"},
            **KUBECONFIG_OPTION,
        },
        required_if=[
            ("step", "admit", ["going", "limits"]),
            ("step", "gate", ["name", "limits"]),
            ("step", "release", ["name"]),
            ("step", "announce", ["notices"]),
        ],
    )
    given, step = module.params, module.params["step"]

    def act(ctx: "Context") -> dict[str, Any]:
        from ..module_utils.cluster.rollout import gate, lock, steps
        from ..module_utils.kube.errors import ApiUnreachable

        changes = []
        if given["holder"] and step != "gate":
            lock.confirm(ctx.api, given["holder"])
        if step == "look":
            return {**steps.look(ctx.api, given["kubevirt"]), "versions": versions(Host(), Manifest(Host()))}
        if step == "announce":
            changes = steps.announce(ctx.api, given["notices"], module.check_mode)
        elif module.check_mode:
            pass
        elif step == "admit":
            return {"changed": True, "outcomes": steps.admit(ctx.api, given["going"], given["limits"], ctx.audit)}
        elif step == "gate":
            image, seconds = given["limits"]["probe_image"], given["limits"]["timeout"]
            try:
                probe = gate.check(ctx.api, given["name"], given["advertised"], image, seconds, given["k3s"])
            finally:
                # Afterwards, since a server's API may still be coming back as its gate begins.
                if given["holder"]:
                    with suppress(ApiUnreachable):
                        lock.confirm(ctx.api, given["holder"])
            return {"probe": probe}
        else:
            changes = steps.release(ctx.api, given["name"], given["failure"], ctx.audit)
        return {"changed": bool(changes), "changes": changes}

    with_context(module, act)


if __name__ == "__main__":
    main()

DOCUMENTATION = r"""
module: rollout
short_description: Take one step of a rollout in the cluster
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
      hold, and V(announce) tells owners what is left to them. If jobs are to end first, V(admit) leaves the rest to
      V(drain).
    type: str
    choices: [look, admit, drain, gate, release, announce]
    required: true
  kubevirt:
    description: For V(look), the options of M(gpufleet.core.kubevirt).
    type: dict
  limits:
    description: For V(admit), V(drain) and V(gate), the checked limits from P(gpufleet.core.rollout_plan#filter).
    type: dict
  going:
    description: For V(admit) and V(drain), the nodes from P(gpufleet.core.rollout_turn#filter).
    type: list
    elements: dict
  later:
    description: For V(admit), the nodes that have yet to be drained. The scheduler will prefer any other.
    type: list
    elements: str
    default: []
  outcomes:
    description: For V(drain), those of V(admit).
    type: dict
  others:
    description: For V(drain), those of a fresh P(gpufleet.core.rollout_turn#filter). A skipped node is given back.
    type: dict
    default: {}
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
  boot_id:
    description: For V(gate), the boot that the node's kubelet must have reported.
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
  returned: for V(admit) and V(drain)
waiting:
  description: The nodes that have jobs, if O(limits) has a C(job_timeout). With any, no node has been drained yet.
  type: list
  elements: str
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
from functools import partial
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
            "step": {"choices": ["look", "admit", "drain", "gate", "release", "announce"], "required": True},
            "kubevirt": {"type": "dict"},
            "limits": {"type": "dict"},
            "going": {"type": "list", "elements": "dict"},
            "later": {"type": "list", "elements": "str", "default": []},
            "outcomes": {"type": "dict"},
            "others": {"type": "dict", "default": {}},
            "name": {"type": "str"},
            "advertised": {"type": "dict", "default": {}},
            "k3s": {"type": "str", "default": ""},
            "boot_id": {"type": "str", "default": ""},
            "holder": {"type": "str", "default": ""},
            "failure": {"type": "str", "default": ""},
            "notices": {"type": "dict"},
            **KUBECONFIG_OPTION,
        },
        required_if=[
            ("step", "admit", ["going", "limits"]),
            ("step", "drain", ["going", "outcomes", "limits"]),
            ("step", "gate", ["name", "limits"]),
            ("step", "release", ["name"]),
            ("step", "announce", ["notices"]),
        ],
    )
    given, step = module.params, module.params["step"]

    def act(ctx: "Context") -> dict[str, Any]:
        from ..module_utils.cluster.rollout import gate, lock, steps
        from ..module_utils.kube.errors import ApiUnreachable

        def confirm() -> None:
            if given["holder"]:
                lock.confirm(ctx.api, given["holder"])

        changes, going, limits = [], given["going"], given["limits"]
        empty = partial(steps.empty, ctx.api, going, limits=limits, log=ctx.audit, confirm=confirm)
        if step != "gate":
            confirm()
        if step == "look":
            return {**steps.look(ctx.api, given["kubevirt"]), "versions": versions(Host(), Manifest(Host()))}
        if step == "announce":
            changes = steps.announce(ctx.api, given["notices"], module.check_mode)
        elif module.check_mode:
            pass
        elif step == "admit":
            outcomes = steps.admit(ctx.api, going, limits, ctx.audit, given["later"])
            waiting = steps.worth_waiting(ctx.api, going, outcomes, limits)
            return {"changed": True, "waiting": waiting, "outcomes": outcomes if waiting else empty(outcomes)}
        elif step == "drain":
            return {"changed": True, "outcomes": empty(given["outcomes"], others=given["others"])}
        elif step == "gate":
            image, seconds = limits["probe_image"], limits["timeout"]
            try:
                probe = gate.check(
                    ctx.api, given["name"], given["advertised"], image, seconds, given["k3s"], given["boot_id"]
                )
            finally:
                # Afterwards, since a server's API may still be coming back as its gate begins.
                with suppress(ApiUnreachable):
                    confirm()
            return {"probe": probe}
        else:
            changes = steps.release(ctx.api, given["name"], given["failure"], ctx.audit)
        return {"changed": bool(changes), "changes": changes}

    with_context(module, act)


if __name__ == "__main__":
    main()

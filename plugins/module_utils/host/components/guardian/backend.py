"""Which device plugin a machine is set up for: the guardian, or that of NVIDIA's GPU Operator. Never both."""

import json
from collections.abc import Mapping
from typing import Any

from ....base.errors import FleetError, Problem, Refused
from ....base.values import as_choice
from ....kube.objects import annotations_of, key_of
from ....kube.paths import NODES, PODS, member
from ....nodes.drain import UNFINISHED
from ....nodes.names import CARDS_ANNOTATION
from ....nodes.resources import wants_gpu
from ...engine.k3s_layout import KUBELET_KUBECONFIG, OPERATOR_ROLE, UNITS
from ...engine.names import node_name
from ...engine.plan import Plan
from ...engine.systemd import UNIT_DIR
from ..driver import toolkit
from ..k3s import isolation
from ..k3s.api import connect
from ..protection.settings import ROLE as PROTECTION
from . import install
from .settings import CDI_FILE, CONFIG

GUARDIAN, OPERATOR = "guardian", "operator"
_LABEL_RECORD = "gpufleet.io/guardian-labels"
# Pending from the first step of a change until its last.
_CHANGING = "gpu backend"
_RESTART_SECONDS = 300


def plan_backend(plan: Plan, options: Mapping[str, Any]) -> None:
    recorded = plan.manifest.section("settings")
    wanted = as_choice(options["backend"], "gpufleet_gpu_backend", (GUARDIAN, OPERATOR))
    name = node_name(plan.host, options["node_name"])
    plan.result.update(node_name=name, backend=wanted, joined="k3s" in recorded)
    # Only the guardian would keep the cards from such a toolkit. A preview cannot see an upgrade that precedes it.
    if wanted == OPERATOR and not plan.check_mode and (problem := toolkit.escape(plan.host)):
        raise Refused([problem])
    if (wanted == OPERATOR) == (OPERATOR_ROLE in recorded) and not plan.triggered(_CHANGING):
        return
    if wanted == OPERATOR and PROTECTION in recorded:
        message = f"{name} is lent, and only the guardian gives its owner first call on the cards."
        raise Refused([Problem("lent", message, "Remove gpufleet_gpu_backend for it.")])
    if "k3s" not in recorded:
        if not plan.check_mode:
            raise FleetError("This machine has not joined the cluster. Run the site playbook.")
        plan.add(f"set the machine up for the {wanted}", lambda: None)
        return
    _refuse_work(plan, name)
    unit = UNITS[recorded["k3s"]["role"]]

    def note() -> None:
        if wanted == OPERATOR:
            plan.manifest.set("settings", OPERATOR_ROLE, {})
        else:
            plan.manifest.drop("settings", OPERATOR_ROLE)

    def restart() -> None:
        plan.host.must("systemctl", "restart", unit, timeout=_RESTART_SECONDS)

    plan.add(f"record that the {wanted} serves the cards", note, [_CHANGING, unit])
    if wanted == OPERATOR:
        _plan_retirement(plan, name)
    isolation.plan_shims(plan, unit, for_operator=wanted == OPERATOR)
    plan.follow_up(unit, f"restart {unit}", restart)
    plan.verify(lambda: plan.manifest.drop("pending", _CHANGING))


def _refuse_work(plan: Plan, name: str) -> None:
    """The other plugin would not know what these pods hold."""
    pods = connect(plan.host, KUBELET_KUBECONFIG).list(PODS, fieldSelector=f"spec.nodeName={name},{UNFINISHED}")
    busy = [key_of(pod) for pod in pods if wants_gpu(pod)]
    if busy:
        message = f"The cards of {name} are in use, by {', '.join(busy[:5])}."
        raise Refused([Problem("work", message, f"Empty it first, with `gpufleet node pause {name} --evict`.")])


def _plan_retirement(plan: Plan, name: str) -> None:
    host, settings = plan.host, plan.manifest.section("settings").get(install.ROLE)
    if settings is None:
        return

    def forget() -> None:
        host.path(f"{settings['cdi_dir']}/{CDI_FILE}").unlink(missing_ok=True)
        api = connect(host, KUBELET_KUBECONFIG)
        record = json.loads(annotations_of(api.read(NODES, name)).get(_LABEL_RECORD, "{}"))
        labels = dict.fromkeys(f"nvidia.com/{key}" for key in record.get("keys", []))
        patch = {"metadata": {"labels": labels, "annotations": dict.fromkeys((CARDS_ANNOTATION, _LABEL_RECORD))}}
        api.patch(member(NODES, name), patch)
        host.must("systemctl", "daemon-reload")
        plan.manifest.drop("services", install.UNIT)
        plan.manifest.drop("settings", install.ROLE)

    if host.exists(f"{UNIT_DIR}/{install.UNIT}"):
        plan.add(f"stop and disable {install.UNIT}", lambda: host.must("systemctl", "disable", "--now", install.UNIT))
    for path in (f"{UNIT_DIR}/{install.UNIT}", CONFIG):
        plan.withdraw(path)
    plan.add("remove the guardian's CDI spec, labels and annotations", forget)

"""What a node must show before an upgrade's hold is lifted."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from ...base.errors import FleetError
from ...base.values import printable
from ...base.waiting import wait_until
from ...kube.client import KubeClient
from ...kube.errors import ApiUnreachable
from ...kube.objects import is_ready
from ...nodes import card_states, holds, status
from ...nodes.names import NAMESPACE, OPERATOR_LABEL
from ..sharing.nodes import advertised
from ..smoke.verify import Trial


def lack(node: Mapping[str, Any], before: Mapping[str, int], k3s: str = "", boot: str = "") -> str:
    """What the Node does not show yet. `before` is what it advertised, for one that has no guardian to tell."""
    if not is_ready(node):
        return f"it is not Ready: {status.derive(node)[1]}"
    info = node["status"].get("nodeInfo", {})
    # A Node stays Ready through a quick reboot.
    if boot and info.get("bootID") != boot:
        return "its kubelet has not reported since the reboot"
    kubelet = info.get("kubeletVersion", "")
    if k3s and "+k3s" in kubelet and kubelet != k3s:
        return f"its kubelet is {printable(kubelet[:40])}, not {k3s}"
    expected: Counter[str] = Counter()
    if node["metadata"].get("labels", {}).get(OPERATOR_LABEL) == "true":
        expected.update(before)
    for card in card_states.read(node) or ():
        if card["state"] in ("starting", "reshaping"):
            return f"GPU {card['address']} is still {card['state']}"
        if card["state"] in ("free", "lent") and not card["reservation"]:
            for device in (card, *card["instances"]):
                expected.update({device["resource"]: device["replicas"]} if device["resource"] else {})
    listed = advertised(node, "allocatable")
    short = (name for name, count in expected.items() if listed.get(name, 0) < count)
    return next((f"it advertises {listed.get(name, 0)} {name}, not {expected[name]}" for name in short), "")


def await_cards(
    api: KubeClient, name: str, before: Mapping[str, int], seconds: int, k3s: str = "", boot: str = ""
) -> None:
    why = ""

    def passes() -> bool:
        nonlocal why
        try:
            why = lack(holds.get_node(api, name), before, k3s, boot)
        except ApiUnreachable as error:
            why = str(error)
        return not why

    if not wait_until(passes, seconds, interval=1):
        raise FleetError(f"{name} did not pass the gate within {seconds} seconds: {why}.")


def check(
    api: KubeClient, name: str, before: Mapping[str, int], image: str, seconds: int, k3s: str = "", boot: str = ""
) -> str:
    """Raises unless the node passes. Returns what the probe saw, or why there was none."""
    await_cards(api, name, before, seconds, k3s, boot)
    if not image:
        return "upgrade_probe_image is empty"
    if holds.of(holds.get_node(api, name), holds.OWNER):
        return "its owner has paused it"
    trial = Trial(api, NAMESPACE, name, held=True)
    if not (free := trial.free()):
        return "no card is free"
    (seen,) = trial.run({min(free): 1}, image, seconds)
    if not seen["problem"]:
        return f"a pod got {seen['uuids'][0]}"
    # The owner may have taken the card meanwhile, which is no fault of the upgrade.
    if any(card["state"] == "busy" for card in card_states.read(holds.get_node(api, name)) or ()):
        return "its owner took the card"
    raise FleetError(f"The probe pod on {name} got no working card. {seen['problem']}")

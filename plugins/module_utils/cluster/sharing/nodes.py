"""How one node's cards are cut: what its labels ask for, and whether it is seen to advertise that."""

from __future__ import annotations

import re
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple, TypedDict

from ...base.values import printable
from ...kube.client import KubeClient
from ...kube.objects import is_ready
from ...kube.paths import NODES
from ...nodes import card_states
from ...nodes.card_states import CardState, MigProfile, Rows, Shape, SharingState
from ...nodes.holds import get_node
from ...nodes.resources import MIG_PREFIX, WHOLE, may_be_card
from ...nodes.status import Judge
from . import effects, results
from .effects import Effect
from .geometry import Former, Gpu, Layout, Placed, Profile
from .layouts import PROFILE
from .names import MIG_LABEL, SLICING_LABEL, STAYS, BadConfig, UnknownName, UnknownProfiles
from .offers import Preview, counted, preview, totals
from .results import Result
from .settings import PATH, Settings, listed

READY, PENDING, FAILED, UNWATCHED = "ready", "pending", "failed", "unwatched"
UNMET = (PENDING, FAILED)
OFFLINE = "It is offline, and will take the setting up when it is back."
# Far beyond any card. They bound the placement search, whatever a node claims to have.
MOST_PROFILES, MOST_STARTS, MOST_MEMORY_SLICES = 32, 8, 16
_FEW_NODES = 8

Node = Mapping[str, Any]


class CardSharing(TypedDict):
    index: int | None
    uuid: str | None
    name: str | None
    state: str
    offers: dict[str, int]
    result: str
    """done, pending, failed, or skipped for a card that is set aside for VMs."""
    detail: str
    unavailable: str
    """Why nobody can get it now, as one of capacity's reasons."""
    mps: int
    """Into how many MPS shares it is divided, or 0."""


class NodeSharing(TypedDict):
    name: str
    time_slicing: str
    """The Node's own label, or empty where the fleet's default counts. `mig` likewise."""
    mig: str
    state: str
    """ready, pending, failed, or unwatched for a node with no guardian to say."""
    outcome: str
    """As `state`, but done for ready, and partial while only some cards have the setting."""
    message: str
    resources: dict[str, int]
    """What it advertises now."""
    cards: list[CardSharing]
    evicted: list[str]
    """The pods that its guardian has evicted for this layout."""


class Choice(NamedTuple):
    name: str
    labels: dict[str, str | None]
    """Those that must change."""
    before: dict[str, str]
    resources: dict[str, int] | None
    """What it will advertise. None if only the node can tell."""
    notes: list[str]
    effect: Effect = Effect()
    at_first: dict[str, int] | None = None
    """What it will offer meanwhile, where cards have failed or cannot change yet."""

    @property
    def remarks(self) -> list[str]:
        return [*self.notes, *self.effect.lines(self.name)]


def read_settings(api: KubeClient) -> Settings:
    return Settings.from_object(api.get(PATH))


def gpus_of(node: Node) -> list[Gpu]:
    """The cards that the NVIDIA driver has."""
    shapes = card_states.shapes(node) or {}
    return [
        _gpu(card["index"], card, shapes.get(card["uuid"] or ""))
        for card in card_states.read(node) or ()
        if _is_known(card) and card["index"] is not None
    ]


def labels_of(node: Node) -> dict[str, str]:
    found = node["metadata"].get("labels") or {}
    return {key: found.get(key, "") for key in (SLICING_LABEL, MIG_LABEL)}


def preview_node(node: Node, settings: Settings, slicing: str | None = None, mig: str | None = None) -> Preview:
    """None stands for the Node's label, and an empty name for the fleet's default."""
    labels = labels_of(node)
    return preview(
        gpus_of(node),
        settings.slicing(labels[SLICING_LABEL] if slicing is None else slicing),
        settings.mig(labels[MIG_LABEL] if mig is None else mig),
        settings.mig_strategy,
    )


def consider(
    node: Node, settings: Settings, slicing: str | None = None, mig: str | None = None, anew: bool = False
) -> Choice:
    """Raises BadConfig if the node's cards cannot have it. `anew` says that `settings` are yet to be stored."""
    before = labels_of(node)
    asked = {SLICING_LABEL: slicing, MIG_LABEL: mig}
    labels = {key: name or None for key, name in asked.items() if name is not None and name != before[key]}
    name = node["metadata"]["name"]

    try:
        found = preview_node(node, settings, slicing, mig)
    except UnknownProfiles as error:
        return Choice(name, labels, before, None, [str(error)], under_way(node, settings))
    except BadConfig as error:
        raise BadConfig(printable(f"{name}: {_with_choices(error, node, settings)}")) from None
    if (said := card_states.sharing(node)) is None:
        return Choice(name, labels, before, None, [_unwatched(name)])
    if not found.gpus:
        return Choice(name, labels, before, None, [f"{name} shows no card for containers now, so nothing was checked."])
    if said["mig"] and card_states.shapes(node) is None and not settings.mig(before[MIG_LABEL] if mig is None else mig):
        note = f"The cards of {name} go back to their former shape, which its guardian is too old to tell."
        effect = effects.on_work(node, [gpu.uuid for gpu in found.gpus if gpu.mig_capable], settings.mig_evict)
        return Choice(name, labels, before, None, [note], effect)
    # A change that has failed is tried again only when a layout is asked for anew.
    given_up = said["mig_state"] == "failed" and not anew and MIG_LABEL not in labels and _has_its_settings(said)
    effect = under_way(node, settings) if given_up else effects.on_work(node, found.reshaped, settings.mig_evict)
    effect = replace(effect, notes=(*effect.notes, *effects.on_shares(node, found.offers)))
    notes = found.notes + [
        f"Card {card['address']} of {name} has failed, and offers nothing until it recovers."
        for card in card_states.read(node) or ()
        if card["state"] == "failed" and card["uuid"] not in found.reshaped
    ]
    at_first = results.as_things_stand(node, found)
    meanwhile = None if at_first == found.resources else at_first
    return Choice(name, labels, before, found.resources, list(map(printable, notes)), effect, meanwhile)


def under_way(node: Node, settings: Settings) -> Effect:
    """For a node that takes up nothing new. The cards that it has withdrawn already still follow `mig_evict`."""
    changing = [card for card in card_states.read(node) or () if card["state"] == "reshaping"]
    withdrawn = [card["uuid"] or "" for card in changing if card["reason"] != card_states.MPS_CHANGING]
    return effects.on_work(node, withdrawn, settings.mig_evict)


def choice_for(api: KubeClient, name: str, slicing: str | None = None, mig: str | None = None) -> Choice:
    return consider(get_node(api, name), read_settings(api), slicing, mig)


def await_choice(
    api: KubeClient, name: str, seconds: float, progress: Callable[[str], None] | None = None
) -> NodeSharing:
    """Returns once the Node advertises what its labels ask for, cannot, or has no guardian to say, or time is up."""
    return settle(lambda: views(api, [name]), seconds, progress)[0]


def settle(
    read: Callable[[], list[NodeSharing]], seconds: float, progress: Callable[[str], None] | None = None
) -> list[NodeSharing]:
    """Read until none is pending, or the time is up."""
    deadline, told = time.monotonic() + seconds, set()
    while True:
        found = read()
        waiting = [f"Waiting for {each['name']}. {each['message']}" for each in found if is_under_way(each)]
        lines = [line for each in found for line in evictions(each)]
        ended = not waiting or time.monotonic() >= deadline
        for line in lines if ended else lines + waiting:
            if progress and line not in told:
                progress(line)
        if ended:
            return found
        told = {*lines, *waiting}
        time.sleep(0.25 if len(found) <= _FEW_NODES else 2)


def is_under_way(found: NodeSharing) -> bool:
    """Whether it is worth waiting for."""
    return found["state"] == PENDING and found["message"] != OFFLINE


def views(api: KubeClient, names: Sequence[str] | None = None, judge: Judge | None = None) -> list[NodeSharing]:
    """By default, of every node that has cards or a choice."""
    stored = api.get(PATH)
    if names is not None and len(names) <= _FEW_NODES:
        found = [get_node(api, name) for name in names]
    else:
        everyone = api.list(NODES)
        found = [n for n in everyone if (is_concerned(n) if names is None else n["metadata"]["name"] in names)]
    settings, revision = Settings.from_object(stored), stored["metadata"]["resourceVersion"] if stored else ""
    return [view(node, settings, revision, judge) for node in found]


def is_concerned(node: Node) -> bool:
    return bool(card_states.read(node) or any(labels_of(node).values()) or advertised(node))


def view(node: Node, settings: Settings, revision: str, judge: Judge | None = None) -> NodeSharing:
    labels, (state, message) = labels_of(node), _judge(node, settings, revision)
    if state == PENDING and not is_ready(node):
        message = OFFLINE
    cards = card_states.read(node) or []
    found, causes = _results(node, settings, revision, state), judge(node, 0) if judge and cards else {}
    return NodeSharing(
        name=node["metadata"]["name"],
        time_slicing=labels[SLICING_LABEL],
        mig=labels[MIG_LABEL],
        state=state,
        outcome=state if state == UNWATCHED else results.of_node(found, results.DONE if state == READY else state),
        message=printable(message),
        resources=advertised(node),
        cards=[
            CardSharing(
                index=c["index"],
                uuid=c["uuid"],
                name=c["name"],
                state=c["state"],
                offers=_published(c),
                mps=c["mps"],
                result=found[at].word,
                detail=printable(found[at].detail),
                unavailable=causes.get(c["address"], ""),
            )
            for at, c in enumerate(cards)
        ],
        evicted=list(map(printable, card_states.evicted(node))) if _has_heard(node, revision) else [],
    )


def advertised(node: Node, field: str = "capacity") -> dict[str, int]:
    """Under the usual names, and those that its guardian has given."""
    named = card_states.offered(card_states.read(node) or ())
    counts = _gpu_counts((node.get("status") or {}).get(field) or {})
    return {name: count for name, count in counts.items() if name in named or name.startswith((WHOLE, MIG_PREFIX))}


def _gpu_counts(amounts: Mapping[str, str]) -> dict[str, int]:
    found = {}
    for name, amount in sorted(amounts.items()):
        # The API server writes 1000 as 1k.
        if may_be_card(name) and (count := re.fullmatch(r"([1-9][0-9]{0,8})(k?)", amount)):
            found[name] = int(count[1]) * (1000 if count[2] else 1)
    return found


def summary(found: NodeSharing) -> str:
    name, message = found["name"], " ".join([found["message"], *evictions(found)]).strip()
    follow = f"The setting stands: follow it with `gpufleet sharing show {name}`."
    if found.get("outcome") == results.PARTIAL:
        cards = [card for card in found["cards"] if card["result"] != results.SKIPPED]
        rest = [card for card in cards if card["result"] != results.DONE]
        words = {results.PENDING: "is pending", results.FAILED: "has failed"}
        lines = [f"Card {card['index']} {words[card['result']]}: {card['detail'].rstrip('.')}." for card in rest]
        # Only the guardian's own message says why a layout could not be made.
        lines += [message] if found["state"] == FAILED else [*evictions(found), follow]
        return " ".join([f"{name} has the setting on {len(cards) - len(rest)} of {len(cards)} cards.", *lines])
    if found["state"] == PENDING:
        return f"{name} has not changed yet. {message} {follow}"
    if found["state"] == FAILED:
        return f"{name} does not have the setting. {message}"
    if found.get("outcome") == results.FAILED:
        message = f"Its cards have failed, so nobody can get them. {message}"
    return f"{name} advertises {counted(found['resources'])}. {message}".strip()


def evictions(found: NodeSharing) -> list[str]:
    """A hub of an earlier release does not list them."""
    return [f"Evicted pod {pod} for the MIG layout." for pod in found.get("evicted", ())]


def _judge(node: Node, settings: Settings, revision: str) -> tuple[str, str]:
    if (said := card_states.sharing(node)) is None:
        return UNWATCHED, _unwatched(node["metadata"]["name"])
    if not _has_heard(node, revision):
        return PENDING, "Its guardian has not read the setting."
    refusals = _problems(said, "config", "time-slicing", "mps")
    if refusals or said["mig_state"] == "failed":
        return FAILED, f"{refusals} {_problems(said, 'mig')}".strip() or "Its guardian could not apply the MIG layout."
    if said["mig_state"] == "pending":
        return PENDING, _problems(said, "mig") or "Its guardian is changing the MIG layout."
    try:
        wanted = preview_node(node, settings)
    except BadConfig as error:
        # A guardian that has just started judges a setting only once all its cards have answered.
        return PENDING, str(error)
    return _compare(node, wanted)


def _results(node: Node, settings: Settings, revision: str, state: str) -> list[Result]:
    said, shapes, wanted = card_states.sharing(node), card_states.shapes(node) or {}, None
    if said and _has_heard(node, revision) and not _problems(said, "config", "time-slicing"):
        with suppress(BadConfig):
            wanted = preview_node(node, settings)

    def of(card: CardState) -> Result:
        if card["state"] == "vfio":
            return results.FOR_VMS
        if wanted:
            return results.of_card(card, shapes.get(card["uuid"] or ""), wanted, state == FAILED)
        if state == FAILED:
            return Result(results.FAILED, "the setting was refused")
        return Result(results.PENDING, "its guardian has not taken it up" if is_ready(node) else "its node is offline")

    return list(map(of, card_states.read(node) or ()))


def _has_heard(node: Node, revision: str) -> bool:
    said, labels = card_states.sharing(node), labels_of(node)
    heard = said and (said["revision"], said["time_slicing_label"] or "", said["mig_label"] or "")
    return heard == (revision, labels[SLICING_LABEL], labels[MIG_LABEL])


def _compare(node: Node, wanted: Preview) -> tuple[str, str]:
    cards = [card for card in card_states.read(node) or () if card["state"] != "vfio"]
    for card in cards:
        planned = totals(offer for offer in wanted.offers if offer.index == card["index"])
        differs = _published(card) != planned or effects.lacks_shares(card, wanted.offers)
        if card["state"] in ("starting", "reshaping") or (card["state"] != "failed" and differs):
            return PENDING, f"Card {card['address']} is not ready: {card['reason'] or 'its guardian is changing it'}."
    capacity, allocatable = advertised(node), advertised(node, "allocatable")
    sound = {card["index"] for card in cards if card["state"] != "failed"}
    idle = {card["index"] for card in cards if card["state"] == "free" and not card["reservation"]}
    short = any(
        found.get(name, 0) < count
        for found, indices in ((capacity, sound), (allocatable, idle))
        for name, count in totals(offer for offer in wanted.offers if offer.index in indices).items()
    )
    over = any(count > wanted.resources.get(name, 0) for name, count in capacity.items())
    if short or (over and not any(card["pods"] for card in cards)):
        return PENDING, f"Kubelet has yet to report {counted(wanted.resources)}."
    return READY, f"It will be {counted(wanted.resources)} once the pods from before have ended." if over else ""


def _with_choices(error: BadConfig, node: Node, settings: Settings) -> BadConfig:
    """With the cards at hand, their layouts can be named in place of `all-PROFILE`."""
    if isinstance(error, UnknownName) and error.kind == "MIG" and (fitting := settings.mig_names(gpus_of(node))):
        return UnknownName(error.kind, error.name, listed(fitting))
    return error


def _has_its_settings(said: SharingState) -> bool:
    return not any(each["message"].endswith(STAYS) or each["topic"] == "time-slicing" for each in said["problems"])


def _problems(said: SharingState, *topics: str) -> str:
    return " ".join(problem["message"] for problem in said["problems"] if problem["topic"] in topics)


def _unwatched(name: str) -> str:
    return f"No guardian reports on the cards of {name}, so the setting was not checked against them."


def _is_known(card: CardState) -> bool:
    return bool(card["uuid"]) and card["state"] != "vfio"


def _published(card: CardState) -> dict[str, int]:
    return card_states.offered([card])


def _gpu(index: int, card: CardState, shape: Shape | None) -> Gpu:
    instances = card["instances"] if card["mig_enabled"] else []
    layout = tuple(Placed(each["start"] or 0, each["size"] or 0, each["profile"]) for each in instances)
    return Gpu(
        index=index,
        name=card["name"] or card["address"],
        uuid=card["uuid"] or "",
        pci_id=card["pci_id"] or "",
        subsystem_id=card["subsystem_id"] or "",
        mig_capable=card["mig_capable"],
        profiles=tuple(_profile(each) for each in card["profiles"][:MOST_PROFILES] if _is_plausible(each)),
        layout=layout if card["mig_enabled"] else None,
        instance_uuids=tuple(each["uuid"] for each in instances),
        former=Former(_layout(shape["former"]["layout"])) if shape and shape["former"] else None,
        lost=_layout(shape["lost"]) if shape else None,
        mps_obstacle=card["mps_obstacle"],
    )


def _layout(rows: Rows | None) -> Layout | None:
    return None if rows is None else tuple(Placed(*row) for row in rows)


def _is_plausible(profile: MigProfile) -> bool:
    starts, size = profile["starts"], profile["size"]
    fits = 0 < len(starts) <= MOST_STARTS and 0 < size <= MOST_MEMORY_SLICES - max(starts)
    return fits and profile["most"] <= MOST_STARTS and bool(PROFILE.fullmatch(profile["name"]))


def _profile(found: MigProfile) -> Profile:
    starts, memory = tuple(found["starts"]), found["memory_mib"] or 0
    return Profile(found["name"], found["slices"], found["most"], starts, found["size"], memory)

"""`gpufleet node status` and `list`. Nodes and tenants wrote much of this text, so all of it passes `printable`."""

import json
import locale
import queue
import sys
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import typer
from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils.host.engine.system import Host
from ansible_collections.gpufleet.core.plugins.module_utils.kube.errors import ApiUnreachable
from ansible_collections.gpufleet.core.plugins.module_utils.nodes import drain, holds, notices
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.status import (
    DRAINING,
    OFFLINE,
    ONLINE,
    PROVISIONING,
    count_work,
)
from ansible_collections.gpufleet.core.plugins.module_utils.service import nodes
from ansible_collections.gpufleet.core.plugins.module_utils.service.core import Session

from ..common import access
from ..common.access import KubeconfigOption
from ..common.output import Format, FormatOption, emit, printable, say, show, table
from ..common.prompts import on_interrupt
from . import local_vms
from .card_lines import describe, explain_use

Report = Mapping[str, Any]
NodeArgument = Annotated[str | None, typer.Argument(metavar="NAME", help="The node. Default: this machine.")]
UNKNOWN = "unknown"
KEEPS_AWAKE = "work holds off idle sleep; to allow it: sudo gpufleet node config --keep-awake false"
SYMBOLS = {ONLINE: ("●", "*"), DRAINING: ("◐", "~"), OFFLINE: ("○", "x"), PROVISIONING: ("◌", ".")}
# The seconds that a server may stay silent.
PATIENCE = 15
# Seconds for each server and for all of them, when there is a local answer to fall back on.
LOCAL_PATIENCE, LOCAL_DEADLINE = 3, 6
# How often --watch reads the cards on this machine, and asks the cluster.
CARD_SECONDS, CLUSTER_SECONDS = 0.1, 2


@on_interrupt()
def status(
    name: NodeArgument = None,
    watching: Annotated[
        bool, typer.Option("--watch", "-w", help="Show it again whenever it changes, until Ctrl-C.")
    ] = False,
    kubeconfig: KubeconfigOption = None,
    output: FormatOption = Format.TABLE,
) -> None:
    """Show a node's status, holds, cards, work and tunnel.

    On the node itself it also shows the local services, even when the hub cannot be reached.
    """
    if watching:
        watch(name, kubeconfig, output)
    else:
        report = gather(name, kubeconfig)
        emit(report, output, lambda: _show(report))


def watch(name: str | None, kubeconfig: Path | None, output: Format) -> None:
    """The cluster is asked in the background, so that a slow answer does not hold up news of the cards."""
    with suppress(KeyboardInterrupt):
        latest: list[Report | Exception] = [gather(name, kubeconfig)]

        def refresh() -> None:
            while True:
                time.sleep(CLUSTER_SECONDS)
                try:
                    latest[0] = gather(name, kubeconfig)
                except Exception as error:
                    latest[0] = error
                    return

        threading.Thread(target=refresh, daemon=True).start()
        shown = None
        while not isinstance(report := latest[0], Exception):
            if report["local"]:
                report = {**report, "local": {**report["local"], **_guardian()}}
            if report != shown:
                _show_again(shown := report, output)
            time.sleep(CARD_SECONDS)
        raise report


def _show_again(report: Report, output: Format) -> None:
    if output is Format.JSON:
        print(json.dumps(report), flush=True)
        return
    show("---" if output is Format.YAML else time.strftime("\n%H:%M:%S"))
    emit(report, output, lambda: _show(report))
    sys.stdout.flush()


@on_interrupt()
def list_nodes(kubeconfig: KubeconfigOption = None, output: FormatOption = Format.TABLE) -> None:
    """List the nodes that you may see."""
    found = nodes.listing(connect(kubeconfig))
    headings = ("NAME", "STATUS", "OWNER", "CARDS", "IN USE", "WORK", "TUNNEL", "REASON")
    emit(found, output, lambda: table(headings, map(_row, found)))
    for line in notices.reminders(report["name"] for report in found if report.get("upgrade")):
        say(line)


def connect(kubeconfig: Path | None, patience: float = PATIENCE) -> Session:
    return access.connect(kubeconfig, patience, as_node=True)


def target(name: str | None) -> str:
    if found := access.this_node() if name is None else holds.as_node_name(name):
        return found
    raise FleetError("This machine is not a node, so name one. `gpufleet node list` shows the names.")


def gather(name: str | None, kubeconfig: Path | None) -> dict[str, Any]:
    """The cluster's view of the node. On the node itself, `local` adds its own, and needs no cluster."""
    own = access.this_node()
    if not own or (name is not None and holds.as_node_name(name) != own):
        return {**nodes.read(connect(kubeconfig), target(name)), "local": None}
    answer = _in_background(lambda: nodes.read(connect(kubeconfig, LOCAL_PATIENCE), own), LOCAL_DEADLINE)
    local = _local()
    try:
        report = dict(answer())
    except access.NoAccess:
        raise
    except FleetError as error:
        unknown = dict.fromkeys(("owner", "holds", "cards", "work", "tunnel", "upgrade"))
        report = {"name": own, "status": OFFLINE, "reason": str(error), **unknown}
    if report.get("upgrade") and not _lags_behind(report["upgrade"]):
        report["upgrade"] = None
    return {**report, "local": local}


def headline(report: Report) -> str:
    return printable(f"{_symbol(report['status'])} {report['name']} is {report['status']}: {report['reason']}")


def _in_background(ask: Callable[[], Report], seconds: float) -> Callable[[], Report]:
    """A socket's timeout does not cover looking its name up, which is what hangs on a machine without a network."""
    deadline = time.monotonic() + seconds
    answers: queue.SimpleQueue[Report | Exception] = queue.SimpleQueue()

    def work() -> None:
        try:
            answers.put(ask())
        except Exception as error:
            answers.put(error)

    def wait() -> Report:
        try:
            answer = answers.get(timeout=max(0, deadline - time.monotonic()))
        except queue.Empty:
            raise ApiUnreachable(f"The hub did not answer within {seconds} seconds. Check the network.") from None
        if isinstance(answer, Exception):
            raise answer
        return answer

    threading.Thread(target=work, daemon=True).start()
    return wait


def _local() -> dict[str, Any]:
    from ansible_collections.gpufleet.core.plugins.module_utils.host.components.tunnel import status as tunnel
    from ansible_collections.gpufleet.core.plugins.module_utils.host.engine.systemd import local_services
    from ansible_collections.gpufleet.core.plugins.module_utils.host.lifecycle.local_pause import stands

    host = Host()
    return {"services": local_services(host), "tunnel": tunnel.read(host), "paused": stands(host), **_guardian()}


def _lags_behind(notice: notices.Notice) -> bool:
    """The cluster does not know what a machine runs, and tells every owner whom it cannot reach."""
    from ansible_collections.gpufleet.core.plugins.module_utils.host.lifecycle.upgrade.record import lags_behind

    return lags_behind(Host(), notice)


def _guardian() -> dict[str, Any]:
    from ansible_collections.gpufleet.core.plugins.module_utils.host.components.guardian.status import live_status
    from ansible_collections.gpufleet.core.plugins.module_utils.host.components.vfio import service_status

    status, vms = live_status(Host()) or {}, service_status.live(Host())
    # A machine that is not lent takes every kind of work.
    cpu_work = status.get("cpu_work") if status.get("node", {}).get("lent") else None
    terms = {"policy": status.get("policy"), "keeps_awake": status.get("keeps_awake", False), "cpu_work": cpu_work}
    problems = [*status.get("problems", []), *([vms["problem"]] if vms and vms["problem"] else [])]
    return {"cards": status.get("cards"), "vm_cards": vms["cards"] if vms else [], **terms, "problems": problems}


def _show(report: Report) -> None:
    local = report["local"] or {}
    sections = {
        "Owner": [report["owner"]] if report["owner"] else [],
        "Holds": _hold_lines(report),
        "Upgrade": _upgrade_lines(report),
        "Cards": card_lines(report),
        "For VMs": local_vms.describe(local.get("vm_cards", [])),
        "Your use": explain_use(local.get("cards") or [], local.get("policy")),
        "Sleep": [KEEPS_AWAKE] if local.get("keeps_awake") else [],
        "CPU work": _cpu_work_lines(report),
        "Problems": local.get("problems", []),
        "Work": [UNKNOWN] if report["work"] is None else [*map(drain.describe, report["work"])] or ["none"],
        "Tunnel": [_tunnel(report)],
        "Services": [_service_line(unit, state) for unit, state in local.get("services", {}).items()],
    }
    show(headline(report))
    for title, lines in sections.items():
        for number, line in enumerate(lines):
            show(f"  {'' if number else title:<10}{printable(line)}")


def card_lines(report: Report) -> list[str]:
    """On the node, only its running guardian speaks for each card. What the Node holds may be old."""
    cards, local = report["cards"], report["local"]
    listed = (local.get("cards") if local else cards and cards.get("each")) or []
    causes = (cards or {}).get("unavailable", {})
    if local:  # Of a card itself, its guardian knows better than the cluster.
        causes = {card: cause for card, cause in causes.items() if cause in ("paused", "tainted", "pod_limit")}
    each = [describe(card, causes.get(card["address"], "")) for card in listed]
    if cards is None:
        return each or [UNKNOWN]
    # The guardian does not run when every card is for VMs.
    each = each or [f"{address}  vfio" for address in cards.get("vfio", [])]
    if not (cards["count"] or cards["allocatable"]):
        return each or ["none"]
    return [f"{_product(cards)}: {cards['allocatable']} allocatable, {cards['in_use']} in use", *each]


def _cpu_work_lines(report: Report) -> list[str]:
    if not (terms := (report["local"] or {}).get("cpu_work")):
        return []
    return ["pods without a card may start" if terms["allowed"] else f"no pod without a card starts: {terms['reason']}"]


def _product(cards: Report) -> str:
    for_pods = [f"{cards['count']} x {cards['product'] or 'GPU'}"] if cards["count"] else []
    for_vms = [f"{len(cards['vfio'])} for VMs"] if cards.get("vfio") else []
    return " and ".join([*for_pods, *for_vms]) or "-"


def _service_line(unit: str, state: str) -> str:
    from ansible_collections.gpufleet.core.plugins.module_utils.host.components.vfio.layout import resting

    on_purpose = (unit, state) == ("gpufleet-guardian.service", "inactive") and resting(Host())
    why = ", since every card is for VMs or a switch is under way" if on_purpose else ""
    return f"{unit.removesuffix('.service')} {state}{why}"


def _upgrade_lines(report: Report) -> list[str]:
    if not report.get("upgrade"):
        return []
    who = "run" if report["local"] else "its owner runs"
    return [f"to {notices.describe(report['upgrade'])}: {who} `sudo gpufleet node upgrade`"]


def _hold_lines(report: Report) -> list[str]:
    unheard = ["paused on this machine; the cluster has not heard of it yet"] * (report["local"] or {}).get("paused", 0)
    return [*map(_hold_line, report["holds"] or ()), *unheard] or [UNKNOWN if report["holds"] is None else "none"]


def _hold_line(hold: holds.Hold) -> str:
    return holds.describe(hold) + (f", since {hold['since']}" if hold["since"] else "")


def _tunnel(report: Report) -> str:
    """The node itself knows best why its tunnel is down."""
    tunnel = (report["local"] or {}).get("tunnel") or report["tunnel"]
    if not tunnel:
        return UNKNOWN
    reason = f" ({tunnel['reason']})" if tunnel["reason"] else ""
    return f"{tunnel['state']}{reason}; remote administration {'on' if tunnel['remote_admin'] else 'off'}"


def _row(report: Report) -> list[str]:
    cards = report["cards"]
    return [
        report["name"],
        f"{_symbol(report['status'])} {report['status']}",
        report["owner"] or "-",
        _product(cards),
        f"{cards['in_use']}/{cards['allocatable']}",
        count_work(report["work"]) or "-",
        report["tunnel"]["state"] if report["tunnel"] else "-",
        report["reason"],
    ]


def _symbol(status: str) -> str:
    fine, plain = SYMBOLS.get(status, ("?", "?"))
    # Python writes UTF-8 even under LC_ALL=C, so the locale is asked too.
    encodings = (sys.stdout.encoding or "", locale.getencoding())
    return fine if all(encoding.lower().startswith("utf") for encoding in encodings) else plain

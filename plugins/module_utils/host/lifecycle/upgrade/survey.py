"""What a machine runs, what its settings ask for, and what is in the way. Nothing here changes it."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from ....base.errors import FleetError, Problem, Refused
from ....base.k3s_version import parse_version
from ....base.values import Checker, as_bool
from ....nodes.releases import DRIVER, GPUFLEET, K3S
from ...components.driver import change, reboot
from ...components.driver.change import Driver
from ...components.driver.survey import Survey
from ...components.guardian import mig_shapes
from ...components.guardian.status import live_status
from ...components.k3s.ownership import installed_binary
from ...components.protection.settings import ROLE as PROTECTION
from ...components.vfio.layout import JOURNAL
from ...engine.manifest import MAINTAIN, Manifest
from ...engine.packages import package_manager
from ...engine.system import Host
from ...hardware.driver_state import loaded_module
from . import old_toolkit, record


def versions(host: Host, manifest: Manifest) -> dict[str, str]:
    return {K3S: str(installed_binary(manifest)[0] or ""), GPUFLEET: record.release_of(record.installed_code(host))}


def check_versions(host: Host, target: Mapping[str, Any]) -> None:
    """Whatever else has touched the machine meanwhile. `target` may name `k3s`, `gpufleet` and the `driver`."""
    have = versions(host, Manifest(host))
    wrong = [
        (part, have[part], target[part]) for part in (K3S, GPUFLEET) if target.get(part) not in (None, "", have[part])
    ]
    if driver := target.get(DRIVER):
        loaded, wanted = loaded_module(host), str(driver["version"] or driver["branch"])
        if not (loaded and f"{loaded.version}.".startswith(f"{wanted}.")):
            wrong.append((DRIVER, loaded.version if loaded else "", wanted))
    if wrong:
        found = "; ".join(f"{part} {version or 'none'}, not {wanted}" for part, version, wanted in wrong)
        raise FleetError(f"The machine has {found}. Something else has changed it meanwhile.")


def in_use(host: Host) -> str:
    """How the owner uses the machine now. Empty if they do not."""
    cards = (live_status(host) or {}).get("cards", [])
    if any(card["state"] == "busy" or any(use["certain"] for use in card["processes"] or ()) for card in cards):
        return "its owner is using a card"
    return "its owner has reclaimed a card" if any(card.get("reclaimed") for card in cards) else ""


def survey(host: Host, options: Mapping[str, Any]) -> dict[str, Any]:
    """`versions` are those from before an unfinished upgrade, so that a rerun plans the same step again."""
    manifest, check = Manifest(host), Checker()
    recorded, started = manifest.section("settings"), record.unfinished(manifest)
    k3s = recorded.get("k3s", {})
    if "options" not in k3s:
        return {"node_name": ""}
    wanted_k3s = check.take(None, parse_version, options["k3s"].get("version"))
    downgrade = check.take(False, as_bool, options["allow_downgrade"], "upgrade_allow_driver_downgrade")
    found: dict[str, Any] = {
        "node_name": k3s["node_name"],
        "role": k3s["role"],
        "lent": PROTECTION in recorded,
        "unfinished": bool(started),
        "in_maintenance": bool(recorded.get(MAINTAIN, {}).get("started")),
        "in_use": in_use(host),
        "versions": started.get("versions") or versions(host, manifest),
        "wanted_k3s": str(wanted_k3s or ""),
        DRIVER: None,
        "reboot": "",
        "may_reboot": False,
        "obstacle": "a switch between nvidia and vfio is unfinished" if host.exists(JOURNAL) else "",
        "notes": [],
    }
    problems = check.problems
    if options[DRIVER] and "nvidia_driver" in recorded:
        try:
            _driver(Survey(host, manifest, package_manager(host), options[DRIVER]), manifest, found, downgrade)
        except Refused as refusal:
            problems += refusal.problems
    return {**found, "problems": [asdict(problem) for problem in problems]}


def _driver(seen: Survey, manifest: Manifest, found: dict[str, Any], downgrade: bool) -> None:
    settings, present, started = seen.settings, change.on_record(seen), record.unfinished(manifest)
    # A card that the installed driver cannot drive is a reason for an upgrade, and no obstacle to one.
    if problems := [problem for problem in seen.problems if problem.code in ("bad_setting", "unfit_setting")]:
        raise Refused(problems)
    found["may_reboot"] = reboot.obstacle(seen) is None and not found["lent"]
    if not started.get(DRIVER) and (note := old_toolkit.note(seen)):
        found["notes"].append(note)
        return
    asked = settings.branch or settings.flavor or settings.source
    if not present or not (seen.offer or started.get(DRIVER)):
        why = "gpufleet did not install it" if seen.gpus else "every card is set aside for VMs"
        found["notes"] += [f"The driver stays as it is, since {why}."] if asked else []
        return
    target = change.choose(seen, present)
    before = Driver.from_options(started[DRIVER]) if started.get(DRIVER) else present
    if target == present and not started.get(DRIVER):
        return
    if target.is_older_than(before) and not downgrade:
        message = f"The settings ask for driver {target}, which is older than the installed {before}."
        fix = "Correct them, or set upgrade_allow_driver_downgrade=true."
        raise Refused([Problem("driver_downgrade", message, fix)])
    found[DRIVER] = {"from": str(before), "to": str(target), "target": target.options()}
    found["notes"] += filter(None, [mig_shapes.warning(seen.host)])
    if not (target.is_met_by(present) and started.get("loaded_boot") != seen.host.read(reboot.BOOT_ID)):
        found["reboot"] = change.reboot_cause(seen, manifest)
    failed = [card["address"] for card in (live_status(seen.host) or {}).get("cards", []) if card["state"] == "failed"]
    if why := change.obstacle(seen, present):
        found["obstacle"] = f"its driver cannot be replaced: {why}"
    elif failed and not started:
        found["obstacle"] = f"GPU {failed[0]} has failed, so no driver would pass the gate"

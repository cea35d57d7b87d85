"""The machine's own health, and its lines to the hub."""

from __future__ import annotations

import os
import shutil
import time
from datetime import datetime, timezone

from ....base.errors import FleetError, Problem
from ....nodes.hub_client import HubRefused
from ...components.guardian import install as guardian
from ...components.k3s import certificates as pki
from ...components.k3s import data
from ...components.k3s.joining import has_lost_data
from ...components.registration import membership as registration
from ...components.tunnel import status as tunnel_status
from ...components.vfio.layout import BOOT_UNIT, REPORT_UNIT, resting
from ...components.vfio.services import UNITS as CARD_UNITS
from ...engine.k3s_layout import DATA, KUBELET_CERTIFICATE, KUBELET_ROOT, UNITS
from ...engine.manifest import STATE_DIR, Manifest
from .findings import REPAIR, CannotCheck, Finding, NotNeeded, judge
from .patient import NoAnswer, Patient

GIB, DAY = 2**30, 86400
# The share that is free when k3s' kubelet evicts pods, and when it starts to delete images.
EVICTION_SHARE, LOW_SHARE = 0.05, 0.15
# The daily timer has had some days to renew by then.
OVERDUE_SECONDS = pki.RENEW_SECONDS - 7 * DAY
LARGEST_SKEW = 30
SET_CLOCK = "Run `sudo timedatectl set-ntp true`, here and on the servers."
_REVIEWS = "/apis/authentication.k8s.io/v1/selfsubjectreviews"


def stopped(patient: Patient, unit: str) -> list[Problem]:
    state = patient.unit(unit)
    if not state.exists:
        return [Problem("unit_missing", f"{unit} is not installed.", REPAIR)]
    if not state.active:
        fix = f"Run `sudo systemctl enable --now {unit}`. If it does not stay up, read `journalctl -u {unit}`."
        return [Problem("unit_stopped", f"{unit} is {state.activity}.", fix)]
    if not state.enabled:
        return [Problem("unit_disabled", f"{unit} will not start at boot.", f"Run `sudo systemctl enable {unit}`.")]
    return []


def install(patient: Patient) -> Finding:
    try:
        manifest = Manifest(patient.host)
    except FleetError as error:
        message, _, fix = str(error).partition(". ")
        return judge("", [Problem("manifest", f"{message}.", fix)])
    if not (joined := manifest.section("settings").get("k3s")):
        return judge("", [Problem("not_joined", "This machine has not joined a cluster.", REPAIR)])
    owed = ", ".join(manifest.section("pending"))
    problems = (
        [Problem("unfinished", f"A run is under way, or was cut short. It owes: {owed}.", REPAIR)] if owed else []
    )
    return judge(f"It joined as the {joined['role']} {joined['node_name']}.", problems)


def k3s(patient: Patient) -> Finding:
    recorded = patient.k3s()
    if has_lost_data(patient.host):
        return judge("", [data.loss(recorded["role"], recorded.get("options", {}).get("first", False))])
    return judge(f"{patient.k3s_unit()} runs.", stopped(patient, patient.k3s_unit()))


def services(patient: Patient) -> Finding:
    """Those that no other check covers."""
    patient.k3s()
    elsewhere = {*UNITS.values(), guardian.UNIT, *(CARD_UNITS if resting(patient.host) else ())}
    problems, units = [], [unit for unit in patient.manifest().section("services") if unit not in elsewhere]
    for unit in units:
        # These two run once at boot, and end.
        if unit not in (BOOT_UNIT, REPORT_UNIT) or patient.unit(unit).activity == "failed":
            problems += stopped(patient, unit)
    return judge(f"{len(units)} further units are as they should be.", problems)


def certificates(patient: Patient) -> Finding:
    unit = patient.k3s_unit()
    patient.need_root()
    if data.is_lost(patient.host, patient.manifest()):
        raise CannotCheck(data.MISSING, f"They are in {DATA}.", "Mend what the check `k3s` found.")
    restart = f"Run `sudo systemctl restart {unit}`, which renews it. Pods keep running."
    paths = [path for path in pki.LEAVES if patient.is_server() or "/server/" not in path]
    ends = {path: pki.expiry(patient.host, path) for path in paths}
    problems, warnings = [], []
    for path, end in ends.items():
        if end is None:
            problems.append(Problem("no_certificate", f"{path} is missing or damaged.", restart))
        elif end <= time.time():
            locked_out = path == KUBELET_CERTIFICATE and not patient.is_server()
            fix = f"Check the clock. If it is right, the machine must join again. {REPAIR}" if locked_out else restart
            problems.append(Problem("certificate_expired", f"{path} expired on {_day(end)}.", fix))
        elif end - time.time() < OVERDUE_SECONDS:
            warnings.append(Problem("certificate_ending", f"{path} expires on {_day(end)}.", restart))
    return judge(f"The first expires on {_day(min(end or 0 for end in ends.values()))}.", problems, warnings)


def clock(patient: Patient) -> Finding:
    synchronised = patient.host.run("timedatectl", "show", "--value", "-p", "NTPSynchronized", timeout=patient.seconds)
    kept = synchronised.out.strip()
    drifting = [Problem("no_ntp", "No time service keeps the clock.", SET_CLOCK)] if kept == "no" else []
    # A server would only be compared with itself.
    if patient.is_server():
        if kept not in ("yes", "no"):
            raise CannotCheck("no_timedatectl", "timedatectl does not answer.", "Compare `date -u` with a good clock.")
        return judge("A time service keeps it.", warnings=drifting)
    try:
        skew = _skew(patient)
    except NoAnswer as silence:
        if "certificate is not yet valid" not in str(silence.error):
            raise
        return judge(
            "", [Problem("clock_skew", "The clock is behind the start of the server's certificate.", SET_CLOCK)]
        )
    message = f"The clock is {abs(skew):.0f} seconds {'ahead of' if skew > 0 else 'behind'} the server's."
    problems = [Problem("clock_skew", message, SET_CLOCK)] if abs(skew) > LARGEST_SKEW else []
    return judge(f"It is within {abs(skew) + 1:.0f} s of the server's.", problems, drifting)


def disk(patient: Patient) -> Finding:
    problems, warnings, seen = [], [], {}
    for path in (DATA, KUBELET_ROOT, STATE_DIR):
        place = patient.host.path(path)
        place = next(each for each in (place, *place.parents) if os.access(each, os.F_OK))
        if (device := place.stat().st_dev) in seen:
            continue
        usage, counts = shutil.disk_usage(place), os.statvfs(place)
        seen[device] = usage.free
        share = usage.free / usage.total if usage.total else 1
        low = Problem(
            "low_disk",
            f"{path} has {usage.free / GIB:.1f} GiB free, which is {share:.0%}.",
            f"Free some space: kubelet evicts pods below {EVICTION_SHARE:.0%}. `sudo k3s crictl rmi --prune` deletes "
            "unused images.",
        )
        if share < EVICTION_SHARE or usage.free < GIB:
            problems.append(low)
        elif share < LOW_SHARE:
            warnings.append(low)
        if counts.f_favail < counts.f_files * EVICTION_SHARE:
            problems.append(Problem("low_inodes", f"{path} is out of inodes.", "Find the files with `du --inodes`."))
    return judge(f"At least {min(seen.values()) / GIB:.1f} GiB are free.", problems, warnings)


def hub(patient: Patient) -> Finding:
    patient.k3s()
    if (membership := registration.read_membership(patient.host)) is None:
        return judge("", [Problem("not_registered", "This machine is not registered with a hub.", REPAIR)])
    patient.need_root()
    client = registration.hub_client(patient.host, patient.seconds)
    try:
        client.request("GET", f"/nodes/{membership.name}")
    except HubRefused as refusal:
        fix = "If the node was deleted, install again with a new token."
        return judge("", [Problem("hub_refuses", f"The hub refuses this machine: {refusal}", fix)])
    except FleetError as error:
        fix = "Check the network, and `systemctl status gpufleet-hub` on the servers."
        return judge("", [Problem("hub_unreachable", f"{str(error).rpartition(').')[0]}).", fix)])
    return judge(f"{client.addresses[0]} answers, and knows this machine.")


def tunnel(patient: Patient) -> Finding:
    patient.k3s()
    if (found := tunnel_status.read(patient.host)) is None:
        raise NotNeeded("This machine has no tunnel.")
    fix = "Run `sudo systemctl restart gpufleet-tunnel`, and check that the servers' tunnel port can be reached."
    if found["state"] == tunnel_status.DOWN:
        return judge("", [Problem("tunnel_down", f"The tunnel is down: {found['reason']}.", fix)])
    partly = [Problem("tunnel_partly_down", f"A server has no tunnel: {found['reason']}.", fix)]
    return judge(f"It is up to {', '.join(found['servers'])}.", warnings=partly if found["reason"] else [])


def _skew(patient: Patient) -> float:
    """Anyone may ask who they are. The answer is not stored, and bears the server's time, cut to the second."""
    patient.node()
    before = time.time()
    review = patient.ask("POST", _REVIEWS, {"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"})
    stamp = datetime.strptime(review["metadata"]["creationTimestamp"], "%Y-%m-%dT%H:%M:%SZ")
    theirs = stamp.replace(tzinfo=timezone.utc).timestamp()
    return max(0, before - theirs - 1) or min(0, time.time() - theirs)


def _day(moment: float) -> str:
    return time.strftime("%Y-%m-%d", time.gmtime(moment))

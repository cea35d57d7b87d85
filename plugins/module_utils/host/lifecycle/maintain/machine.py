"""One machine's maintenance. The caller has held and drained the node, and runs the operator's tasks and the reboot.

What worked before is put on record first, and stays until the gate is passed. So a run after a failure still knows
which cards must come back.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict
from functools import cached_property
from pathlib import PurePath
from typing import Any

from ....base.errors import FleetError, Problem
from ....base.waiting import wait_until
from ...components.boot import next_kernel
from ...components.driver import kernel, probe, services
from ...components.driver.install import SHIELDED
from ...components.driver.reboot import BOOT_ID
from ...components.driver.survey import ROLE as DRIVER
from ...components.protection.settings import ROLE as PROTECTION
from ...engine.distribution import read_distribution
from ...engine.k3s_layout import UNITS
from ...engine.manifest import MAINTAIN, Manifest
from ...engine.system import Host
from ...engine.systemd import unit_state
from ...engine.updates import Update, matches, updates
from ...hardware import driver_state
from ...hardware.pci import Gpu, find_gpus
from ..upgrade import cards
from ..upgrade import survey as upgrade
from . import boot
from .settings import ALWAYS, Settings

ANSWER_SECONDS, MOST_NAMES, MOST_LISTED = 60, 100, 3
# The container toolkit's packages begin alike. Ubuntu's prebuilt modules do not, so a new kernel gets its own.
SPARED = SHIELDED


class Machine:
    def __init__(self, host: Host, settings: Settings) -> None:
        self.host, self.settings = host, settings

    def survey(self) -> dict[str, Any]:
        """For the rollout's plan. Nothing here changes the machine."""
        found = upgrade.survey(self.host, {"k3s": {}, "driver": {}, "allow_downgrade": False})
        if not found["node_name"]:
            return found
        given, unfinished, work = self.settings, bool(self._started), {}
        obstacle = "its upgrade is unfinished, which the playbook upgrade finishes" * found["unfinished"]
        try:
            if due := self.due():
                work["packages"] = _summary(due)
        except FleetError as error:
            fix = "Mend that, or leave the machine out with --limit."
            found["problems"].append(asdict(Problem("package_sources", str(error), fix)))
        if self.runs_tasks:
            work["tasks"] = PurePath(given.tasks).name
        notes, asked = self._unmatched(), bool(given.packages or given.tasks or given.reboot == ALWAYS)
        cause = self._reboot_cause() if asked else ""
        if (work or cause) and (problem := self._boot_obstacle()):
            # The work may be what mends it. An owner's fault must not fail the canary.
            if found["lent"] or not (work or unfinished):
                obstacle = obstacle or str(problem)
            else:
                notes.append(f"Unless this maintenance mends it, the node will fail. {problem}")
        if cause and (work or unfinished) and self._reboot_bar() and not self._is_told_to_reboot:
            notes.append(f"It will still need a reboot, since {cause}. {self._reboot_bar()}.")
            cause = ""
        system, loaded = read_distribution(self.host), driver_state.loaded_module(self.host)
        return {
            **found,
            "asked": asked,
            "work": work,
            "kind": f"{system.id} {system.version} {driver_state.branch_of(loaded.version) if loaded else ''}",
            "unfinished": unfinished,
            "obstacle": found["obstacle"] or obstacle,
            "reboot": cause,
            "may_reboot": not self._reboot_bar(),
            "notes": notes,
        }

    def due(self) -> list[Update]:
        return updates(self.host).due(self.settings.packages, SPARED) if self.settings.packages else []

    def begin(self) -> list[Update]:
        """Note what works, and upgrade the packages."""
        if not self._started:
            gpus, host = find_gpus(self.host), self.host
            asked = [gpu for gpu in gpus if gpu.driver == "nvidia"]
            started = {
                "cards": cards.working(host),
                "answering": sorted(probe.ask(host, asked, ANSWER_SECONDS).cards) if asked else [],
                "vfio": [gpu.address for gpu in gpus if gpu.mode == "vfio"],
                "driver": self._needs_driver(),
            }
        else:
            # A card that has been taken out since is not waited for.
            there = {gpu.address for gpu in find_gpus(self.host)}
            lists = {key: value for key, value in self._started.items() if isinstance(value, list)}
            started = {
                **self._started,
                **{key: [each for each in value if each in there] for key, value in lists.items()},
            }
        self._note(started={**started, "boot": self.boot_id, "kernel": ""})
        return updates(self.host).apply(self.settings.packages, SPARED) if self.settings.packages else []

    def prepare_reboot(self, may_reboot: bool) -> tuple[str, list[str]]:
        """Why the caller must reboot now, if it must, and notes. Raises unless the next boot would have the driver."""
        if self._require_start()["boot"] != self.boot_id:
            raise FleetError(
                "The machine was rebooted during your tasks, with no check of its kernel. "
                f"Have them create {boot.MARK} in place of a reboot, or set maintain_reboot=always."
            )
        if problem := self._boot_obstacle():
            raise FleetError(f"{problem.message} It was not rebooted. {problem.fix}")
        if not (cause := self._reboot_cause()):
            return "", []
        bar = self._reboot_bar() or ("" if may_reboot else "Only its owner may reboot it")
        if not bar and (use := upgrade.in_use(self.host)):
            bar = f"It was not rebooted, since {use}"
        if not bar:
            self._note(started={**self._started, "kernel": boot.other_kernel(self.host)})
            return cause, []
        if driver_state.mismatch(self.host):
            raise FleetError(f"Its cards need a reboot, since {cause}. {bar}.")
        if self._is_told_to_reboot:
            self._note(owed=self.boot_id)
        return "", [f"It still needs a reboot, since {cause}. {bar}."]

    def settle(self, seconds: int) -> list[str]:
        """Raises unless all that worked before works again. Returns notes."""
        host, started, notes = self.host, self._require_start(), []
        running = read_distribution(host).kernel
        if started["kernel"] not in ("", running):
            message = f"It was rebooted for kernel {started['kernel']}, but runs {running}."
            if next_kernel.chosen(host):
                raise FleetError(f"{message} See on its console whether that kernel starts.")
            self._note(in_vain=started["kernel"])
            notes.append(f"{message} Its boot loader has to choose that one.")
        services.await_boot(host)
        self._check_cards(started, min(seconds, ANSWER_SECONDS))
        unit = UNITS[Manifest(host).settings("k3s")["role"]]
        if not wait_until(lambda: unit_state(host, unit).active, seconds, interval=1):
            raise FleetError(f"{unit} does not run. See `journalctl -u {unit}`.")
        return notes + cards.await_back(host, started["cards"], seconds, lambda _: None)

    def keep(self) -> None:
        """The gate is passed."""
        name, done = self.settings.name, self._record.get("done", [])
        self._note(started={}, done=[*done, name][-MOST_NAMES:] if name and name not in done else done)

    @cached_property
    def boot_id(self) -> str:
        return self.host.read(BOOT_ID) or ""

    @property
    def runs_tasks(self) -> bool:
        return bool(self.settings.tasks) and not self._is_done

    @property
    def _record(self) -> dict[str, Any]:
        return Manifest(self.host).settings(MAINTAIN)

    @property
    def _started(self) -> dict[str, Any]:
        return dict(self._record.get("started") or {})

    @property
    def _is_done(self) -> bool:
        return self.settings.name in self._record.get("done", ())

    @property
    def _is_told_to_reboot(self) -> bool:
        return self.settings.reboot == ALWAYS and not self._is_done

    def _note(self, **entries: object) -> None:
        Manifest(self.host).set("settings", MAINTAIN, {**self._record, **entries})

    def _require_start(self) -> dict[str, Any]:
        if not (started := self._started):
            raise FleetError("No maintenance has begun on this machine. Use state=started first.")
        return started

    def _reboot_cause(self) -> str:
        told = self._is_told_to_reboot or self._record.get("owed") == self.boot_id
        return boot.reboot_cause(self.host, self._record.get("in_vain", "")) or "maintain_reboot asks for it" * told

    def _reboot_bar(self) -> str:
        if Manifest(self.host).has(PROTECTION):
            return "Only its owner may reboot it"
        if self.settings.controller_boot_id == self.boot_id:
            return "Ansible runs on it, so reboot it yourself"
        return "" if self.settings.allow_reboot else "That takes gpufleet_allow_reboot=true"

    def _needs_driver(self) -> bool:
        """Also one whose cards are all with VMs today, since they may come back."""
        if not (gpus := find_gpus(self.host)):
            return False
        built = kernel.has_module(self.host, read_distribution(self.host).kernel)
        ours = Manifest(self.host).has(DRIVER) and any(gpu.mode != "vfio" and gpu.driver != "pci-stub" for gpu in gpus)
        return built or ours or bool(self._started.get("driver"))

    def _boot_obstacle(self) -> Problem | None:
        return boot.obstacle(self.host) if self._needs_driver() else None

    def _check_cards(self, started: Mapping[str, Any], seconds: int) -> None:
        """By a new process, since the guardian may still have libraries that are gone from the disk."""

        def present(key: str) -> list[Gpu]:
            return [gpu for gpu in find_gpus(self.host) if gpu.address in started[key]]

        def in_vfio() -> set[str]:
            return {gpu.address for gpu in present("vfio") if gpu.mode == "vfio"}

        if not wait_until(lambda: in_vfio() >= set(started["vfio"]), seconds, interval=1):
            lost = ", ".join(sorted(set(started["vfio"]) - in_vfio()))
            raise FleetError(f"GPU {lost} was set aside for VMs, and is not now. See `gpufleet node doctor`.")
        if started["answering"]:
            answers = probe.await_answers(self.host, present("answering"), seconds)
            if lost_cards := [address for address in started["answering"] if address not in answers.cards]:
                why = answers.silent.get(lost_cards[0], "it is gone from the PCI bus")
                count = f"{len(answers.cards)} of {len(started['answering'])}"
                raise FleetError(f"{count} cards answer. GPU {lost_cards[0]}: {why}. See `gpufleet node doctor`.")

    def _unmatched(self) -> list[str]:
        notes = []
        installed = updates(self.host).installed if self.settings.packages else {}
        for pattern in self.settings.packages:
            if not (names := [name for name in installed if matches(name, [pattern])]):
                notes.append(f"No installed package is named {pattern}.")
            elif all(name.startswith(SPARED) for name in names):
                notes.append(f"{pattern} stays as it is: the playbooks upgrade and site look after NVIDIA's packages.")
        return notes


def _summary(due: list[Update]) -> str:
    more = f" and {len(due) - MOST_LISTED} more" * (len(due) > MOST_LISTED)
    return ", ".join(update.name for update in due[:MOST_LISTED]) + more

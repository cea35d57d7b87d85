"""The whole plan of the vfio_mode role and of `gpufleet node gpu-mode`."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ....base.errors import FleetError, Problem, Refused
from ....nodes import drain
from ....nodes.vfio import passthrough_states
from ...engine import stored
from ...engine.layout import PYTHON
from ...engine.plan import Plan
from ...hardware.pci import bus_order
from . import binding, boot, obstacles, report, services
from .binding import FOR_VMS, Binding
from .cards import Bus, Card
from .layout import BOOT_SCRIPT, RECORD
from .layout import ROLE as ROLE
from .node import Node, connect, kubelet_runs, membership
from .options import KEEP, NVIDIA, VFIO, Options
from .record import Entry, Journal, Record, Side, load_journal, load_record, save
from .steps import RolledBack, Switch

DESCRIBE = "describe the cards on the Node"


def plan_switch(plan: Plan, options: Options, say: Callable[[str], object] = lambda _: None) -> None:
    planner = _Planner(plan, options, say)
    if journal := load_journal(plan.host):
        planner.resume(journal)
    else:
        planner.afresh()
    plan.result.update(report.status(plan.host))
    plan.verify(lambda: plan.result.update(report.status(plan.host)))


def plan_report(plan: Plan, node: Node) -> None:
    """Bring the Node in line with the cards, after a boot or a switch that could not reach the cluster."""
    found, state = node.read(), report.published(Bus(plan.host, load_record(plan.host)))
    if passthrough_states.is_newer(found):
        plan.warnings.append(f"A newer gpufleet wrote {passthrough_states.ANNOTATION} on the Node, so it stays.")
    elif found["metadata"].get("annotations", {}).get(passthrough_states.ANNOTATION) != passthrough_states.text(state):
        listed = {card["address"] for card in passthrough_states.in_vfio(found)}
        if listed != {card["address"] for card in state["cards"] if card["mode"] == VFIO}:
            plan.add("have KubeVirt look at the cards again", lambda: node.refresh_kubevirt(state))
        plan.add(DESCRIBE, lambda: node.publish(state))
    if node.is_held():
        plan.add("lift the hold that an earlier switch left", node.lift)


class _Planner:
    def __init__(self, plan: Plan, options: Options, say: Callable[[str], object]) -> None:
        self._plan, self._host, self._options, self._say = plan, plan.host, options, say
        self._member = membership(self._host)
        self._would_have_joined = plan.check_mode and options.joining and not self._member
        self._node: Node | None = None
        self._outage = ""
        if self._member:
            try:
                self._node = connect(self._host, self._member)
            except FleetError as error:
                self._outage = str(error).rstrip(".")

    def resume(self, journal: Journal) -> None:
        """What was asked for this time can only be planned once the cards stand still."""
        plan = self._plan
        if problems := self._cut_off():
            raise Refused(problems)

        def finish() -> None:
            # This run's consent to evict is for the cards that it names.
            switch = Switch(plan, journal, self._node, Options(), self._say)
            if journal.undoing:
                switch.finish_rollback()
            else:
                try:
                    for step in switch.steps():
                        step.apply()
                    plan.verify(switch.confirm_offer)
                except RolledBack as error:
                    plan.warnings.append(str(error))
            self.afresh()

        plan.add(f"{'roll back' if journal.undoing else 'finish'} the interrupted {journal}", finish)
        if plan.check_mode and self._options.mode != KEEP:
            plan.warnings.append("The rest is planned once the interrupted switch has ended.")

    def afresh(self) -> None:
        plan, options = self._plan, self._options
        bus = Bus(self._host, load_record(self._host))
        cards = self._chosen(bus)
        owner = self._owners(bus, cards)
        journal = self._journal(bus, cards, options.mode, owner) if cards else None
        if journal:
            if problems := self._problems(bus, journal, options):
                raise Refused(problems)
        elif not (journal := self._repair(bus, owner)):
            self._keep(bus, owner)
        if journal:
            boot.plan_units(plan, bus.record, self._reports())
            switch = Switch(plan, journal, self._node, options, self._say)
            plan.steps += switch.steps()
            plan.verify(switch.confirm_offer)
        self._warn(bus, journal)

    def _chosen(self, bus: Bus) -> list[Card]:
        options = self._options
        if options.mode == KEEP:
            return []
        cards = bus.select(options.gpus, options.allow_other_devices)
        if not cards:
            raise Refused([Problem("no_gpu", "The PCI bus has no NVIDIA card.", "Check it with `lspci -d 10de:`.")])
        if options.by_owner or options.override_owner:
            return cards
        theirs = [card for card in cards if card.address in bus.record.owner]
        for card in theirs:
            if (chosen := VFIO if card.entry else NVIDIA) != options.mode:
                fix = "The gpu_mode playbook, or vfio_mode_override_owner=true, overrules that."
                self._plan.warnings.append(f"{card} stays in {chosen} mode, as was chosen on the machine. {fix}")
        return [card for card in cards if card not in theirs]

    def _owners(self, bus: Bus, cards: Sequence[Card]) -> list[str]:
        theirs, named = set(bus.record.owner), {card.address for card in cards}
        return sorted(theirs | named if self._options.by_owner else theirs - named, key=bus_order)

    def _journal(self, bus: Bus, cards: Sequence[Card], mode: str, owner: list[str]) -> Journal | None:
        """None if these cards are in that mode already."""
        host = self._host
        goals = {card.address: self._goals(bus, card, mode) for card in cards}
        cards = [c for c in cards if binding.moving(host, goals[c.address]) or bool(c.entry) != (mode == VFIO)]
        if not cards:
            return None
        after = {name: goal for card in cards for name, goal in goals[card.address].items()}
        before = {name: binding.read(host, name) for name in after}
        # Those that are no longer there are forgotten.
        entries = {card.address: card.entry for card in bus.recorded() if card.entry and card not in cards}
        for card in cards if mode == VFIO else ():
            known = card.entry.earlier if card.entry else {}
            earlier = {name: known.get(name, before[name]) for name in card.ids}
            entries[card.address] = Entry(card.ids, earlier, card.uuid, card.name)
        return Journal(
            mode,
            [card.address for card in cards],
            Side(before, bus.record),
            Side(after, Record(entries, owner)),
            services.wanted(host) if any(card.device.is_gpu for card in cards) else [],
            services.display_module_holds(host, binding.moving(host, after)),
        )

    def _goals(self, bus: Bus, card: Card, mode: str) -> dict[str, Binding]:
        if mode == VFIO:
            return dict.fromkeys(card.ids, FOR_VMS)
        # A card that another host driver has is the nvidia_driver role's to take over.
        leaving = card.entry or any(bus.functions[name].mode == VFIO for name in card.ids)
        return bus.for_host(card) if leaving else {}

    def _problems(self, bus: Bus, journal: Journal, options: Options) -> list[Problem]:
        cards = [card for card in map(bus.card, journal.cards) if card]
        if journal.mode == VFIO:
            problems = obstacles.against_vfio(bus, cards, options.allow_display)
        else:
            problems = obstacles.against_nvidia(bus, cards)
        functions = binding.moving(self._host, journal.after.bindings)
        users = obstacles.users(bus, self._node, functions, journal.services)
        if not (options.wait or options.evict):
            problems += obstacles.in_the_way(users.work)
        elif users.work and self._plan.check_mode:
            fate = "will be ended" if options.evict else f"has {options.seconds} seconds to finish"
            self._plan.warnings.append(f"This work {fate}: {', '.join(map(drain.describe, users.work))}.")
        return [*problems, *users.others, *users.pods, *self._cut_off(), *obstacles.full_disks(self._host)]

    def _cut_off(self) -> list[Problem]:
        if not (self._outage and kubelet_runs(self._host)):
            return []
        message = f"The cluster cannot be told to keep work off this node: {self._outage}."
        fix = "Try again when it answers. To switch without it, stop k3s here first, and start it afterwards."
        return [Problem("cluster_unreachable", message, fix)]

    def _repair(self, bus: Bus, owner: list[str]) -> Journal | None:
        """For cards that belong to VMs and are not on vfio-pci. Nobody asked for it now, so it may only warn."""
        journal = self._journal(bus, bus.recorded(), VFIO, owner)
        if journal and (problems := self._problems(bus, journal, Options(allow_display=True))):
            reasons = " ".join(map(str, problems))
            self._plan.warnings.append(f"{', '.join(journal.cards)} should be in vfio mode, and is not. {reasons}")
            return None
        return journal

    def _keep(self, bus: Bus, owner: list[str]) -> None:
        plan, host = self._plan, self._host
        has_switched = host.exists(BOOT_SCRIPT) or bus.record.cards
        boot.plan_units(plan, bus.record if has_switched else None, self._reports())
        if owner != bus.record.owner:
            plan.state(RECORD, RECORD + stored.COPY)
            plan.add("record who chose the mode", lambda: save(host, Record(bus.record.cards, owner)))
        elif (bus.record.cards or host.exists(RECORD)) and not stored.is_twice(host.path(RECORD)):
            plan.state(RECORD + stored.COPY)
            plan.add(f"keep {RECORD} and a copy of it", lambda: save(host, bus.record))
        if self._node:
            plan_report(plan, self._node)
        elif self._would_have_joined:
            plan.add(DESCRIBE, lambda: None)

    def _reports(self) -> bool:
        return self._would_have_joined or (self._member is not None and self._host.exists(PYTHON))

    def _warn(self, bus: Bus, journal: Journal | None) -> None:
        warnings = self._plan.warnings
        if self._outage:
            warnings.append(f"The Node is not told about the cards until the next run or boot: {self._outage}.")
        if (self._member or self._options.mode == VFIO) and not self._host.exists(report.KVM):
            warnings.append(report.NO_KVM)
        for address in bus.strays():
            warnings.append(f"The card that was in vfio mode at {address} is no longer there. Check its new address.")
        for card in bus.gpus if self._options.mode == NVIDIA else ():
            goal = journal.after.bindings.get(card.address) if journal else None
            if (goal.driver != NVIDIA) if goal else card.device.mode == "none":
                warnings.append(f"{card} does not get the NVIDIA driver. `gpufleet node prepare` installs it.")

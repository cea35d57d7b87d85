"""The whole plan of the vfio_mode role and of `gpufleet node gpu-mode`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from ....base.errors import FleetError, Problem, Refused
from ....kube.objects import labels_of
from ....nodes import drain
from ....nodes.names import LENT_LABEL
from ....nodes.vfio import passthrough_states
from ...engine import stored
from ...engine.layout import PYTHON
from ...engine.plan import Plan
from ...hardware.pci import bus_order
from . import binding, boot, obstacles, on_demand, report, service, services
from .binding import FOR_VMS, Binding
from .cards import Bus, Card
from .layout import BOOT_SCRIPT, JOURNAL, KVM, RECORD
from .layout import ROLE as ROLE
from .node import Node, connect, kubelet_runs, membership
from .options import AUTO, KEEP, NVIDIA, VFIO, Options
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


def plan_upgrade(plan: Plan) -> None:
    """Have the service run the installed code, and the Node say what this release would. No card moves."""
    if not plan.host.exists(JOURNAL):
        _Planner(plan, Options(), lambda _: None).keep_all()


def plan_report(plan: Plan, node: Node, outdated: bool = False) -> None:
    """Bring the Node in line with the cards, after a boot or a switch that could not reach the cluster.

    It is `outdated` if earlier steps change what there is to say.
    """

    def present() -> passthrough_states.Passthrough:
        return report.published(Bus(plan.host, load_record(plan.host)))

    found, state = node.read(), present()
    if passthrough_states.is_newer(found):
        plan.warnings.append(f"A newer gpufleet wrote {passthrough_states.ANNOTATION} on the Node, so it stays.")
    elif outdated or not passthrough_states.describes(found, state):
        listed = {(card["address"], card["pci_id"]) for card in passthrough_states.in_vfio(found)}
        if moved := listed ^ {(card["address"], card["pci_id"]) for card in state["cards"] if card["mode"] == VFIO}:
            models = {pci_id for _, pci_id in moved}
            plan.add("have KubeVirt look at the cards again", lambda: node.refresh_kubevirt(state, models))
        plan.add(DESCRIBE, lambda: node.publish(present()))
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
        if not self._options.unattended and (problems := self._cut_off()):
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
        choices = self._choices(bus, cards)
        journal = self._journal(bus, cards, options.mode, choices) if cards and options.mode != AUTO else None
        if journal and (problems := self._problems(bus, journal, options)):
            raise Refused(problems)
        if options.unattended:
            if journal:
                plan.steps += Switch(plan, journal, self._node, options, self._say).steps()
            elif self._node:
                plan_report(plan, self._node)
            return
        if journal := journal or self._repair(bus, choices):
            boot.plan_units(plan, bus.record, self._reports())
            # The service comes before its first card, and goes after its last.
            if serves := self._serves(journal.after.record):
                service.plan_start(plan)
            switch = Switch(plan, journal, self._node, options, self._say)
            plan.steps += switch.steps()
            if not serves:
                service.plan_stop(plan)
            plan.verify(switch.confirm_offer)
        else:
            self._keep(bus, choices)
        self._warn(bus, journal)

    def keep_all(self) -> None:
        bus = Bus(self._host, load_record(self._host))
        self._keep(bus, bus.record)

    def _chosen(self, bus: Bus) -> list[Card]:
        options = self._options
        if options.mode == KEEP:
            return []
        cards = bus.select(options.gpus, options.allow_other_devices)
        if not cards:
            raise Refused([Problem("no_gpu", "The PCI bus has no NVIDIA card.", "Check it with `lspci -d 10de:`.")])
        if options.unattended:
            if others := [card for card in cards if not on_demand.is_allowed(bus, card)]:
                raise Refused([on_demand.refusal(card, on_demand.obstacle(bus, card)) for card in others])
            return cards
        if options.mode == AUTO:
            cards = self._allowable(bus, cards)
        if options.by_owner or options.override_owner:
            return cards
        theirs = [card for card in cards if card.address in bus.record.owner]
        for card in theirs:
            chosen = AUTO if on_demand.is_allowed(bus, card) else VFIO if card.entry else NVIDIA
            if chosen != options.mode:
                fix = "The gpu_mode playbook, or vfio_mode_override_owner=true, overrules that."
                self._plan.warnings.append(f"{card} stays in {chosen} mode, as was chosen on the machine. {fix}")
        return [card for card in cards if card not in theirs]

    def _allowable(self, bus: Bus, cards: list[Card]) -> list[Card]:
        """The cards that this run may let change mode on demand. One that was not asked for by name is passed over."""
        options, warnings = self._options, self._plan.warnings
        new = [card for card in cards if not on_demand.is_allowed(bus, card)]
        if not options.by_owner and self._is_lent():
            fix = "Its owner can run `sudo gpufleet node gpu-mode auto`."
            problems = [on_demand.refusal(card, "on a lent machine only the owner allows that", fix) for card in new]
            if problems and options.override_owner:
                raise Refused(problems)
            warnings += map(str, problems)
            return []
        barred = [card for card in new if bus.shows_a_picture(card) or not card.device.is_gpu]
        problems = [
            on_demand.refusal(card, on_demand.DISPLAY if card.device.is_gpu else "it is no NVIDIA card")
            for card in barred
        ]
        if problems and (options.gpus or (options.by_owner and barred == cards)):
            raise Refused(problems)
        warnings += map(str, problems)
        cards = [card for card in cards if card not in barred]
        for card in cards:
            if why := on_demand.unfit(bus, card):
                warnings.append(f"{card} will not change mode for now: {why}.")
            if options.by_owner and card in new:
                warnings.append(
                    f"While {card} is in vfio mode, your own CUDA programs cannot see it. "
                    f"`sudo gpufleet node reclaim --gpu {card.address}` shuts its VM down, and brings it back."
                )
        return cards

    def _is_lent(self) -> bool:
        return on_demand.is_lent(self._host) or bool(self._node and LENT_LABEL in labels_of(self._node.read()))

    def _choices(self, bus: Bus, cards: Sequence[Card]) -> Record:
        """The record with who has chosen for these cards, and whether the cluster may."""
        record, options = bus.record, self._options
        if options.unattended or not cards:
            return record
        theirs, named = set(record.owner), {card.address: card.ids[card.address] for card in cards}
        owner = sorted(theirs.union(named) if options.by_owner else theirs.difference(named), key=bus_order)
        # Those that are no longer there are forgotten.
        there = {card.address: card.ids[card.address] for card in bus.gpus}
        others = {key: ids for key, ids in record.on_demand.items() if key not in named and there.get(key) == ids}
        return replace(record, owner=owner, on_demand={**others, **(named if options.mode == AUTO else {})})

    def _journal(self, bus: Bus, cards: Sequence[Card], mode: str, choices: Record) -> Journal | None:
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
            Side(after, replace(choices, cards=entries)),
            services.wanted(host) if any(card.device.is_gpu for card in cards) else [],
            services.display_module_holds(host, binding.moving(host, after)),
            unattended=self._options.unattended,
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
        users = obstacles.users(bus, self._node, functions, journal.services, options.unattended)
        if not (options.wait or options.evict):
            problems += obstacles.in_the_way(users.work)
        elif users.work and self._plan.check_mode:
            fate = "will be ended" if options.evict else f"has {options.seconds} seconds to finish"
            self._plan.warnings.append(f"This work {fate}: {', '.join(map(drain.describe, users.work))}.")
        # The service offers the card itself, so it needs no cluster to stop that and give it back to its owner.
        cut_off = [] if options.unattended and journal.mode == NVIDIA else self._cut_off()
        return [*problems, *users.others, *users.pods, *cut_off, *obstacles.full_disks(self._host)]

    def _cut_off(self) -> list[Problem]:
        if not (self._outage and kubelet_runs(self._host)):
            return []
        message = f"The cluster cannot be told to keep work off this node: {self._outage}."
        fix = "Try again when it answers. To switch without it, stop k3s here first, and start it afterwards."
        return [Problem("cluster_unreachable", message, fix)]

    def _repair(self, bus: Bus, choices: Record) -> Journal | None:
        """For cards that belong to VMs and are not on vfio-pci. Nobody asked for it now, so it may only warn."""
        lasting = [card for card in bus.recorded() if card.address not in choices.on_demand]
        journal = self._journal(bus, lasting, VFIO, choices)
        if journal and (problems := self._problems(bus, journal, Options(allow_display=True))):
            reasons = " ".join(map(str, problems))
            self._plan.warnings.append(f"{', '.join(journal.cards)} should be in vfio mode, and is not. {reasons}")
            return None
        return journal

    def _keep(self, bus: Bus, choices: Record) -> None:
        plan, host = self._plan, self._host
        switches = host.exists(BOOT_SCRIPT) or service.is_needed(choices)
        boot.plan_units(plan, choices if switches else None, self._reports())
        # Before the record, so that no card is allowed to change mode with nothing there to do it.
        if serves := self._serves(choices):
            service.plan_start(plan)
        if choices != bus.record:
            plan.state(RECORD, RECORD + stored.COPY)
            plan.add("record who chose the mode", lambda: save(host, choices))
        elif (bus.record.cards or host.exists(RECORD)) and not stored.is_twice(host.path(RECORD)):
            plan.state(RECORD + stored.COPY)
            plan.add(f"keep {RECORD} and a copy of it", lambda: save(host, bus.record))
        if not serves:
            service.plan_stop(plan)
        if self._node:
            plan_report(plan, self._node, outdated=choices.on_demand != bus.record.on_demand)
        elif self._would_have_joined:
            plan.add(DESCRIBE, lambda: None)

    def _serves(self, record: Record) -> bool:
        if not (service.is_needed(record) and self._reports()):
            return False
        if not (able := self._would_have_joined or service.can_run(self._host)):
            self._plan.warnings.append("This machine's gpufleet is too old to offer its cards to VMs. Upgrade it.")
        return able

    def _reports(self) -> bool:
        return self._would_have_joined or (self._member is not None and self._host.exists(PYTHON))

    def _warn(self, bus: Bus, journal: Journal | None) -> None:
        warnings = self._plan.warnings
        if self._outage:
            warnings.append(f"The Node is not told about the cards until the next run or boot: {self._outage}.")
        if (self._member or self._options.mode == VFIO) and not self._host.exists(KVM):
            warnings.append(report.NO_KVM)
        for address in bus.strays():
            warnings.append(f"The card that was in vfio mode at {address} is no longer there. Check its new address.")
        for card in bus.gpus if self._options.mode == NVIDIA else ():
            goal = journal.after.bindings.get(card.address) if journal else None
            if (goal.driver != NVIDIA) if goal else card.device.mode == "none":
                warnings.append(f"{card} does not get the NVIDIA driver. `gpufleet node prepare` installs it.")

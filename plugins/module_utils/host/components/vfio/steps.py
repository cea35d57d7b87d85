"""The steps of a switch. Each can be repeated, so the same ones finish it after a kill, and undo it after a failure."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from ....base.errors import FleetError
from ....base.waiting import wait_until
from ....nodes import drain
from ....nodes.drain import NotEmpty, Work
from ....nodes.maintenance import CHANGE, DRAIN, ROLL_BACK, Maintenance, Progress
from ...engine.plan import Plan, Step
from ...hardware import display_module
from ..driver import probe
from ..guardian import install
from . import binding, boot, obstacles, record, report, services
from .cards import Bus
from .layout import BOOT_SCRIPT, JOURNAL, SERVICE
from .node import Node
from .options import NVIDIA, Options
from .record import Journal

# A monitor's nvidia-smi may be in mid-call.
RELEASE_SECONDS = 5
ANSWER_SECONDS, GUARDIAN_SECONDS = 60, 120
RETRY = "`gpufleet node gpu-mode` or the vfio_mode role tries again, and a reboot puts each card in its recorded mode."


class RolledBack(FleetError):
    """The switch failed, and everything is as it was before."""


class Switch(Maintenance):
    """A plan takes its steps, so that check mode can list them. The routine takes over once one fails."""

    failures = (FleetError, OSError, KeyboardInterrupt)

    def __init__(
        self, plan: Plan, journal: Journal, node: Node | None, options: Options, say: Callable[[str], object]
    ) -> None:
        self._plan, self._host, self._journal = plan, plan.host, journal
        self._node, self._options, self._say = node, options, say
        self._is_offered = False

    def steps(self) -> list[Step]:
        """Whichever of them fails undoes them all, but for the last."""
        journal, node = self._journal, self._node
        cards = ", ".join(journal.cards)
        stopping = ", ".join([*journal.services, *([display_module.NAME] if journal.display_module else [])])
        emptying = "evict" if self._options.evict else "wait for" if self._options.wait else ""
        goals = ", ".join(f"{name} to {_driver(goal)}" for name, goal in journal.after.bindings.items())
        listed: list[tuple[object, str, Callable[[], None]]] = [
            (node, "keep new work off the node", self.hold),
            (node and emptying, f"{emptying} the work on {cards}", self.drain),
            (True, f"begin the {journal}", self._begin),
            (stopping, f"stop {stopping}", self._stop),
            (node and services.GUARDIAN in journal.services, "withdraw the cards from pods", self._withdraw),
            (True, f"bind {goals}", self._bind),
            (True, "keep that mode over reboots", self._record),
            (node, "tell the cluster and KubeVirt", self._tell),
            (stopping, "start those services that have a card", self._start),
        ]
        steps = [Step(summary, partial(self._or_recover, action)) for needed, summary, action in listed if needed]
        return [*steps, Step("lift the hold" if node else "end the switch", self.release)]

    def roll_back(self) -> None:
        """While anything goes wrong, the journal and the hold stay for the next run."""
        journal, problems = self._journal, []
        journal.undoing = True
        # With the cluster out of reach the hold still stands, and the cards must come back all the same.
        moves = (self._stop, self._withdraw, self._bind, self._record, self._tell) if journal.touched else ()
        for action in (self._begin, *moves, self._start):
            try:
                action()
            except (FleetError, OSError) as error:
                problems.append(str(error))
        if problems:
            raise FleetError(" ".join(problems))

    def finish_rollback(self) -> None:
        self.progress = Progress(ROLL_BACK)
        if failure := self.run().rollback_failure:
            raise FleetError(f"The {self._journal} cannot be rolled back: {failure}\n{RETRY}")

    def confirm_offer(self) -> None:
        if self._journal.unattended or not (self._node and self._is_offered):
            return
        try:
            missing = ", ".join(self._node.unoffered(report.published(self._bus())))
        except FleetError as error:
            missing = f"the cards for VMs ({error})"
        if missing:
            self._plan.warnings.append(
                f"The Node does not list {missing} yet. Look at KubeVirt's permittedHostDevices, and at "
                f"`journalctl -u {SERVICE}`."
            )

    def _or_recover(self, action: Callable[[], None]) -> None:
        try:
            action()
        except self.failures as error:
            self._say("Rolling back")
            try:
                # The journal is written before the first change, and may be an earlier run's.
                problem = self.recover(CHANGE if self._host.exists(JOURNAL) else DRAIN, error).rollback_failure
            except (FleetError, OSError) as unreleased:
                problem = str(unreleased)
            failure = f"The {self._journal} failed. {self.progress.reason}"
            if problem:
                raise FleetError(f"{failure}\nRolling it back failed too: {problem}\n{RETRY}") from None
            raise RolledBack(f"{failure}\nIt was rolled back, and each card is in the mode that it had.") from None

    def _bus(self) -> Bus:
        return Bus(self._host, self._journal.goal.record)

    def _users(self, stoppable: list[str]) -> obstacles.Users:
        # A card on vfio-pci is known by the record of whichever side has it.
        known = record.Record({**self._journal.before.record.cards, **self._journal.after.record.cards})
        functions = binding.moving(self._host, self._journal.goal.bindings)
        node = None if self._journal.undoing else self._node
        return obstacles.users(Bus(self._host, known), node, functions, stoppable, self._journal.unattended)

    def hold(self) -> None:
        assert self._node
        self._node.hold(str(self._journal))

    def drain(self) -> None:
        node, options = self._node, self._options
        assert node

        def look() -> list[Work]:
            if not node.is_held_by_anyone():
                raise FleetError("Its hold was lifted.")
            work = self._users(self._journal.services).work
            return drain.evict_each(node.api, work, stop_vms=True) if options.evict else work

        try:
            drain.wait_until_empty(
                look, options.seconds, lambda left: self._say(f"Waiting for {', '.join(map(drain.describe, left))}")
            )
        except NotEmpty as error:
            left = ", ".join(map(drain.describe, error.left))
            raise FleetError(f"After {options.seconds} seconds this work is left: {left}. Allow more time.") from None

    def _begin(self) -> None:
        if not self._host.exists(JOURNAL):
            # The hold stands now, and the guardian still says who has which card.
            self._refuse_users(self._journal.services, arrivals=self._journal.unattended)
        record.save(self._host, self._journal)

    def _stop(self) -> None:
        if self._journal.services:
            services.stop(self._host, self._journal.services)
        if self._journal.display_module:
            display_module.unload(self._host)

    def _withdraw(self) -> None:
        if self._node and services.GUARDIAN in self._journal.services:
            self._node.withdraw_from_pods()

    def _refuse_users(self, stoppable: list[str], arrivals: bool = False) -> None:
        problems = []

        def free() -> bool:
            nonlocal problems
            # In this order, so that a pod which kubelet admits meanwhile is seen by one of the two.
            problems = obstacles.unadmitted(self._node) if arrivals and self._node else []
            users = self._users(stoppable)
            problems += [*users.others, *users.pods, *obstacles.in_the_way(users.work)]
            return not problems

        if not wait_until(free, RELEASE_SECONDS):
            raise FleetError(" ".join(each.message if self._journal.unattended else str(each) for each in problems))

    def _bind(self) -> None:
        journal, host = self._journal, self._host
        self._refuse_users([])
        journal.touched = True
        record.save(host, journal)
        binding.rebind(host, journal.goal.bindings)
        if journal.undoing or not host.which("nvidia-smi"):
            return
        returned = [card.device for card in self._bus().gpus if card.address in journal.cards]
        if asked := [gpu for gpu in returned if gpu.mode == NVIDIA]:
            for address, reason in probe.await_answers(host, asked, ANSWER_SECONDS).silent.items():
                raise FleetError(f"GPU {address} does not answer: {reason}. `dmesg | grep NVRM` gives the reason.")

    def _record(self) -> None:
        """Only what differs, so that a rollback needs no room on a disk that has filled meanwhile.

        A power cut must not leave a card in the script that the record lacks, which would then pass for the owner's.
        """
        goal, found = self._journal.goal.record, record.load_record(self._host)
        if gains := goal.cards.keys() - found.cards.keys():
            record.save(self._host, goal)
        if self._host.read_bytes(BOOT_SCRIPT) != (script := boot.script(goal).encode()):
            self._plan.put(BOOT_SCRIPT, script)
        if not gains and found != goal:
            record.save(self._host, goal)

    def _tell(self) -> None:
        if self._node:
            state = report.published(bus := self._bus())
            models = {card.ids[card.address] for card in map(bus.card, self._journal.cards) if card}
            self._is_offered = self._node.refresh_kubevirt(state, models)
            self._node.publish(state)

    def _start(self) -> None:
        journal, host = self._journal, self._host
        rest = services.no_card_left(host)
        if journal.display_module and not rest:
            display_module.load(host)
        # Even with no card left the guardian runs once more, to put the CDI spec and the Node right.
        services.start(host, [unit for unit in journal.services if unit == services.GUARDIAN or not rest])
        if self._node and services.GUARDIAN in journal.services:
            self._await_guardian()
        if rest:
            services.stop(host, journal.services)
        elif self._node and journal.touched:
            self._node.publish(report.published(self._bus()))

    def _await_guardian(self) -> None:
        watch = Plan(self._host, self._plan.manifest)
        try:
            install.observe(watch, GUARDIAN_SECONDS)
        except FleetError as error:
            # Only cards that were to come back for pods depend on it. Another card's fault must not block a switch.
            if self._journal.mode == NVIDIA and not self._journal.undoing:
                raise
            watch.warnings.append(str(error))
        self._plan.warnings += watch.warnings

    def release(self) -> None:
        # In this order: a hold without a journal is lifted by any later run, while a journal calls for a new hold.
        if self._host.exists(JOURNAL):
            services.mark(self._host, services.no_card_left(self._host))
            self._host.path(JOURNAL).unlink()
        if self._node:
            try:
                self._node.lift()
            except FleetError as error:
                fix = "The next `gpufleet node gpu-mode` switch, `site` run or boot lifts it."
                raise FleetError(f"The cards are settled, but the hold could not be lifted: {error}. {fix}") from None


def _driver(goal: binding.Binding) -> str:
    return "the driver that fits" if goal.driver == binding.ANY else goal.driver or "no driver"

"""When a card may be given its MIG layout, and what came of it. `reshaper` does the work."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ansible_collections.gpufleet.core.plugins.module_utils.cluster.sharing.geometry import Layout

from ..cluster.desired import Desired
from ..mig.reshaper import Outcome, Task
from .sharing_plan import MIG, SharingPlan
from .states import State, Verdict

FIRST_RETRY_SECONDS, LAST_RETRY_SECONDS = 2, 120
PENDING, SUCCESS, FAILED = "pending", "success", "failed"


@dataclass(frozen=True)
class Progress:
    state: str | None = None
    notes: tuple[str, ...] = ()


class ReshapeQueue:
    """It does no input or output, and reads no clock."""

    def __init__(self) -> None:
        self.tasks: tuple[Task, ...] = ()
        """Those under way."""
        self._ended: dict[str, float] = {}
        self._withdrawn: dict[str, float] = {}
        self._request: object = None
        self._asked_of_tasks: object = None
        self._outcomes: dict[str, Outcome] = {}
        self._retries: dict[str, tuple[float, float]] = {}

    def follow(self, desired: Desired) -> None:
        """A change that failed is tried again only when it is asked for anew, since each try empties the card."""
        if self._request != (request := (desired.mig_label, desired.revision)):
            self._request, self._outcomes, self._retries = request, {}, {}

    def is_stale(self, address: str, asked: float) -> bool:
        """Whether an answer of NVML's to a question of that time may show the card halfway."""
        return any(task.address == address for task in self.tasks) or asked <= self._ended.get(address, -1)

    def given_up(self, address: str) -> bool:
        outcome = self._outcomes.get(address, Outcome())
        return bool(outcome.problem) and not outcome.again

    def is_near(self, verdicts: Sequence[Verdict]) -> bool:
        """Whether some card is being reshaped, or waits for nothing but that."""
        withdrawn = [verdict for verdict in verdicts if verdict.state is State.RESHAPING]
        return any(not v.situation.allocations and v.card.address not in self._retries for v in withdrawn)

    def begin(
        self, verdicts: Sequence[Verdict], plan: SharingPlan, asked: Mapping[str, float], now: float
    ) -> tuple[Task, ...]:
        """A card is ready once it is empty, and NVML has been asked about it since it was withdrawn.

        By then every allocation that got in before the withdrawal is known, and so is use that raised no event.
        """
        withdrawn = [verdict for verdict in verdicts if verdict.state is State.RESHAPING]
        self._withdrawn = {v.card.address: self._withdrawn.get(v.card.address, now) for v in withdrawn}
        if self.tasks:
            return ()
        last_end = max(self._ended.values(), default=-1)
        self.tasks = tuple(
            Task(address, facts, _target(verdict, plan.changes[facts.uuid]))
            for verdict in withdrawn
            if (facts := verdict.card.facts) and facts.uuid in plan.changes and not verdict.situation.allocations
            if asked.get(address := verdict.card.address, -1) > max(self._withdrawn[address], last_end)
            if not self.given_up(address) and now >= self._retries.get(address, (0, 0))[0]
        )
        self._asked_of_tasks = self._request
        return self.tasks

    def allowed(self, verdicts: Sequence[Verdict], plan: SharingPlan) -> list[Task]:
        """The tasks that nothing has come in the way of."""
        empty = {v.card.address: v for v in verdicts if v.state is State.RESHAPING and not v.situation.allocations}
        ready = [task for task in self.tasks if task.address in empty and task.facts.uuid in plan.changes]
        return [task for task in ready if task.layout == _target(empty[task.address], plan.changes[task.facts.uuid])]

    def end(self, outcomes: Mapping[str, Outcome], now: float) -> None:
        """A card without an outcome was left alone."""
        self._ended |= {task.address: now for task in self.tasks}
        self.tasks = ()
        if self._asked_of_tasks != self._request:
            return
        self._outcomes |= outcomes
        for address, outcome in outcomes.items():
            _, pause = self._retries.pop(address, (0, 0))
            if outcome.again:
                pause = min(pause * 2 or FIRST_RETRY_SECONDS, LAST_RETRY_SECONDS)
                self._retries[address] = (now + pause, pause)

    def progress(self, verdicts: Sequence[Verdict], plan: SharingPlan) -> Progress:
        behind = [v for v in verdicts if v.situation.working or (v.card.facts and v.card.facts.uuid in plan.changes)]
        notes = tuple(f"GPU {v.card.name} {note}" for v in behind if (note := self._note(v)))
        if MIG in plan.problems or any(self.given_up(v.card.address) and not v.situation.working for v in behind):
            return Progress(FAILED, notes)
        if behind or (plan.mig and any(verdict.state is State.STARTING for verdict in verdicts)):
            return Progress(PENDING, notes)
        return Progress(SUCCESS if plan.mig else None)

    def _note(self, verdict: Verdict) -> str:
        situation = verdict.situation
        if problem := self._outcomes.get(verdict.card.address, Outcome()).problem:
            return problem
        if situation.working:
            return ""
        if verdict.state is not State.RESHAPING:
            return f"waits for its MIG layout, because {verdict.obstacle}." if verdict.obstacle else ""
        pods = ", ".join(map(str, situation.jobs))
        return f"gets its MIG layout when its work has ended: {pods}." if pods else ""


def _target(verdict: Verdict, wanted: Layout | None) -> Layout | None:
    return verdict.situation.lost if verdict.remaking else wanted

"""An array is accepted as one record. Its tasks are made from that, and it ends when they all have."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

from ansible_collections.gpufleet.core.plugins.module_utils.cluster.workloads import record
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.workloads.record import Job, Status
from ansible_collections.gpufleet.core.plugins.module_utils.kube.errors import Conflict, NotFound
from ansible_collections.gpufleet.core.plugins.module_utils.kube.objects import listed
from ansible_collections.gpufleet.core.plugins.module_utils.kube.paths import path_of

from .board import Board

# So that a large array holds no other job's start up for long.
_AT_ONCE = 20


def follow(board: Board, array: Job, tasks: Sequence[Job]) -> bool:
    """Whether there is more to do at once."""
    own = [task for task in tasks if array.as_owner in task.stored["metadata"].get("ownerReferences", ())]
    missing = sorted(set(array.options.array) - {task.spec.get("index") for task in own})
    counts = Counter(task.state for task in own)
    counts[record.CANCELLED if array.is_cancelled else record.WAITING] += len(missing)
    written = 0
    if array.is_cancelled:
        for task in [each for each in own if not (each.is_finished or each.is_cancelled)][:_AT_ONCE]:
            with suppress(NotFound):
                board.note(Job(board.api.patch(path_of(task.stored), {"spec": {"cancelled": True}})))
                written += 1
    else:
        for index in missing[:_AT_ONCE]:
            with suppress(Conflict):
                board.api.create(array.task(index))
                written += 1
    board.write(array, lambda now: _summed(now, +counts, own))
    return written == _AT_ONCE


def _summed(array: Job, counts: Counter[str], tasks: Sequence[Job]) -> Status:
    status: Status = {**array.status, "tasks": dict(counts)}
    status["ranSeconds"] = round(sum(task.status.get("ranSeconds", 0) for task in tasks))
    words = ", ".join(f"{number} {state}" for state, number in sorted(counts.items()))
    if failed := sorted((task for task in tasks if task.state == record.FAILED), key=lambda task: task.spec["index"]):
        words += f". Failed: {listed([task.name for task in failed])}"
    if counts.keys() <= set(record.FINISHED):
        state = next(each for each in (record.FAILED, record.CANCELLED, record.SUCCEEDED) if counts[each])
        return record.finished(status, record.CANCELLED if array.is_cancelled else state, f"Its tasks: {words}.")
    state = record.WAITING if counts.keys() == {record.WAITING} else record.RUNNING
    return {**status, "state": state, "message": f"Its tasks: {words}."}

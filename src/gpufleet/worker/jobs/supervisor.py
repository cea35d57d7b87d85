"""Sees one attempt through, in a thread of its own: the folder goes in, and the log, checkpoints and results come out.

It keeps nothing that the job's record and the container do not have, so another worker can take over at any moment.
Whatever it stores counts only once the record names it, and the record takes nothing from an attempt that has ended.
"""

import logging
import math
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from datetime import datetime
from functools import cached_property

from ansible_collections.gpufleet.core.plugins.module_utils.base.durations import span
from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import Denied, FleetError
from ansible_collections.gpufleet.core.plugins.module_utils.base.waiting import wait_until
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.data import archives, tree
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.data.blobs import Blobs, Gone
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.data.tree import Tree
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.workloads import endings, record, saving, scripts
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.workloads import log as job_log
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.workloads.container import (
    Container,
    Look,
    ScriptFailed,
)
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.workloads.endings import Ending
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.workloads.record import Job, Status
from ansible_collections.gpufleet.core.plugins.module_utils.kube.client import Json
from ansible_collections.gpufleet.core.plugins.module_utils.kube.objects import is_terminating
from ansible_collections.gpufleet.core.plugins.module_utils.kube.paths import collection
from ansible_collections.gpufleet.core.plugins.module_utils.kube.streams import Stream

from .board import Board

log = logging.getLogger(__name__)
# Opens an exec in that pool's pod, with or without input.
Execute = Callable[[str, str, Sequence[str], bool], Stream]
# In seconds. Kubelet reports a container up to a second after its start, so at first the container itself is asked.
_EAGER, _EAGER_PAUSE = 5, 0.1
_BETWEEN_LOOKS, _AFTER_UNSETTLED, _AFTER_FAILURE = 30, 2, 1
# A command that has not ended so soon after its signal may never end, and what it has saved until then is taken.
_TO_HEED_SIGNAL = 5
# A pod that stays so long beyond its grace period is on a machine that has gone to sleep, or off.
_BEYOND_GRACE = 15
_TO_BE_TOLD = 2
# A finished command's card is held for so long while its results cannot be stored.
RESULTS_PATIENCE = 3600


class _Superseded(Exception):
    """The attempt is no longer this thread's business."""


class _Over(Exception):
    def __init__(self, ending: Ending, ago: float = 0) -> None:
        self.ending, self.ago = ending, ago


class Supervisor(threading.Thread):
    def __init__(
        self, board: Board, job: Job, blobs: Callable[[], Blobs], execute: Execute, leads: Callable[[], bool]
    ) -> None:
        super().__init__(name=f"job {job.key}", daemon=True)
        self.stirred = threading.Event()
        self._board, self._job, self._open_blobs, self._leads = board, job, blobs, leads
        self.number, self._pod_name = job.attempts[-1]["number"], job.attempts[-1]["pod"]
        self._inside = Container(lambda command, given: execute(job.pool, self._pod_name, command, given), self._check)
        self._pod: Json | None = None
        self._results = self._note = self._last_failure = ""
        self._placed = self._pull_failed = self._command_ended = self._signalled = 0.0
        self._saved = self._tried = self._looked = self._flushed = time.monotonic()
        self._last_look: tuple[Look | None, int] = (None, 0)

    def run(self) -> None:
        with suppress(_Superseded):
            while not self._try():
                time.sleep(_AFTER_FAILURE)

    def _try(self) -> bool:
        try:
            try:
                self._check()
                if "started" not in self._job.attempts[-1]:
                    self._start()
                self._follow()
                self._finish()
            except _Over as over:
                self._end(over.ending, over.ago)
        except FleetError as error:
            if (said := str(error)[:100]) != self._last_failure:
                log.info("job %s: %s", self._job.key, error)
            self._last_failure = said
            return False
        return True

    def _check(self) -> None:
        """Catches up with the job and its pod. Raises if there is no more to do in the container."""
        job = self._board.job(self._job)
        if not (job and self._is_ours(job) and self._leads()):
            raise _Superseded
        self._job, pod = job, self._board.pod(job.pool, self._pod_name)
        self._pod = pod or self._pod
        if not pod or endings.is_over(pod):
            raise _Over(self._interruption())
        node = pod["spec"].get("nodeName")
        if node and node != job.attempts[-1]["node"]:
            self._write(lambda now: now.with_attempt(node=node))
        if node and (silence := self._board.silence(node)) > (0 if job.is_cancelled else job.options.patience):
            raise _Over(endings.of_silence(self._job), silence)
        if is_terminating(pod):
            self._signalled = self._signalled or time.monotonic()
            deadline = datetime.fromisoformat(pod["metadata"]["deletionTimestamp"]).timestamp()
            if time.time() > deadline + _BEYOND_GRACE or "started" not in job.attempts[-1]:
                raise _Over(self._interruption())
            return
        if job.seconds_left(time.time()) == 0 and not self._command_ended:
            self._write(lambda now: now.with_attempt(stopping=endings.TIME_LIMIT))
        if job.is_cancelled or self._job.attempts[-1].get("stopping"):
            self._board.remove_pod(pod, at_once=False)

    def _start(self) -> None:
        while not self._fill():
            self.stirred.wait(_EAGER_PAUSE if self._is_eager else 1)
            self.stirred.clear()
            self._check()
        started = time.time()
        self._write(lambda now: {**now.with_attempt(started=started), "state": record.RUNNING, "message": ""})

    @property
    def _is_eager(self) -> bool:
        return time.monotonic() - self._placed < _EAGER

    def _fill(self) -> bool:
        """Whether the container has its folder now."""
        assert self._pod
        now, running = time.monotonic(), endings.container_state(self._pod, "running") is not None
        if self._pod["spec"].get("nodeName"):
            self._placed = self._placed or now
        if endings.is_pull_failing(self._pod):
            self._pull_failed = self._pull_failed or now
        age = time.time() - self._job.attempts[-1]["created"]
        failing = now - self._pull_failed if self._pull_failed and endings.is_pull_failing(self._pod) else 0
        if stall := endings.of_stall(self._job, self._pod, age, failing):
            raise _Over(stall)
        if not (running or self._is_eager):
            if self._placed:
                self._say("Its node is pulling the image, and starting the container.")
            return False
        try:
            self._inside.answer(
                scripts.FILL, f"./{self._job.options.checkpoint}", given=archives.to_tar(self._blobs, self._given)
            )
        except ScriptFailed as failure:
            if failure.code != scripts.NOT_READY and running:
                raise _Over(Ending(endings.NOT_STARTED, f"Its folder could not be unpacked: {failure}")) from None
            return False
        except FleetError as error:
            if isinstance(error, Denied) and error.code == Gone.CODE:
                raise _Over(Ending(endings.REFUSED, f"Its folder or its checkpoint is lost. {error}")) from None
            if isinstance(error, Denied):
                self._say(f"Its folder cannot be read just now. {error}")
            elif not self._is_eager:
                self._say(f"Its container cannot be reached just now. {error}")
            return False
        return True

    def _follow(self) -> None:
        """Until the command has ended."""
        if self._command_ended:
            return
        start = str(self._log.taken + 1 if self._log.room else 0)
        with closing(self._inside.run(scripts.FOLLOW, start, patience=math.inf)) as output:
            for piece in output:
                self._log.add(piece)
                self._flush_if_due()
                self._save_if_due()
                self._look_if_due()
                if start != "0" and not self._log.room:
                    raise FleetError("Its log is full, and only its end is kept from here on.")
        self._command_ended = time.time()

    def _flush_if_due(self) -> None:
        """The longer a job has run, the less a few seconds of its log are worth a write to the cluster."""
        period = min(max(self._job.ran(time.time()) / 20, 5), 60)
        is_large = self._log.unsaved >= 16 * job_log.PIECE
        if self._log.unsaved and time.monotonic() - self._flushed > (1 if is_large else period):
            self._flushed = time.monotonic()
            # A log that cannot be stored must not hold the job up. It stays in memory, and is tried again.
            with suppress(Denied):
                stored = self._log.save()
                self._write(lambda now: {**now.status, **stored})

    def _save_if_due(self) -> None:
        now, interval = time.monotonic(), self._job.options.checkpoint_interval
        is_last_chance = self._signalled and now - self._signalled > _TO_HEED_SIGNAL
        is_due = now - self._saved >= (min(interval, _TO_HEED_SIGNAL) if is_last_chance else interval)
        if is_due and now - self._tried >= _AFTER_UNSETTLED and self._job.options.may_rerun:
            self._save(now - self._saved > 2 * interval + 2 * saving.LOG_SECONDS)
            self._tried = time.monotonic()

    def _look_if_due(self) -> None:
        """It also finds a stream that a NAT has silently dropped, which brings nothing of what the last look saw."""
        if time.monotonic() - self._looked >= _BETWEEN_LOOKS:
            self._looked, (earlier, taken) = time.monotonic(), self._last_look
            self._last_look = None, 0
            is_behind = earlier and self._log.room and earlier.log_size > taken == self._log.taken
            if earlier and (is_behind or earlier.exit_code is not None):
                raise FleetError("The stream of its log has stalled.")
            self._last_look = self._saver.look()._replace(files={}), self._log.taken

    def _save(self, is_overdue: bool) -> None:
        try:
            self._keep(self._saver.checkpoint())
            self._saved = time.monotonic()
        except saving.Unsettled as why:
            if is_overdue:
                self._say(f"Its checkpoint has not been saved lately: {why}.")
        except FleetError as error:
            self._saved = time.monotonic() - max(self._job.options.checkpoint_interval - _BETWEEN_LOOKS, 0)
            self._say(f"Its checkpoint could not be saved: {error}")

    def _keep(self, checkpoint: Tree) -> None:
        """An empty folder replaces nothing: a job that deletes its checkpoint before the next has none for a moment."""
        if any(entry.kind != tree.FOLDER for entry in checkpoint.values()):
            digest, at = tree.save(self._blobs, checkpoint), time.time()
            if digest != self._job.status.get("checkpoint"):
                self._write(lambda now: {**now.status, "checkpoint": digest, "checkpointed": at})
            self._saver.rely_on(checkpoint)
        self._say("")

    def _finish(self) -> None:
        options = self._job.options
        paths = [*options.results, options.checkpoint] if options.results else []
        look = self._inside.look(paths)
        if look.exit_code is None:
            self._command_ended = 0
            raise FleetError("The stream of its log has ended before its command.")
        self._take_rest_of_log(look)
        ending = endings.exited(look.exit_code) if look.written_at_signal is None else self._interruption()
        if endings.goes_on(self._job, ending):
            try:
                self._keep(self._saver.last_checkpoint(look))
            except (saving.Unsettled, Denied) as why:
                self._note = f"It goes on from an earlier checkpoint: {why}"
        else:
            ending = self._take_results(look, ending)
        self._end(ending, time.time() - self._command_ended)

    def _take_rest_of_log(self, look: Look) -> None:
        while (rest := look.log_size - self._log.taken) > 0 and self._log.room:
            if not (piece := self._inside.read_log(self._log.taken, min(rest, 16 * job_log.PIECE))):
                return
            self._log.add(piece)
        if rest > 0 and not self._log.has_end:
            kept = min(rest, job_log.END)
            self._log.add_end(rest - kept, self._inside.read_log(look.log_size - kept, kept))

    def _take_results(self, look: Look, ending: Ending) -> Ending:
        chosen = self._job.options.results
        files = {path: file for path, file in look.files.items() if not chosen or saving.within(path, chosen)}
        try:
            results = self._saver.results(look._replace(files=files), self._uploaded)
            digest = tree.save(self._blobs, results) if results else ""
        except FleetError as error:
            left = RESULTS_PATIENCE - (time.time() - self._command_ended)
            if left <= 0:
                return Ending(endings.RESULTS_LOST, f"{ending.message} Its results could not be stored: {error}")
            fix = f"They are tried again for {span(math.ceil(left / 60) * 60)}, and `gpufleet job cp` reaches them."
            self._say(f"{ending.message} Its results cannot be stored: {str(error).rstrip('.')}. {fix}")
            self.stirred.wait(min((time.time() - self._command_ended) / 4, _BETWEEN_LOOKS))
            self.stirred.clear()
            raise
        self._results = digest
        return ending

    def _end(self, ending: Ending, ago: float) -> None:
        """The results and the verdict are one write, so no job is finished without them, or has them twice."""
        at = time.time() - ago
        stored: Status = {}
        if "started" in self._job.attempts[-1]:
            with suppress(Denied):
                stored = self._log.save() if self._log.unsaved else {}
        if self._results:
            stored["results"] = self._results
        ending = self._explained(ending)
        self._write(lambda now: {**endings.after(now, ending, at), **stored})
        log.info("job %s: attempt %d: %s", self._job.key, self.number, ending.message)
        if self._command_ended:
            with suppress(FleetError):
                self._inside.unwatched().answer(scripts.RELEASE, patience=10)
        if self._pod:
            self._board.remove_pod(self._pod)

    def _interruption(self) -> Ending:
        return endings.of_pod(self._job, self._pod)

    def _explained(self, ending: Ending) -> Ending:
        """The guardian says in an Event why it has taken a card, a moment after the eviction."""
        path = collection("v1", "Event", self._job.pool)
        about, events = f"involvedObject.name={self._pod_name},reason=GpuTakenBack", list[Json]()

        def is_told() -> bool:
            events[:] = self._board.api.list(path, fieldSelector=about)
            return bool(events)

        if ending.reason == endings.EVICTED and wait_until(is_told, _TO_BE_TOLD):
            ending = endings.taken_back(self._job, events[-1])
        return ending._replace(message=f"{ending.message} {self._note}".strip())

    def _say(self, message: str) -> None:
        self._write(lambda now: {**now.status, "message": message[:1000]})

    def _write(self, change: Callable[[Job], Status]) -> None:
        written = self._board.write(self._job, lambda now: change(now) if self._is_ours(now) else None)
        if not written:
            raise _Superseded
        self._job = written

    def _is_ours(self, job: Job) -> bool:
        return job.current is not None and job.current["number"] == self.number

    @cached_property
    def _blobs(self) -> Blobs:
        return self._open_blobs()

    @cached_property
    def _uploaded(self) -> Tree:
        return tree.load(self._blobs, self._job.spec["upload"]) if self._job.spec.get("upload") else {}

    @cached_property
    def _given(self) -> Tree:
        saved = self._job.status.get("checkpoint")
        return saving.folder_for(
            self._uploaded, tree.load(self._blobs, saved) if saved else None, self._job.options.checkpoint
        )

    @cached_property
    def _saver(self) -> saving.Saver:
        return saving.Saver(self._inside, self._blobs, self._given, self._job.options.checkpoint)

    @cached_property
    def _log(self) -> job_log.Writer:
        return job_log.Writer(self._blobs, self._job)

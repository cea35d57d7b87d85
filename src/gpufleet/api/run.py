"""A playbook that runs in the background."""

import atexit
import json
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, Self, TextIO

from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import FleetError

from .collector import Collector
from .events import Event, Output
from .inputs import PREFIX
from .job import Job
from .results import Result, RunStatus


class Run:
    """What `Fleet.start` returns. Leaving its `with` block, or the program, cancels it if it has not ended."""

    def __init__(
        self, job: Job, timeout: float | None, on_event: Callable[[Event], object] | None, artifacts: Path | None
    ) -> None:
        self._job = job
        self._deadline = None if timeout is None else time.monotonic() + timeout
        self._on_event = on_event
        self._artifacts = _new_folder(artifacts) if artifacts else None
        self._cancelled = False
        self._stopped_as: RunStatus | None = None
        self._failure: BaseException | None = None
        self._outcome: Future[Result] = Future()
        atexit.register(self._close)
        threading.Thread(target=self._work, name="gpufleet-run", daemon=True).start()

    @property
    def done(self) -> bool:
        return self._outcome.done()

    def cancel(self) -> None:
        """Ask for the run's processes to be ended; `wait` returns once they are. Safe in any thread or handler."""
        self._cancelled = True

    def wait(self, timeout: float | None = None) -> Result:
        """The result. After `timeout` seconds it raises TimeoutError, and the run goes on. Ctrl-C cancels the run."""
        try:
            return self._outcome.result(timeout)
        except KeyboardInterrupt:
            self._close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._close()

    def _close(self) -> None:
        self.cancel()
        wait([self._outcome])

    def _work(self) -> None:
        try:
            self._outcome.set_result(self._execute())
        except BaseException as error:
            self._outcome.set_exception(error)
        finally:
            atexit.unregister(self._close)

    def _execute(self) -> Result:
        collector = Collector(self._job.playbook.removeprefix(PREFIX), self._job.check)
        with ExitStack() as stack:
            private = stack.enter_context(tempfile.TemporaryDirectory(prefix="gpufleet-", ignore_cleanup_errors=True))
            log = stack.enter_context(_create(self._artifacts / "output.log")) if self._artifacts else None
            ended = self._job.execute(Path(private), lambda raw: self._deliver(collector, raw, log), self._must_stop)
        if self._failure:
            raise self._failure
        result = replace(collector.result(ended, self._stopped_as), artifacts=self._artifacts)
        if self._artifacts:
            with _create(self._artifacts / "result.json") as file:
                json.dump(result.to_dict(), file, indent=2)
        return result

    def _deliver(self, collector: Collector, raw: dict[str, Any], log: TextIO | None) -> None:
        if self._failure:
            return
        # An exception that reached the runner would leave Ansible running with nobody watching.
        try:
            for event in collector.add(raw):
                if log and isinstance(event, Output):
                    print(event.text, file=log, flush=True)
                if self._on_event:
                    self._on_event(event)
        except BaseException as error:
            self._failure = error
            self.cancel()

    def _must_stop(self) -> bool:
        if self._stopped_as is None:
            if self._cancelled:
                self._stopped_as = RunStatus.CANCELLED
            elif self._deadline is not None and time.monotonic() >= self._deadline:
                self._stopped_as = RunStatus.TIMED_OUT
        return self._stopped_as is not None


def _new_folder(parent: Path) -> Path:
    try:
        parent.mkdir(parents=True, exist_ok=True)
        return Path(tempfile.mkdtemp(prefix=time.strftime("%Y%m%dT%H%M%SZ-", time.gmtime()), dir=parent))
    except OSError as error:
        raise FleetError(f"Artifacts cannot be kept in {parent}: {error.strerror}. Name another folder.") from None


def _create(path: Path) -> TextIO:
    path.touch(0o600, exist_ok=False)
    return path.open("w", encoding="utf-8", errors="replace")

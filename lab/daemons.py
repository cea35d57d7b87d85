"""Processes that outlive the command that started them: the mirror, and one supervisor for each host."""

import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from lab import paths
from lab.system import LabError, wait_until, write


def identity(pid: int) -> str | None:
    """Text that tells a live process from any other that ever had its pid. None once it has ended."""
    try:
        state, *fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except (FileNotFoundError, ProcessLookupError):
        return None
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return None if state in "ZX" else f"{pid} {fields[18]} {boot}"


def send(pid: int, number: signal.Signals) -> None:
    with suppress(ProcessLookupError):
        os.kill(pid, number)


@dataclass(frozen=True)
class Daemon:
    folder: Path
    module: str

    @property
    def log(self) -> Path:
        return self.folder / f"{self.module}.log"

    @property
    def _pid_file(self) -> Path:
        return self.folder / f"{self.module}.pid"

    @property
    def pid(self) -> int | None:
        try:
            recorded = self._pid_file.read_text()
        except FileNotFoundError:
            return None
        pid = int(recorded.split()[0])
        return pid if identity(pid) == recorded else None

    def start(self, *args: str | Path, launcher: Sequence[str] = ()) -> None:
        """Run lab.<module> unless it runs already, and wait until it calls announce()."""
        if self.pid:
            return
        with self.log.open("a") as log:
            subprocess.run(
                ["setsid", "--fork", *launcher, sys.executable, "-m", f"lab.{self.module}", *args],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd="/",
                env={**os.environ, "PYTHONPATH": str(paths.CHECKOUT)},
                check=True,
            )
        try:
            wait_until(lambda: self.pid is not None, 30, f"the {self.module} to start")
        except LabError as error:
            raise LabError(f"{error}\n{self.log_tail()}") from None

    def announce(self) -> None:
        write(self._pid_file, identity(os.getpid()) or "")

    def stop(self) -> None:
        if pid := self.pid:
            send(pid, signal.SIGTERM)
            wait_until(lambda: self.pid is None, 90, f"process {pid} to end (see {self.log})")

    def log_tail(self) -> str:
        return f"The end of {self.log}:\n{self.log.read_text(errors='replace')[-2000:]}"

"""Runs the slow tier a piece at a time, and notes each piece that passes, so that a later run goes on with the rest.

A piece is a file, or a package whose files share their hosts. Each has a pytest of its own, and all share one lab.
"""

import argparse
import hashlib
import math
import os
import re
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Hashable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from lab import paths
from lab.control import Lab
from lab.system import write

FOLDERS = ("tests/cluster", "tests/integration", "tests/lab", "tests/slow")
PYTEST = (sys.executable, "-m", "pytest", "-m", "slow")
UNREAD = ("docs/develop/", "tests/soak/")
# Each of these starts a lab of its own, and one compares the whole machine before and after.
ALONE = ("tests/lab/test_lab_itself.py", "tests/slow/test_tutorial.py")
# The pieces of a row use the same hosts. Every other piece has names of its own.
IN_TURN = (
    ("tests/slow/test_killed_runs.py", "tests/slow/test_role_scenarios.py"),
    ("tests/lab/test_driver.py", "tests/slow/test_driver_parts.py"),
    ("tests/lab/lending", "tests/slow/test_gpu_backend.py"),
)


def tree(root: Path) -> str:
    """A digest of all that git does not ignore, committed or not. Of a page only the examples count: tests run some."""
    listed = subprocess.check_output(["git", "ls-files", "-zco", "--exclude-standard"], cwd=root, text=True)
    digest = hashlib.sha256(str(bool(os.environ.get("GPUFLEET_UPSTREAM"))).encode())
    for name in sorted(set(listed.split("\0"))):
        if (path := root / name).is_file() and not name.startswith(UNREAD):
            content = path.read_bytes()
            counted = re.findall(rb"```.*?```", content, re.DOTALL) if path.suffix == ".md" else [content]
            digest.update(repr((name, os.access(path, os.X_OK), counted)).encode())
    return digest.hexdigest()[:12]


def pieces_of(root: Path, tests: Iterable[str]) -> list[str]:
    files = (Path(test.partition("::")[0]) for test in tests if "::" in test)
    return sorted({str(file.parent if (root / file.parent / "__init__.py").exists() else file) for file in files})


def turns(pieces: Sequence[str]) -> list[list[str]]:
    """In rows that can run side by side."""
    rows: dict[Hashable, list[str]] = {}
    for piece in pieces:
        rows.setdefault(next((row for row in IN_TURN if piece in row), piece), []).append(piece)
    return list(rows.values())


@contextmanager
def temporary_lab() -> Iterator[Lab]:
    lab = Lab(Path(tempfile.mkdtemp(prefix="gpufleet-test.", dir="/var/tmp")))
    try:
        yield lab
    finally:
        if any(lab.directory.glob("*")):
            lab.down()
        with suppress(FileNotFoundError):
            lab.directory.rmdir()


class Tier:
    def __init__(self, root: Path, notes: Path) -> None:
        self.root, self.tree = root, tree(root)
        self.notes = notes / self.tree
        self.failed: list[str] = []
        self._running: set[subprocess.Popen[bytes]] = set()
        self._stopped = threading.Event()
        self.pieces = self._collect()

    def run(self, pieces: Sequence[str], minutes: float = math.inf, at_once: int = 1) -> None:
        deadline, left = time.monotonic() + minutes * 60, [piece for piece in pieces if not self.outcome(piece)]
        alone = [piece for piece in left if piece in ALONE]
        for rows in (turns([piece for piece in left if piece not in alone]), [alone]):
            with temporary_lab() as lab, ThreadPoolExecutor(at_once) as pool:
                try:
                    list(pool.map(partial(self._run_in_turn, lab, deadline), rows))
                except KeyboardInterrupt:
                    self._stopped.set()
                    for process in list(self._running):
                        process.send_signal(signal.SIGINT)

    def outcome(self, piece: str) -> str:
        """pytest's last line, if it has passed."""
        note = self._file(piece, "passed")
        return note.read_text() if note.exists() else ""

    def forget(self, pieces: Iterable[str]) -> None:
        for piece in pieces:
            self._file(piece, "passed").unlink(missing_ok=True)

    def report(self) -> int:
        """Returns the exit code: 0 only if the whole tier has passed, and 3 if some of it is still to run."""
        print()
        for piece in self.pieces:
            log = self._file(piece, "log")
            told = f"has not passed: {log}" if log.exists() else "to run"
            print(f"{piece:46} {self.outcome(piece) or told}")
        if tree(self.root) != self.tree:
            print("\nThe code has changed meanwhile, so none of this holds for it.")
            return 1
        left = [piece for piece in self.pieces if not self.outcome(piece)]
        passed = f"{len(self.pieces) - len(left)} of" if left else "All"
        print(f"\n{passed} {len(self.pieces)} pieces of the slow tier have passed on the tree {self.tree}.")
        if left:
            print(f"{len(self.failed)} failed in this run. `scripts/test --slow` goes on with the {len(left)} left.")
        return 1 if self.failed else 3 if left else 0

    def _collect(self) -> list[str]:
        if not (kept := self.notes / "pieces").exists():
            folders = [each for each in FOLDERS if (self.root / each).exists()]
            argv = [*PYTEST, "--collect-only", "--quiet", *folders]
            done = subprocess.run(argv, cwd=self.root, input="", capture_output=True, text=True)
            if done.returncode:
                sys.exit(done.stdout + done.stderr)
            write(kept, "\n".join(pieces_of(self.root, done.stdout.splitlines())))
        return kept.read_text().splitlines()

    def _run_in_turn(self, lab: Lab, deadline: float, row: Iterable[str]) -> None:
        for piece in row:
            self._run(piece, lab, deadline)

    def _run(self, piece: str, lab: Lab, deadline: float) -> None:
        if self._stopped.is_set() or time.monotonic() > deadline or tree(self.root) != self.tree:
            return
        log = self._file(piece, "log")
        print(f"==> {piece} ({log})", flush=True)
        env = {**os.environ, "GPUFLEET_LAB_DIR": str(lab.directory)}
        argv = [*PYTEST, "--verbose", "--durations=5", piece]
        with log.open("wb") as file:
            process = subprocess.Popen(
                argv, cwd=self.root, env=env, stdin=subprocess.DEVNULL, stdout=file, stderr=file, start_new_session=True
            )
        self._running.add(process)
        process.wait()
        self._running.remove(process)
        output = log.read_text(errors="replace")
        last = output.strip().rpartition("\n")[2].strip("= ")
        if not process.returncode and tree(self.root) == self.tree:
            write(self._file(piece, "passed"), last or "passed")
        elif process.returncode and not self._stopped.is_set():
            self.failed.append(piece)
            print(output)
        print(f"<== {piece}: {last}", flush=True)

    def _file(self, piece: str, suffix: str) -> Path:
        return self.notes / f"{piece.replace('/', '.')}.{suffix}"


def main() -> int:
    parser = argparse.ArgumentParser("scripts/test --slow", description=__doc__)
    parser.add_argument("only", nargs="*", metavar="PATH", help="only the pieces that begin with this")
    parser.add_argument("--minutes", type=float, default=math.inf, help="start no piece after so many; 0 only reports")
    parser.add_argument("--at-once", type=int, choices=(1, 2, 3, 4), default=1, help="run so many pieces side by side")
    parser.add_argument("--anew", action="store_true", help="also run what has passed")
    given = parser.parse_args()
    tier = Tier(paths.CHECKOUT, paths.cache_dir() / "slow-tier")
    chosen = []
    for start in given.only or [""]:
        found = [piece for piece in tier.pieces if piece.startswith(start.rstrip("/"))]
        chosen += found or parser.error(f"No piece begins with {start}. `--minutes 0` lists them.")
    if given.anew:
        tier.forget(chosen)
    # A shell's background job ignores SIGINT, and so would each pytest.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    tier.run(list(dict.fromkeys(chosen)), given.minutes, given.at_once)
    return tier.report()


if __name__ == "__main__":
    sys.exit(main())

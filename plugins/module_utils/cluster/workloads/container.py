"""Running the scripts in a job's container. Whatever comes back may be its node's owner's invention."""

from __future__ import annotations

import os
import re
import stat
import threading
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import closing, suppress
from typing import NamedTuple

from ...base.errors import FleetError
from ...base.values import printable
from ...kube import streams
from ...kube.streams import Stream, StreamBroken
from . import scripts

# Opens an exec of that command, with or without input.
Execute = Callable[[Sequence[str], bool], Stream]
_LONGEST_ANSWER = 32 * 2**20
# Copying a large checkpoint aside says nothing for long.
_LONGEST_SILENCE, _BREATH = 900, 0.5
# Kubernetes reports success for an exec that breaks off because its node's k3s restarts. So a script says so itself.
_DONE = "gpufleet-script-done"
_SAYS_DONE = f"trap '[ $? != 0 ] || echo {_DONE} >&2' EXIT\n"
_LISTED = re.compile(rb"([0-9a-f]{1,8}) ([0-9]+:[0-9]+) ([0-9]{1,19}) (-?[0-9]{1,19}) (\S+ \S+) \S+ \./(.+)", re.DOTALL)


class ScriptFailed(FleetError):
    def __init__(self, code: int, said: bytes) -> None:
        self.code = code
        super().__init__(printable(" ".join(said.decode(errors="replace").split()))[:400] or f"exit code {code}")


class File(NamedTuple):
    """`moment` is its time of change in full, where the image's `stat` knows more than seconds."""

    mode: int
    inode: str
    size: int
    mtime: int
    moment: bytes

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.mode)


class Look(NamedTuple):
    """`written` holds the inodes that are open for writing, but not for appending. `time` is by the node's clock."""

    time: int
    exit_code: int | None
    written_at_signal: set[str] | None
    log_size: int
    written: set[str]
    appended: set[str]
    files: dict[str, File]


class Container:
    """`breathe` is called twice a second while a script runs. It may raise, to give the script up."""

    def __init__(self, execute: Execute, breathe: Callable[[], object] = lambda: None) -> None:
        self._execute, self._breathe = execute, breathe

    def unwatched(self) -> Container:
        return Container(self._execute)

    def run(
        self, script: str, *arguments: str, given: Iterable[bytes] | None = None, patience: float = _LONGEST_SILENCE
    ) -> Generator[bytes]:
        """The output, with an empty piece whenever there was none for a moment."""
        command = ["/bin/sh", "-c", _SAYS_DONE + script, "gpufleet", *arguments]
        with closing(self._execute(command, given is not None)) as stream:
            feeder, errors, last, silence = _Feeder(stream, given), b"", b"", 0.0
            while silence < patience:
                self._breathe()
                try:
                    message = stream.receive(_BREATH)
                except TimeoutError:
                    silence = 0 if feeder.has_moved() else silence + _BREATH
                    yield b""
                    continue
                if feeder.failure:
                    raise feeder.failure
                if message is None:
                    break
                (channel, data), silence = message, 0
                if channel == streams.OUTPUT:
                    yield data
                elif channel == streams.ERRORS:
                    errors, last = (errors + data)[:1000], (last + data)[-1000:]
                elif channel == streams.STATUS and data:
                    if code := streams.exit_code(data):
                        raise ScriptFailed(code, errors)
                    if _DONE.encode() in last:
                        return
                    break
        raise StreamBroken("The connection to the pod broke off.")

    def answer(
        self, script: str, *arguments: str, given: Iterable[bytes] | None = None, patience: float = _LONGEST_SILENCE
    ) -> bytes:
        found = bytearray()
        for piece in self.run(script, *arguments, given=given, patience=patience):
            found += piece
            if len(found) > _LONGEST_ANSWER:
                raise FleetError("The job's folder holds too many files to list")
        return bytes(found)

    def look(self, paths: Sequence[str]) -> Look:
        return looks(self.answer(scripts.LOOK, *relative(paths)))[0]

    def read_log(self, offset: int, most: int) -> bytes:
        return self.answer(scripts.READ_LOG, str(offset + 1), str(most), patience=10)[:most]


class _Feeder:
    """Sends a script's input from a thread of its own, since a script that fails stops reading it."""

    def __init__(self, stream: Stream, given: Iterable[bytes] | None) -> None:
        self.failure: Exception | None = None
        self._moved = False
        if given is not None:
            threading.Thread(target=self._feed, args=(stream, given), daemon=True).start()

    def has_moved(self) -> bool:
        moved, self._moved = self._moved, False
        return moved

    def _feed(self, stream: Stream, given: Iterable[bytes]) -> None:
        try:
            with suppress(StreamBroken):
                for piece in given:
                    stream.send(streams.INPUT, piece)
                    self._moved = True
                stream.end_input()
        except Exception as error:
            self.failure = error
            stream.close()


def relative(paths: Sequence[str]) -> list[str]:
    """So that no name is taken for an option. None stands for the whole folder."""
    return [f"./{path}" for path in paths] or ["."]


def looks(answer: bytes) -> list[Look]:
    *parts, rest = answer.split(b"\0")
    try:
        if parts and not rest:
            return [_look(*parts[at : at + 6]) for at in range(0, len(parts), 6)]
    except (TypeError, ValueError):
        pass
    raise FleetError("The container's tools do not answer as those of coreutils or BusyBox do")


def _look(time: bytes, code: bytes, signalled: bytes, log_size: bytes, opened: bytes, listing: bytes) -> Look:
    files = {}
    # No path holds two slashes in a row, and a name may hold anything else.
    for line in filter(None, map(_LISTED.fullmatch, listing.split(b"//\n"))):
        mode = int(line[1], 16)
        if stat.S_ISREG(mode) or stat.S_ISLNK(mode) or stat.S_ISDIR(mode):
            files[os.fsdecode(line[6])] = File(mode, line[2].decode(), int(line[3]), int(line[4]), line[5])
    at_signal = _open_files(signalled)[0] if signalled else None
    return Look(
        int(time), int(code) & 255 if code.strip() else None, at_signal, int(log_size), *_open_files(opened), files
    )


def _open_files(listing: bytes) -> tuple[set[str], set[str]]:
    """The inodes that are being written, and those that are only appended to."""
    text = listing.decode(errors="replace")
    inodes = {(pid, fd): inode for inode, pid, fd in re.findall(r"(?m)^(\S+) /proc/(\d+)/fd/(\d+)$", text)}
    written: set[str] = set()
    appended: set[str] = set()
    for pid, fd, octal in re.findall(r"(?m)^/proc/(\d+)/fdinfo/(\d+):flags:\s*([0-7]+)$", text):
        if int(octal, 8) & (os.O_WRONLY | os.O_RDWR) and (pid, fd) in inodes:
            (appended if int(octal, 8) & os.O_APPEND else written).add(inodes[pid, fd])
    return written, appended

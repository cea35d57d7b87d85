"""What a systemd service owes its manager: journal priorities, readiness, the watchdog and signals."""

import logging
import os
import signal
import socket
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress

PRIORITIES = {logging.CRITICAL: 2, logging.ERROR: 3, logging.WARNING: 4, logging.INFO: 6}
WATCHDOG_SECONDS = 10


class _JournalFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return f"<{PRIORITIES.get(record.levelno, 7)}>{super().format(record)}"


def log_to_stderr(logger: logging.Logger) -> None:
    handler = logging.StreamHandler()
    if "JOURNAL_STREAM" in os.environ:
        handler.setFormatter(_JournalFormatter())
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)


def die_with_any_thread(logger: logging.Logger) -> None:
    """A service that has lost a thread would offer cards on stale knowledge. systemd starts a whole one."""

    def die(failure: threading.ExceptHookArgs) -> None:
        logger.critical("a thread failed", exc_info=failure.exc_value)
        os._exit(1)

    threading.excepthook = die


def on_signals(actions: Mapping[signal.Signals, Callable[[], None]]) -> None:
    """Run each action in a thread. A handler proper could interrupt the holder of a lock that the action needs."""
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    signal.set_wakeup_fd(writer)
    for number in actions:
        signal.signal(number, lambda *_: None)

    def dispatch() -> None:
        while True:
            actions[signal.Signals(os.read(reader, 1)[0])]()

    threading.Thread(target=dispatch, name="signals", daemon=True).start()


class Notifier:
    """Does nothing outside systemd."""

    def __init__(self) -> None:
        address = os.environ.pop("NOTIFY_SOCKET", "")
        self._address = "\0" + address[1:] if address.startswith("@") else address
        self._next = 0.0

    def alive(self) -> None:
        """Says both that the service is ready and that it still runs."""
        if not self._address or time.monotonic() < self._next:
            return
        self._next = time.monotonic() + WATCHDOG_SECONDS
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager, suppress(OSError):
            manager.sendto(b"READY=1\nWATCHDOG=1", self._address)

"""Joins this command's input and output to a program in a job."""

import json
import os
import signal
import sys
import termios
import threading
import tty as ttys
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext, suppress

from ansible_collections.gpufleet.core.plugins.module_utils.kube import streams
from ansible_collections.gpufleet.core.plugins.module_utils.kube.streams import Stream, StreamBroken


def connect(stream: Stream, tty: bool) -> int:
    """The program's exit code."""
    outputs = {streams.OUTPUT: sys.stdout.buffer, streams.ERRORS: sys.stderr.buffer}
    with closing(stream), _as_terminal(stream) if tty else nullcontext():
        threading.Thread(target=_send_input, args=(stream,), daemon=True).start()
        while message := stream.receive():
            channel, data = message
            if channel == streams.STATUS and data:
                return streams.exit_code(data)
            if channel in outputs:
                outputs[channel].write(data)
                outputs[channel].flush()
    raise StreamBroken("The connection to the job broke off.")


def _send_input(stream: Stream) -> None:
    with suppress(StreamBroken):
        with suppress(OSError):
            while typed := os.read(0, streams.LARGEST_MESSAGE):
                stream.send(streams.INPUT, typed)
        stream.end_input()


@contextmanager
def _as_terminal(stream: Stream) -> Iterator[None]:
    def send_size() -> None:
        width, height = os.get_terminal_size()
        with suppress(StreamBroken):
            stream.send(streams.SIZE, json.dumps({"Width": width, "Height": height}).encode())

    send_size()
    handler = signal.signal(signal.SIGWINCH, lambda *_: threading.Thread(target=send_size, daemon=True).start())
    try:
        with raw():
            yield
    finally:
        signal.signal(signal.SIGWINCH, handler)


@contextmanager
def raw() -> Iterator[None]:
    """Each key goes on as it is typed."""
    modes = termios.tcgetattr(0)
    try:
        ttys.setraw(0, termios.TCSANOW)
        yield
    finally:
        termios.tcsetattr(0, termios.TCSADRAIN, modes)

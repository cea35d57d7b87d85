import io
import signal
import sys
from types import SimpleNamespace

import pytest

from gpufleet import cli


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture
def gpufleet(monkeypatch, capsys):
    """Run the command in this process. With `typed`, it has a terminal."""
    monkeypatch.setattr(signal, "signal", lambda *_: None)

    def run(*arguments, typed=None):
        monkeypatch.setattr(sys, "argv", ["gpufleet", *map(str, arguments)])
        monkeypatch.setattr(sys, "stdin", io.StringIO("yes\n") if typed is None else Terminal(typed))
        with pytest.raises(SystemExit) as ended:
            cli.main()
        out, err = capsys.readouterr()
        return SimpleNamespace(code=ended.value.code, out=out, err=err)

    return run

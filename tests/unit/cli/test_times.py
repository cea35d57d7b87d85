import pytest
from typer.testing import CliRunner

from gpufleet.cli import app
from gpufleet.cli.node import uninstall


@pytest.mark.parametrize(("given", "seconds"), [("", 60), ("0", 0), ("90", 90), ("10M", 600), ("1h30m", 5400)])
def test_a_timeout_takes_seconds_or_units(monkeypatch, given, seconds):
    seen = []
    monkeypatch.setattr(uninstall, "run", lambda options, **_: seen.append(options.timeout))
    CliRunner().invoke(app, ["node", "uninstall", *(["--timeout", given] if given else [])])
    assert seen == [seconds]


@pytest.mark.parametrize("given", ["soon", "-5", "\N{SUPERSCRIPT TWO}"])
def test_another_timeout_is_wrong_usage(given):
    done = CliRunner().invoke(app, ["node", "uninstall", f"--timeout={given}"])
    assert (done.exit_code, "30s, 5m" in done.stderr) == (2, True)

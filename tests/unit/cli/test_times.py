import pytest

from gpufleet.cli.node import uninstall


@pytest.mark.parametrize(("given", "seconds"), [("", 60), ("0", 0), ("90", 90), ("10M", 600), ("1h30m", 5400)])
def test_a_timeout_takes_seconds_or_units(gpufleet, monkeypatch, given, seconds):
    seen = []

    def options(timeout, **_):
        seen.append(timeout)
        raise SystemExit

    monkeypatch.setattr(uninstall, "UninstallOptions", options)
    gpufleet("node", "uninstall", *(["--timeout", given] if given else []))
    assert seen == [seconds]


@pytest.mark.parametrize("given", ["soon", "-5", "\N{SUPERSCRIPT TWO}"])
def test_another_timeout_is_wrong_usage(gpufleet, given):
    done = gpufleet("node", "uninstall", f"--timeout={given}")
    assert (done.code, "30s, 5m" in done.err) == (2, True)

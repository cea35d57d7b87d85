"""scripts/bench itself."""

from unittest.mock import MagicMock

from benchmarks import __main__ as bench


def test_only_a_benchmark_with_hosts_touches_the_lab(monkeypatch):
    lab = MagicMock()
    monkeypatch.setattr(bench, "Lab", lambda: lab)
    with bench.lab_with(()):
        pass
    assert lab.method_calls == []
    with bench.lab_with(("hub",)):
        lab.borrowed.assert_called_once_with(("hub",))

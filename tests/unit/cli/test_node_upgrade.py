"""What becomes of the owner's pause in `gpufleet node upgrade`. The machine's steps and the hub are scripted."""

from contextlib import nullcontext, suppress
from types import SimpleNamespace

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.maintenance import Declined

from gpufleet.cli.node import upgrade as command


class Bench:
    """It stands for the machine's `Upgrade`. `endings` has what a step raises or returns."""

    def __init__(self, host):
        self.host, self.started, self.warnings = host, {}, []
        self.holds, self.taken, self.endings = [], [], {}

    def take(self, step):
        self.taken.append(step)
        if isinstance(ending := self.endings.get(step, ""), BaseException):
            raise ending
        return ending

    def forward(self, *_):
        return self.take("forward")

    def back(self, *_, **__):
        return self.take("back")

    def keep(self):
        self.take("keep")


@pytest.fixture
def bench(host, monkeypatch):
    made = Bench(host)

    def learn(machine, _):
        found = {"reboot": "", "notes": [], "unfinished": bool(made.started), "obstacle": ""}
        vars(machine).update(name="home", survey=found, drain=True, changes={"k3s": {"from": "1", "to": "2"}})
        vars(machine).update(dict.fromkeys(("session", "api", "notice", "target", "settings")), code={}, cluster={})

    hub = SimpleNamespace(
        read=lambda *_: {"holds": made.holds, "status": "Ready"},
        pause=lambda _, name, reason: made.holds.append({"holder": "owner", "reason": reason}),
        evict=lambda *_: made.take("evict"),
        resume=lambda *_: made.holds.clear(),
    )
    monkeypatch.setattr(command._Machine, "__init__", learn)
    monkeypatch.setattr(command, "nodes", hub)
    monkeypatch.setattr(command, "Host", lambda: host)
    monkeypatch.setattr(command, "host_lock", nullcontext)
    monkeypatch.setattr(command, "Upgrade", lambda *_: made)
    monkeypatch.setattr(command.os, "umask", lambda _: None)
    monkeypatch.setattr(command.restore, "plan_part", lambda _, request: made.take(request["part"]))
    monkeypatch.setattr(command.local_plan, "need_root", lambda: None)
    monkeypatch.setattr(command.gate, "await_cards", lambda *_: made.take("gate"))
    return made


def test_a_good_upgrade_is_kept_and_resumed(bench, capsys):
    command.upgrade(yes=True)
    assert (" ".join(bench.taken), bench.holds) == ("evict forward gate keep k3s gpu_guardian gate", [])
    assert "home: upgraded" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("started", "endings", "taken", "paused", "message"),
    [
        ({}, {"evict": FleetError("a budget")}, "evict", False, "a budget\nNothing was upgraded"),
        ({"cards": []}, {"evict": FleetError("a budget")}, "evict", True, "a budget\nNothing was upgraded"),
        ({}, {"forward": Declined("No.")}, "evict forward gate", False, "No. Nothing was upgraded"),
        ({}, {"forward": "a desktop"}, "evict forward", True, "A reboot is needed: a desktop"),
        ({}, {"forward": KeyboardInterrupt()}, "evict forward", True, "Interrupted. The machine stays paused"),
        ({}, {"forward": KeyError("a bug")}, "evict forward back gate", False, "back at its earlier versions"),
        ({}, {"gate": FleetError("no card")}, "evict forward gate back gate", True, "Going back failed too: no card"),
        ({}, {"forward": OSError(), "back": "a desktop"}, "evict forward back", True, "A reboot is needed"),
        ({"going_back": "no card"}, {}, "evict back gate", False, "back at its earlier versions"),
    ],
)
def test_the_machine_stays_paused_only_while_it_is_half_done(bench, started, endings, taken, paused, message):
    bench.started, bench.endings = started, endings
    with pytest.raises(FleetError, match=message):
        command.upgrade(yes=True)
    assert (" ".join(bench.taken), bool(bench.holds)) == (taken, paused)


@pytest.mark.parametrize("endings", [{}, {"evict": FleetError()}, {"forward": FleetError()}])
def test_the_owners_own_pause_outlasts_it(bench, endings):
    bench.endings, bench.holds = endings, [{"holder": "owner", "reason": "my deadline"}]
    with suppress(FleetError):
        command.upgrade(yes=True)
    assert bench.holds == [{"holder": "owner", "reason": "my deadline"}]

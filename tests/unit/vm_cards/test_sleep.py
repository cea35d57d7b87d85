from gpufleet.guardian.owner import logind
from gpufleet.vm_cards.sleep import Sleep


def test_only_the_vms_that_were_there_at_a_sleep_end_also_if_nobody_announced_it(tmp_path, monkeypatch):
    sleep = Sleep(tmp_path / "bus", lambda: None)
    assert sleep.follow({"old"}, True) == set()
    sleep.logind.sleeping = True
    assert sleep.follow({"old"}, True) == {"old"}
    sleep.logind.sleeping = False
    assert sleep.follow({"old", "new"}, True) == {"old"}
    later = logind.time_asleep() + 60
    monkeypatch.setattr(logind, "time_asleep", lambda: later)
    assert [sleep.follow(vms, True) for vms in ({"new"}, {"next"})] == [{"new"}, set()]

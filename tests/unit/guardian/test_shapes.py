"""MIG instances that no layout names, over a reboot or a new driver."""

import json
import os

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.sharing.settings import Settings
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.guardian import mig_shapes
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.guardian.settings import STATE_DIR, STATUS
from ansible_collections.gpufleet.core.plugins.module_utils.host.engine import sealed
from ansible_collections.gpufleet.core.plugins.module_utils.host.lifecycle.upgrade import cards

from gpufleet.guardian.mig.history import LayoutHistory
from gpufleet.guardian.owner.watcher import Terms
from tests.unit.guardian.model import ADDRESS, AMPERE, HALVES, HOPPER, ODD, A, B, C, Model

BY_HAND = {A: ODD, B: HALVES, C: None}
each_generation = pytest.mark.parametrize("generation", [AMPERE, HOPPER])


@each_generation
def test_instances_made_by_hand_are_made_again_in_their_places(generation):
    model = Model(BY_HAND, generation)
    model.restart()
    assert model.touched == []
    model.reload_driver()
    assert (model.layouts, model.touched, model.view.progress.state) == (BY_HAND, [A, B], None)
    assert model.decider.planner.reshaped == set()


@each_generation
def test_a_card_that_the_layout_passes_over_keeps_its_instances_and_the_others_their_former_shape(generation):
    model = Model(BY_HAND, generation)
    first = {"first": [{"devices": [0], "mig-enabled": True, "mig-devices": {"3g.20gb": 2}}]}
    model.ask(sharing=Settings(mig_configs=first), mig_label="first")
    model.reload_driver()
    assert model.layouts == BY_HAND | {A: HALVES}
    model.ask(mig_label=None)
    assert model.layouts == BY_HAND


@each_generation
@pytest.mark.parametrize("label", ["all-balanced", "all-disabled", "all-enabled"])
def test_a_layout_that_arrives_with_a_reboot_does_not_take_the_blank_card_for_its_former_shape(generation, label):
    model = Model(BY_HAND, generation)
    model.desired = type(model.desired)(mig_label=label)
    model.reload_driver()
    model.ask(mig_label=None)
    assert model.layouts == BY_HAND


@each_generation
def test_a_kept_card_gets_its_instances_back_and_no_new_layout_and_is_never_offered(generation):
    model = Model(BY_HAND, generation)
    model.keep(A)
    model.ask(mig_label="all-balanced")
    model.reload_driver()
    assert (model.layouts[A], model.view.verdicts[0].state) == (ODD, "kept")
    assert not [device for _, device in model.vacancies() if A in device]


def test_mig_is_not_turned_on_again_for_an_admin_on_a_card_that_its_owner_has_taken():
    model = Model(generation=HOPPER)
    model.ask(mig_label="all-3g.20gb")
    model.terms = Terms(reclaims={A: None})
    model.reload_driver()
    assert model.layouts == {A: None, B: HALVES, C: HALVES}


def test_a_card_in_use_waits_and_says_so():
    model = Model(BY_HAND, HOPPER)
    model.used = {A}
    model.reload_driver()
    assert model.layouts[A] is None and "its owner is using it" in model.view.progress.notes[0]
    model.used = set()
    model.restart()
    assert model.layouts == BY_HAND


@each_generation
@pytest.mark.parametrize("desired", [None, (), ODD[:1], HALVES])
def test_what_the_owner_changes_by_hand_stays_changed(generation, desired):
    model = Model(BY_HAND, generation)
    model.layouts[A] = desired
    model.run()
    assert A not in model.touched
    model.reload_driver()
    assert model.layouts[A] == desired


@pytest.mark.parametrize(("generation", "reboot"), [(AMPERE, 0), (AMPERE, 1), (HOPPER, 0)])
def test_mig_that_was_turned_off_while_the_guardian_was_stopped_stays_off(generation, reboot):
    model = Model(BY_HAND, generation)
    model.layouts[A], model.loads = None, reboot
    model.restart()
    assert model.touched == []


def test_instances_that_cannot_be_made_are_reported_and_not_forgotten():
    model = Model(BY_HAND)
    model.broken = {A}
    model.reload_driver()
    assert (model.view.progress.state, model.view.local[0]["lost"]) == ("failed", "the MIG layout 2g.10gb, 1g.5gb")
    model.broken = set()
    model.restart()
    assert model.layouts == BY_HAND


def report(host, model):
    problems = [problem["message"] for problem in model.view.sharing["problems"]]
    host.put(STATUS, json.dumps({"version": 1, "pid": os.getpid(), "cards": model.view.local, "problems": problems}))


def test_an_upgrade_announces_the_instances_and_records_those_that_the_guardian_has_not(host):
    model = Model(BY_HAND)
    report(host, model)
    assert "(1 x 1g.5gb, 1 x 2g.10gb, 2 x 3g.20gb) end with the old driver" in mig_shapes.warning(host)
    host.path(STATE_DIR).mkdir(parents=True)
    mig_shapes.note(host)
    model.decider.shapes = LayoutHistory(sealed.read(host.path(mig_shapes.SHAPES), 1, mig_shapes.cards_in))
    model.reload_driver()
    assert model.layouts == BY_HAND
    report(host, Model())
    assert mig_shapes.warning(host) == ""


@each_generation
def test_an_upgrade_says_what_it_waits_for_and_stops_waiting_when_the_guardian_gives_up(host, monkeypatch, generation):
    model, told = Model(BY_HAND, generation), []
    model.broken, model.run = {A}, lambda run=model.run: run(1)

    def wait_until(condition, *_, **__):
        for _ in range(8):
            report(host, model)
            if condition():
                return True
            model.run()
        pytest.fail("it waited for what cannot come")

    monkeypatch.setattr(cards, "wait_until", wait_until)
    model.reload_driver()
    with pytest.raises(FleetError, match=r"01:00\.0: it has not got back the MIG layout 2g\.10gb, 1g\.5gb.*is broken"):
        cards.await_back(host, ADDRESS.values(), 600, told.append)
    assert [line.split()[3] for line in told] == [f"{ADDRESS[A]}:", f"{ADDRESS[B]}:"]
    model.broken = set()
    model.restart()
    assert cards.await_back(host, ADDRESS.values(), 600, told.append) == []

"""What a preview says from the Node alone, against what the guardian then does."""

import json
import random
from collections import Counter

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.principal import Principal
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.sharing import changes, nodes
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.sharing.names import BadConfig
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.sharing.offers import totals
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.sharing.settings import Settings
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.sharing.specs import FleetSpec, NodeSpec
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.names import CARDS_ANNOTATION
from ansible_collections.gpufleet.core.plugins.module_utils.service import sharing, sharing_inventory
from ansible_collections.gpufleet.core.plugins.module_utils.service.core import Context

from gpufleet.guardian.cluster.desired import Reserved
from gpufleet.hub.web.nodes import node_config
from tests.unit.guardian.model import ADDRESS, AMPERE, HALVES, HOPPER, ODD, A, Model

ADMIN = Principal("admin", "root")
NAMED = {"first": [{"devices": [0], "mig-enabled": True, "mig-devices": {"2g.10gb": 1, "1g.5gb": 2}}]}
LAYOUTS = ["", "", "", "all-disabled", "all-enabled", "all-balanced", "all-3g.20gb", "first", "all-7g.80gb"]
SLICES = ["", "", "time-slice-2", "time-slice-3"]


def stir(model, dice):
    """What happens between two changes."""
    for _ in range(dice.randrange(4)):
        if vacant := model.vacancies():
            model.start_pod(*dice.choice(vacant))
    some = dice.sample(sorted(ADDRESS), 1)
    events = [
        model.restart,
        model.reload_driver,
        lambda: model.keep(*some),
        lambda: model.used.update(some),
        lambda: model.ask(reserved=dict.fromkeys(some, Reserved("One", "reserved.gpufleet.io/one"))),
        lambda: model.ask(slicing_label="typo"),
    ]
    for event in events:
        if dice.random() < 0.12:
            event()
    model.run(2)


def change(dice):
    fleet = {
        "default_mig": dice.choice(LAYOUTS),
        "default_time_slicing": dice.choice(SLICES),
        "mig_evict": dice.random() < 0.7,
        "mig_strategy": dice.choice(["mixed", "mixed", "single"]),
    }
    own = NodeSpec(dice.choice([None, *SLICES]), dice.choice([None, *LAYOUTS]))
    return dice.choice([({}, {"gpu-1": own}), (dict(dice.sample(sorted(fleet.items()), 2)), {})])


def compare(model, dice, seen):
    options, asked = change(dice)
    try:
        made = changes.plan(model, FleetSpec.of(options), asked)
    except BadConfig:
        return
    spec = asked.get("gpu-1", NodeSpec())
    try:
        preview = nodes.preview_node(model.node(), made.after, spec.slicing, spec.mig)
    except BadConfig:
        preview = None
    effect, before, model.evicted = made.effects.get("gpu-1"), dict(model.layouts), []
    withdrawn = {verdict.card.facts.uuid for verdict in model.view.verdicts if verdict.state == "reshaping"}

    changes.apply(model, made, lambda *_, **__: None)
    model.run()

    assert sorted(model.evicted) == sorted(made.evicts)
    seen.update(evicted=bool(made.evicts), refused=not preview)
    if not preview:
        assert {uuid for uuid in ADDRESS if model.layouts[uuid] != before[uuid]} <= withdrawn
        return
    if effect:
        waited_for = {str(job) for v in model.view.verdicts if v.state == "reshaping" for job in v.situation.jobs}
        assert waited_for == set(effect.pods) - set(made.evicts)
        assert len(effect.notes) == sum(bool(v.obstacle and v.situation.changing) for v in model.view.verdicts)
        seen.update(waited=bool(waited_for), later=bool(effect.notes))
    model.held, model.used = [], set()
    model.ask(reserved={})
    model.keep()
    assert model.layouts == {gpu.uuid: gpu.layout for gpu in preview.gpus}
    assert totals(offer for offers in model.decider.plan.offers.values() for offer in offers) == preview.resources
    seen.update(undone=bool(preview.reshaped) and model.decider.plan.mig is None)


def live(seed):
    dice, seen = random.Random(seed), Counter()
    layouts = {uuid: dice.choice([None, None, HALVES, ODD]) for uuid in ADDRESS}
    model = Model(layouts, dice.choice([AMPERE, HOPPER]))
    model.ask(sharing=Settings(mig_configs=NAMED, mig_evict=dice.random() < 0.5))
    for step in range(10):
        stir(model, dice)
        try:
            compare(model, dice, seen)
        except AssertionError as error:
            error.add_note(f"seed {seed}, step {step}")
            raise
    return seen


def test_each_preview_equals_what_the_guardian_then_does():
    """Two seeds. tests/integration/guardian/test_seeded.py has more."""
    assert "undone" in {*live(0), *live(1)}, "no comparison came to its end"


@pytest.fixture
def balanced():
    model = Model()
    model.ask(mig_label="all-balanced", sharing=Settings(mig_evict=True))
    model.start_pod(*model.vacancies()[0])
    model.pod = str(model.held[0].job)
    return model


def on_the_page(model):
    detail = {
        "node": model.node(),
        "row": {"resources": {"nvidia.com/mig-1g.5gb": {"total": 6}}, "status": ""},
        "pods": [],
    }
    return node_config._effect(detail, node_config._gpus(detail), model.desired.sharing, "", "")


def test_undoing_a_layout_shows_the_former_shape_and_names_the_pod_wherever_it_is_asked(balanced):
    page = on_the_page(balanced)
    assert page.resources == (("nvidia.com/mig-1g.5gb", 6, 0), ("nvidia.com/gpu", 0, 3))
    assert (page.pods, page.evicts) == ((balanced.pod,), True)

    answer = sharing.preview(Context(balanced, ADMIN), "gpu-1", mig="")
    assert (answer["resources"], answer["evicts"]) == ({"nvidia.com/gpu": 3}, [balanced.pod])
    assert answer["notes"] == [f"The change of the MIG layout on gpu-1 evicts pod {balanced.pod}."]

    options = {"nodes": [{"name": "gpu-1", "mig": ""}], "wait": False, "timeout": 1, "reservations": []}
    assert (
        sharing_inventory.apply(Context(balanced, ADMIN), {**options, "pools": [], "taint": None}, True)["warnings"]
        == answer["notes"]
    )
    assert balanced.desired.mig_label == "all-balanced"


def test_a_guardian_that_publishes_no_former_shape_gets_no_promise(balanced):
    document = json.loads(balanced.annotations[CARDS_ANNOTATION])
    del document["shapes"]
    balanced.annotations = {CARDS_ANNOTATION: json.dumps(document)}
    page = on_the_page(balanced)
    assert (page.resources, page.pods) == ((), (balanced.pod,)) and "too old" in page.notes[0]


def test_turning_eviction_on_names_the_pods_that_a_layout_is_waiting_for(balanced):
    balanced.ask(sharing=Settings(), mig_label="all-3g.20gb")
    answer = sharing.change(Context(balanced, ADMIN), mig_evict=True, dry_run=True)
    assert (answer["evicts"], answer["affected"]) == ([balanced.pod], ["gpu-1"])


def test_profiles_that_only_the_guardian_remembers_serve_the_preview():
    model = Model(dict.fromkeys(ADDRESS, HALVES), device="ffff")
    model.ask(mig_label="all-disabled")
    assert nodes.choice_for(model, "gpu-1", mig="all-1g.5gb").resources == {"nvidia.com/mig-1g.5gb": 21}


def test_a_card_whose_change_has_failed_loses_its_pod_only_when_a_layout_is_asked_for_anew():
    model = Model()
    model.broken = {A}
    model.ask(mig_label="all-3g.20gb", sharing=Settings(mig_evict=True))
    model.start_pod("nvidia.com/gpu", A)
    assert sharing.label(Context(model, ADMIN), "gpu-1", "time-slice-2")["evicts"] == []
    model.run()
    assert model.evicted == []
    named = sharing.change(Context(model, ADMIN), default_time_slicing=3)["evicts"]
    model.run()
    assert model.evicted == named != []

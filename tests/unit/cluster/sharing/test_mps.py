"""MPS in files, commands and previews."""

import json

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.sharing import nodes
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.sharing.names import BadConfig
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.sharing.settings import Settings
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.sharing.slicing import Slicing
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.card_states import MPS_CHANGING
from typer.testing import CliRunner

from gpufleet.cli.sharing import commands
from tests.unit.cluster.sharing.test_formats import A100, FOUR, GPU, SMALL, T4, planned, rule
from tests.unit.cluster.sharing.test_requests import node

SHARES = FOUR.replace("timeSlicing", "mps")


def mps(*resources, slices=(), **options):
    beside = {"timeSlicing": {"resources": list(slices)}} if slices else {}
    return {"version": "v1", "sharing": {"mps": {"resources": list(resources), **options}, **beside}}


MIXED = mps(rule(4, devices=[0]), slices=[rule(10)], renameByDefault=True)


@pytest.mark.parametrize(
    ("document", "names", "resources", "shares"),
    [
        (SHARES, [], {GPU: 8}, [4, 4]),
        (b"\xef\xbb\xbf" + SHARES.replace("mps", "MPS").replace("\n", " \r\n").encode(), [], {GPU: 8}, [4, 4]),
        (SHARES + "  timeSlicing: {}\n", [], {GPU: 8}, [4, 4]),
        (None, ["mps-48"], {GPU: 96}, [48, 48]),
        (mps(rule(1)), [], {GPU: 2}, [0, 0]),
        (mps(rule(2, devices=[1], rename="gpu-half")), [], {GPU: 1, f"{GPU}-half": 2}, [0, 2]),
        (MIXED, [], {GPU: 10, f"{GPU}.shared": 4}, [4, 0]),
        (mps(rule(4)), ["all-1g.5gb"], {SMALL: 14}, [0, 0]),
    ],
)
def test_each_card_gets_its_shares(document, names, resources, shares):
    found = planned(document, [A100] * 2, *names)
    assert (found["resources"], [gpu["mps"] for gpu in found["gpus"]]) == (resources, shares)


@pytest.mark.parametrize(
    ("document", "names", "message"),
    [
        (mps(rule(49)), [], r"sharing.mps.resources\[0\].replicas is '49'. Use a whole number from 1 to 48"),
        (mps(rule(2, SMALL)), [], "MPS shares whole cards only"),
        (mps(rule(2), slices=[rule(4)]), [], "listed twice"),
        (mps(rule(2, devices=[0]), slices=[rule(4, devices=[0])]), [], "Two entries"),
        (mps(), [], "sharing.mps.resources is missing or empty"),
        (mps(rule(2)), ["all-1g.5gb"], "no MPS shares of card 0 .*: it is in MIG mode"),
        (None, ["mps-49"], "no configuration named mps-49"),
    ],
)
def test_what_mps_cannot_do_is_refused(document, names, message):
    with pytest.raises(BadConfig, match=message):
        planned(document, [A100], *names, strategy="single")


@pytest.mark.parametrize(
    "product",
    ["Tesla K80", "Tesla-M60", "Tesla P100-PCIE-16GB", "p40", "Quadro GP100", "NVIDIA GeForce GTX 1080 Ti", "TITAN Xp"],
)
def test_a_plan_refuses_a_card_from_before_volta_as_its_node_would(product):
    with pytest.raises(BadConfig, match="only on Volta and later"):
        planned(SHARES, [product])
    assert planned(FOUR, [product])["resources"] == {GPU: 4}


@pytest.mark.parametrize(
    "product", ["Tesla V100-SXM2-16GB", T4, "Quadro GV100", "GeForce GTX 1660", "NVIDIA TITAN V", "TITAN RTX", "L4"]
)
def test_a_plan_gives_later_cards_their_shares(product):
    assert planned(SHARES, [product])["gpus"][0]["mps"] == 4


def test_a_stored_configuration_is_the_one_that_was_read():
    config = Slicing.parse("mine", MIXED)
    assert Slicing.parse("mine", json.loads(json.dumps(config.document()))) == config
    assert "one share only" in planned(mps(rule(2), failRequestsGreaterThanOne=False), [T4])["notes"][0]


def test_nvidias_plugin_gets_no_mix_of_which_it_would_drop_the_slices():
    settings = Settings({"mixed": mps(rule(4), slices=[rule(2, SMALL)])})
    given = settings.operator_slicing()
    assert "mixed" not in given and given["mps-4"]["sharing"]["mps"]["resources"] == [{"name": GPU, "replicas": 4}]
    with pytest.raises(BadConfig, match="of one kind"):
        settings.operator_slicing(["mixed"])


def test_a_preview_names_the_work_that_is_waited_for_and_evicts_none():
    lent = node(card={"state": "lent", "pods": ["team/job"]})
    choice = nodes.consider(lent, Settings(mig_evict=True), "mps-4")
    assert choice.remarks == ["Card 0000:07:00.0 of n takes no new pod until its work has ended: team/job."]
    waiting = node("mps-4", card={"state": "reshaping", "reason": MPS_CHANGING, "pods": ["team/job"]})
    assert choice.effect.evicted == nodes.under_way(waiting, Settings(mig_evict=True)).evicted == []
    with pytest.raises(BadConfig, match=r"no MPS shares of card 0 .*: it is too old"):
        nodes.consider(node(card={"mps_obstacle": "it is too old"}), Settings(), "mps-4")


@pytest.mark.parametrize(
    ("card", "problems", "state"),
    [
        ({"mps": 4}, [], "ready"),
        ({"state": "busy", "pods": ["team/job"]}, [], "pending"),
        ({"state": "lent", "pods": ["team/job"], "claimants": ["team/job"]}, [], "ready"),
        ({"state": "failed"}, [{"topic": "mps", "message": "Its daemon has failed."}], "failed"),
    ],
)
def test_a_node_has_its_shares_only_once_their_daemon_works(card, problems, state):
    found = nodes.view(node("mps-4", card=card, problems=problems), Settings(), "7")
    assert (found["state"], found["cards"][0]["result"]) == (state, state.replace("ready", "done"))


def test_the_commands_name_shares_and_refuse_both_kinds_at_once():
    shown = CliRunner().invoke(commands.app, ["plan", "--config", "mps-4", "--gpus", T4])
    assert f"4 {GPU} (MPS shares)" in shown.output
    for options in (["--mps", "4", "--time-slicing", "2"], ["--mps", "49"]):
        assert CliRunner().invoke(commands.app, ["set", "n", *options]).exit_code == 2

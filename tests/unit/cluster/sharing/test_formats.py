"""NVIDIA's two formats, and what they make of some cards."""

import itertools
import json
from collections import Counter
from dataclasses import replace

import pytest
import yaml
from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.sharing import files, offline, products
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.sharing.geometry import Gpu, Placed, Profile, place
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.sharing.layouts import MigConfig, parse_document
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.sharing.names import BadConfig, Impossible
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.sharing.offers import offers, preview
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.sharing.settings import Settings
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.sharing.slicing import WHOLE_CARDS, Slicing
from typer.testing import CliRunner

from gpufleet.cli.sharing import commands
from tests.paths import ROOT

EXAMPLES = ROOT / "examples"
GPU, SMALL = "nvidia.com/gpu", "nvidia.com/mig-1g.5gb"
A100, T4, RTX = "NVIDIA A100-SXM4-40GB", "Tesla T4", "NVIDIA RTX PRO 6000 Blackwell Server Edition"
UUID = "GPU-4cf8db2d-06c0-7d70-1a51-e59b25b2c16c"
FOUR = "version: v1\nsharing:\n  timeSlicing:\n    resources:\n    - name: nvidia.com/gpu\n      replicas: 4\n"


def slicing(*resources, **options):
    return {"version": "v1", "sharing": {"timeSlicing": {"resources": list(resources), **options}}}


def rule(replicas, name="gpu", **more):
    return {"name": name, "replicas": replicas, **more}


def mig(*entries):
    return {"version": "v1", "mig-configs": {"mine": list(entries)}}


def entry(counts, devices="all", **more):
    return {"devices": devices, "mig-enabled": counts is not None, "mig-devices": counts, **more}


def planned(source, cards, *names, strategy="mixed"):
    data = source if isinstance(source, bytes) else (source if isinstance(source, str) else json.dumps(source)).encode()
    return offline.plan(files.parse(data, "file") if source else files.Contents(), names, cards, strategy)


@pytest.mark.parametrize(
    ("document", "cards", "names", "resources"),
    [
        (slicing(rule(10)), [T4], [], {GPU: 10}),
        (slicing(rule(16384)), [T4] * 3, [], {GPU: 49152}),
        (slicing(rule(4, GPU, rename=f"{GPU}-small", devices=["0"])), [T4] * 2, [], {f"{GPU}-small": 4, GPU: 1}),
        (slicing(rule(4, rename="T4"), renameByDefault=True), [T4], [], {"nvidia.com/t4": 4}),
        (slicing(rule(2, SMALL, rename="mig-small")), [A100], ["all-1g.5gb"], {"nvidia.com/mig-small": 14}),
        (slicing(rule(4), renameByDefault=True), [T4, A100], [], {f"{GPU}.shared": 8}),
        (slicing(rule(1), renameByDefault=True), [T4], [], {GPU: 1}),
        (slicing(rule(4, devices=[0]), rule(2, devices=[2])), [T4] * 3, [], {GPU: 7}),
        (slicing(rule(1, devices=[1]), rule(4)), [T4] * 3, [], {GPU: 9}),
        (slicing(rule(3, devices=2), renameByDefault=True), [T4] * 3, [], {GPU: 1, f"{GPU}.shared": 6}),
        (slicing(rule(10), rule(2, SMALL)), [T4, A100], ["all-1g.5gb"], {GPU: 10, SMALL: 14}),
        (slicing(rule(5, SMALL, devices=["1:0"])), [A100] * 2, ["all-1g.5gb"], {SMALL: 18}),
        ({**slicing(rule(2)), "flags": {"migStrategy": "single"}}, [A100], ["all-2g.10gb"], {GPU: 6}),
        ({"version": "v1", "flags": {"migStrategy": "none"}}, ["Some Future Card"], [], {GPU: 1}),
        (mig(entry({"1g.5gb": 7})), [A100, T4], [], {GPU: 1, SMALL: 7}),
        (mig(entry({"1g.5gb": 7}), entry(None, [0])), [A100] * 2, ["time-slice-3"], {GPU: 6}),
        (mig(entry({"1g.5gb": 7}), entry(None, [0])), [A100] * 2, ["time-slice-3", "mine"], {GPU: 3, SMALL: 7}),
        (mig(entry({"1g.5gb+me": 1, "1g.5gb": 6, "2g.10gb": 0})), [A100], [], {SMALL: 6, f"{SMALL}.me": 1}),
        (mig(entry({"1g.5gb": 1}, **{"device-filter": "0x20b010de"})), [A100, "A30"], [], {GPU: 1, SMALL: 1}),
        (mig(entry({})), [A100], [], {}),
        (None, ["NVIDIA-A100-SXM4-40GB-SHARED"], ["all-1g.10gb"], {"nvidia.com/mig-1g.10gb": 4}),
        (None, ["nvidia h100 80gb hbm3"], ["all-1g.10gb"], {"nvidia.com/mig-1g.10gb": 7}),
    ],
)
def test_what_a_node_would_advertise(document, cards, names, resources):
    assert planned(document, cards, *names)["resources"] == resources


@pytest.mark.parametrize(
    ("document", "cards", "message"),
    [
        *((slicing(rule(count)), [T4], "replicas is .* from 1 to 61680") for count in (0, -1, 2.5, "010", True)),
        (slicing(rule(81920)), [T4], "is 81920. Kubelet takes at most 61,680 of one resource"),
        (
            slicing(rule(16384)),
            [T4] * 8,
            "131,072 nvidia.com/gpu. Kubelet takes at most 61,680 .* at most 7,710 replicas",
        ),
        *(
            (slicing(rule(4, rename=name)), [T4], "up to 52 letters")
            for name in ("a b", "amd.com/gpu", "x" * 53, ["x"])
        ),
        *((slicing(rule(4, rename=name)), [T4], "another kind of") for name in (SMALL, "mig-x", "hostdev", "pgpu")),
        (slicing(rule(4, SMALL, rename="mig-3g.20gb")), [T4], "another kind of"),
        ({"driver": {}, "devicePlugin": {"config": {"name": "mine"}}}, [T4], "only names the ConfigMap mine"),
        ({"devicePlugin": {"config": {"default": "ayn", "data": {"any": FOUR}}}}, [T4], "default is ayn.* one of: any"),
        ({"config": {"default": "b", "map": {"a": FOUR, "b": FOUR + "x: 1"}}}, [T4], "key b: .*unknown key 'x'"),
        (slicing({"name": "gpu", "replica": 4}), [T4], "unknown key 'replica'"),
        (slicing(rule(4, "amd.com/gpu")), [T4], "Use nvidia.com/gpu"),
        (slicing(rule(4), rule(2, GPU)), [T4], "listed twice"),
        (slicing(rule(4, devices=[0]), rule(2, devices=1)), [T4], "Two entries .* select device 0"),
        (slicing(rule(4, devices=0)), [T4], "a list such as"),
        (slicing(), [T4], "resources is missing or empty"),
        ({**slicing(rule(4)), "version": "v2"}, [T4], "reads `version: v1`"),
        ({"flags": {"plugin": {"sharedDevicesAllocationPolicy": "tight"}}}, [T4], "Use distributed or packed"),
        ("version: v1\nsharing:\n", [T4], "resources is missing"),
        (FOUR + "      replicas: 2\n", [T4], "line 7: 'replicas' is given twice"),
        (FOUR.replace("    - ", "\t- "), [T4], "spaces, not tabs"),
        (FOUR.replace("4", "\u201c4\u201d"), [T4], "line 6: it has curly quotes"),
        (f"{FOUR}---\n{FOUR}", [T4], "two configurations with no name"),
        ({"kind": "ConfigMop", "data": {"a": FOUR}}, [T4], "Only a ConfigMap is read"),
        ("# nothing\n", [T4], "holds no configuration"),
        (b"\x00\x01\x02", [T4], "not plain text"),
        pytest.param(b"#" * 300_000, [T4], "larger than 256 KiB", id="large"),
        ("a: &a [*a]", [T4], "stands for something that holds it"),
        (mig(entry({"1g.5gb": 8})), [A100], "at most 7 x 1g.5gb, not 8"),
        (mig(entry({"3g.20gb": 2, "1g.5gb": 1})), [A100], "no room for"),
        (mig(entry({"1g.24gb": 4})), [A100], "no profile 1g.24gb. It offers 1g.5gb, "),
        (mig(entry({"1g.6gb+me": 1, "2g.12gb+me": 1})), ["A30"], "only one instance can have the media"),
        (mig(entry({"1g.24gb+me.all": 1, "1g.24gb": 1})), [RTX], "takes every media engine"),
        (mig(entry({"1c.3g.20gb": 3})), [A100], "compute is not supported. Use 3g.20gb"),
        (mig(entry({"1g.5gb": 7})), [T4], "none has MIG"),
        (mig(entry({"1g.5gb": 7}, [1])), [A100, T4], r"card 1 \(Tesla T4\), which has no MIG"),
        (mig(entry({"1g.5gb": 7}, [3])), [A100], "select none"),
        (mig(entry({"1g.5gb": 7})), ["Some Future Card"], "no table for it"),
        (mig(entry({"1g.5gb": 7})), ["a100 40GB"], "full name.*: NVIDIA-A100-SXM4-40GB, NVIDIA-A100-PCIE-40GB.$"),
        *((FOUR, [typed], "reads as a count") for typed in ("2", "2xT4", "8 A100", "T4x2", "T4 x 2", "T4:2", "L4*2")),
        (mig({**entry({"1g.5gb": 7}), "mig-enabled": False}), [A100], "although mig-enabled is false"),
        (mig({"devices": "all", "mig-enabled": True}), [A100], "mig-devices is missing"),
        (mig(entry({}, **{"device-filter": "0x10DE20B0"})), [A100], "device id and then NVIDIA's"),
    ],
)
def test_a_refusal_names_its_cause(document, cards, message):
    with pytest.raises(BadConfig, match=message):
        planned(document, cards)


def test_aliases_are_followed_up_to_a_limit(monkeypatch):
    text = "version: v1\nmig-configs:\n  a: [&on {devices: all, mig-enabled: yes, mig-devices: {}}]\n"
    text += "  b: [{<<: *on, mig-devices: {1g.5gb: 3}}]\n"
    assert planned(text, [A100], "b")["resources"] == {SMALL: 3}
    monkeypatch.setattr(files, "MOST_VALUES", 12)
    with pytest.raises(BadConfig, match="more than 12 values"):
        planned(text, [A100], "b")


@pytest.mark.parametrize(
    "saved",
    [
        FOUR.replace("\n", "\r\n").encode("utf-8-sig"),
        FOUR.encode("utf-16"),
        f"```yaml\n{FOUR}```\n",
        f"# caf\xe9\n{FOUR}".encode("cp1252"),
        FOUR.upper().replace("\n", " \t\n"),
        FOUR.replace(" ", "\xa0"),
        "".join(f"    {line}\n" for line in FOUR.splitlines()),
        {"kind": "List", "items": [{"kind": "Namespace"}, {"kind": "ConfigMap", "data": {"any": FOUR}}]},
    ],
)
def test_a_file_as_people_save_it(saved):
    assert planned(saved, [T4])["resources"] == {GPU: 4}


def test_a_config_map_gives_its_default_or_the_named_one_despite_a_bad_neighbour():
    data = {"four": FOUR, "two": FOUR.replace("4", "2"), "mps": FOUR.replace("timeSlicing", "mps").replace("4", "49")}
    assert planned({"kind": "ConfigMap", "data": data}, [T4], "two")["resources"] == {GPU: 2}
    with pytest.raises(BadConfig, match=r"key mps: .*from 1 to 48"):
        planned({"kind": "ConfigMap", "data": data}, [T4], "mps")
    del data["mps"]
    for names in ([], ["time-slice-4"]):
        with pytest.raises(BadConfig, match="one of: four, two"):
            planned({"kind": "ConfigMap", "data": data}, [T4], *names)
    assert planned({"kind": "ConfigMap", "data": {**data, "default": FOUR}}, [T4])["resources"] == {GPU: 4}


TWO = FOUR.replace("4", "2")
OPERATOR = {
    "driver": {"enabled": False},
    "devicePlugin": {"config": {"default": "any", "data": {"two": TWO, "any": FOUR}}},
}
PLUGIN = {"gfd": {"enabled": True}, "config": {"default": "any", "map": {"default": TWO, "any": FOUR}}}
BOTH = {"kind": "ConfigMap", "data": {"two": TWO, "any": FOUR}}
RENDERED = [
    {"kind": "ConfigMap", "data": {"clients.yaml": "version: v1\nsystemd-services: [a]", "run.sh": "a: b: c"}},
    {"kind": "Secret", "data": {"token": "eA=="}},
    BOTH,
]


def as_helm_has_it(*documents):
    dumper = type("Blocks", (yaml.SafeDumper,), {})
    dumper.add_representer(
        str, lambda to, text: to.represent_scalar("tag:yaml.org,2002:str", text, "|" * ("\n" in text))
    )
    return yaml.dump_all(documents, Dumper=dumper)


@pytest.mark.parametrize(
    "documents",
    [
        [OPERATOR],
        [PLUGIN],
        [{"config": {**PLUGIN["config"], "default": "Any"}}],
        [{"gpu-operator": OPERATOR}],
        [{"kind": "HelmRelease", "spec": {"values": PLUGIN}}],
        [{"kind": "HelmChart", "spec": {"valuesContent": as_helm_has_it(OPERATOR)}}],
        [{"kind": "Application", "spec": {"sources": [{"helm": {"values": as_helm_has_it(PLUGIN)}}]}}],
        [{"kind": "ClusterPolicy", "spec": {"devicePlugin": {"config": {"name": "x", "default": "any"}}}}, *RENDERED],
        [*RENDERED, {"kind": "DaemonSet", "spec": {"env": [{"name": "DEFAULT_CONFIG", "value": "any"}]}}],
    ],
)
def test_configurations_are_found_wherever_nvidias_charts_carry_them(documents):
    text = as_helm_has_it(*documents)
    for saved in (text.encode(), text.replace("\n", " \r\n").encode("utf-8-sig")):
        assert planned(saved, [T4])["resources"] == {GPU: 4}
        contents = files.parse(saved, "file").sound()
        assert (len(contents.slicing), contents.defaults()) == (2, {"default_time_slicing": "any"})


def test_the_operators_values_give_layouts_and_a_strategy_but_never_undo_a_layout():
    manager = {"config": {"default": "all-disabled", "data": {"config.yaml": yaml.dump(mig(entry({"1g.5gb": 7})))}}}
    values = {"mig": {"strategy": "single"}, "migManager": manager}
    assert [planned(values, [A100], *names, strategy="")["resources"] for names in ([], ["mine"])] == [
        {GPU: 1},
        {GPU: 7},
    ]
    assert planned(values, [A100], "mine", strategy="mixed")["resources"] == {SMALL: 7}
    assert files.parse(json.dumps(values).encode(), "file").defaults() == {"mig_strategy": "single"}


def test_the_operators_own_values_with_a_configuration_filled_in(upstream):
    values = yaml.load((upstream / "gpu-operator-values.yaml").read_text(), yaml.CSafeLoader)
    values["devicePlugin"]["config"].update(create=True, name="mine", default="any", data={"any": FOUR})
    assert planned(as_helm_has_it(values), [T4], strategy="")["resources"] == {GPU: 4}


def test_nvidias_plugin_is_not_given_a_rename_that_it_would_ignore():
    with pytest.raises(Impossible, match="without `devices` and `rename`"):
        Settings({"own": slicing(rule(4, rename="small"))}).operator_slicing(["own"])


def test_what_has_no_effect_is_noted():
    document = slicing(rule(2, devices=[0, 5]), rule(2, SMALL)) | {"flags": {"plugin": {"passDeviceSpecs": True}}}
    notes = " ".join(planned(document, [T4])["notes"])
    assert all(words in notes for words in ("passDeviceSpecs has no effect", "device 5", f"offer no {SMALL}"))


def test_a_files_configuration_that_the_names_leave_out_is_noted():
    layout, slices = mig(entry({"1g.5gb": 7})), {"kind": "ConfigMap", "data": {"four": FOUR}}
    assert "MIG layout is not used" in planned(layout, [A100], "time-slice-2")["notes"][-1]
    assert "time-slicing is not used" in planned(slices, [A100], "all-disabled")["notes"][-1]
    assert (
        planned(slices, [A100], "all-disabled", "four")["notes"] == planned(FOUR, [A100], "all-disabled")["notes"] == []
    )


@pytest.mark.parametrize("product", ["RTX 4090", "4090", "GTX 1080 Ti", "NVIDIA TITAN X", "NVIDIA A2", "GRID A100X-4C"])
def test_a_product_is_not_taken_for_a_count(product):
    assert planned(FOUR, [product])["resources"] == {GPU: 4}


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        ("time-slice-4", "write --config time-slice-4"),
        ("--config all-1g.5gb+me", "write all-1g.5gb.me"),
        ("--config examples/mig.yaml", "not its path"),
    ],
)
def test_a_slip_in_the_command_gets_its_cure(arguments, advice):
    with pytest.raises(FleetError, match=advice):
        CliRunner().invoke(commands.app, ["plan", *arguments.split(), "--gpus", A100], catch_exceptions=False)


def test_a_card_is_named_by_its_uuid_in_any_case():
    config = Slicing.parse("mine", slicing(rule(3, devices=[UUID.upper()], rename="small")))
    assert [each.replicas for each in offers([Gpu(0, T4, "GPU-0"), Gpu(1, T4, UUID)], config, "mixed")] == [1, 3]
    assert Slicing.parse("mine", config.document()) == config


def test_the_strategy_single_needs_devices_that_are_alike():
    assert planned(None, [A100] * 2, "all-1g.5gb", strategy="single")["resources"] == {GPU: 14}
    assert planned(None, [A100, T4], "all-disabled", strategy="single")["resources"] == {GPU: 2}
    for cards, name in (([A100], "all-balanced"), ([A100, T4], "all-1g.5gb")):
        with pytest.raises(Impossible, match="must be alike"):
            planned(None, cards, name, strategy="single")


@pytest.mark.parametrize("product", [A100, "A30"])
def test_a_placement_is_found_for_exactly_the_mixes_that_have_one(product):
    profiles = [each for each in products.gpu_named(0, product).profiles if "+" not in each.name]
    places = [Placed(start, each.size, each.name) for each in profiles for start in each.starts]

    def layouts(first_free):
        yield ()
        for placed in places:
            if placed.start >= first_free:
                yield from ((placed, *rest) for rest in layouts(placed.start + placed.size))

    def mix(layout):
        return frozenset(Counter(placed.profile for placed in layout).items())

    possible = set(layouts(0))
    mixes = set(map(mix, possible))
    for counts in itertools.product(*(range(each.most + 1) for each in profiles)):
        asked = {each.name: count for each, count in zip(profiles, counts, strict=True) if count}
        if frozenset(asked.items()) in mixes:
            assert (found := place(profiles, asked)) in possible and dict(mix(found)) == asked
        else:
            with pytest.raises(Impossible):
                place(profiles, asked)
    assert all(place(profiles, dict(mix(layout)), layout) == layout for layout in possible)


def test_a_new_mix_keeps_the_instances_that_it_can():
    present = (Placed(0, 4, "3g.20gb"), Placed(4, 2, "2g.10gb"), Placed(6, 1, "1g.5gb"))
    found = place(products.profiles_for("10de:20b0"), {"3g.20gb": 1, "1g.5gb": 3}, present)
    assert {present[0], present[2]} < set(found)


def test_a_card_newer_than_the_tables_is_judged_by_what_it_offers():
    profiles = (Profile.implied("1g.30gb", (0, 3, 6, 9), 3), Profile.implied("2g.60gb", (0, 6), 6))
    new = [Gpu(0, "Next", pci_id="10de:ffff", mig_capable=True, profiles=profiles)]
    assert len(Settings().mig("all-1g.30gb").layouts(new)[0]) == 4
    with pytest.raises(Impossible, match=r"no profile 1g.24gb. It offers 1g.30gb, 2g.60gb"):
        MigConfig.parse("mine", [entry({"1g.24gb": 4})]).layouts(new)


def test_a_fleets_default_layout_passes_over_cards_without_mig():
    settings, cards = Settings(default_mig="all-balanced"), [Gpu(0, T4)]
    assert settings.mig(None).layouts(cards) == {0: None}
    assert settings.mig_names(cards) == ["all-disabled"]


def test_every_upstream_configuration_plans_as_written_on_the_cards_that_it_is_for(upstream):
    path = upstream / "mig-parted-config-default.yaml"
    loaded, written = files.read(path).mig, yaml.load(path.read_text(), yaml.CSafeLoader)["mig-configs"]
    ours = parse_document(Settings().operator_mig())
    cards = {
        f"0x{device.upper()}10DE": Gpu(0, device, pci_id=f"10de:{device}", mig_capable=True, profiles=profiles)
        for profiles, devices in products.TABLES
        for device in devices
    }
    assert loaded.keys() == written.keys()
    tried = set()
    for name, entries in written.items():
        for each in entries:
            counts, filters = each.get("mig-devices", {}), each.get("device-filter")
            # With no filter, it is for the cards of which that many instances are all that fit.
            filled = [i for i, gpu in cards.items() if counts.items() <= {(p.name, p.most) for p in gpu.profiles}]
            for card in map(cards.get, [filters] if isinstance(filters, str) else filters or filled):
                expected = {f"nvidia.com/mig-{profile.replace('+', '.')}": n for profile, n in counts.items()}
                for config in (loaded[name], Settings().mig(name), ours[name]):
                    found = preview([replace(card, profiles=())], WHOLE_CARDS, config, "mixed").resources
                    assert found == (expected if each["mig-enabled"] else {GPU: 1}), (name, card.name)
                tried.add(name)
    assert written.keys() - tried == {"all-3g.95gb", "all-4g.95gb", "all-7g.189gb"}


@pytest.mark.parametrize(
    ("arguments", "resources"),
    [
        ("time-slicing.yaml --config first-card-shared --gpus Tesla-T4,Tesla-T4", {GPU: 11}),
        (
            "time-slicing.yaml --config notebooks --config all-1g.5gb --gpus A100-SXM4-40GB --gpus L4",
            {f"{GPU}.shared": 8, f"{SMALL}.shared": 14},
        ),
        (
            "mig.yaml --gpus A100-SXM4-40GB,A100-SXM4-40GB,A100-SXM4-40GB",
            {GPU: 1, SMALL: 9, "nvidia.com/mig-2g.10gb": 1, "nvidia.com/mig-3g.20gb": 1},
        ),
    ],
)
def test_the_command_plans_the_examples(arguments, resources, monkeypatch):
    monkeypatch.chdir(EXAMPLES)
    done = CliRunner().invoke(commands.app, ["plan", *arguments.split(), "-o", "json"], catch_exceptions=False)
    assert json.loads(done.stdout)["resources"] == resources


def test_the_command_names_the_configuration_that_it_has_chosen(tmp_path):
    (file := tmp_path / "values.yaml").write_text(as_helm_has_it(OPERATOR))
    done = CliRunner().invoke(commands.app, ["plan", str(file), "--gpus", T4], catch_exceptions=False)
    assert done.stdout.endswith(f"With any, the node would advertise 4 {GPU}.\n")

import csv
import io
import json

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.base.values import BadSetting
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.capacity import captures, metrics, tables
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.capacity.tables import NODES, RESOURCES

from lab.made_up import A100, GPU, node, pod

MIG = "nvidia.com/mig-1g.5gb"
OBJECTS = [
    node("gpu-10", {GPU: 8}, labels={"gpu.product": A100}, ip="192.0.2.9"),
    node("gpu-2", {GPU: 8}, labels={"gpu.product": "Tesla-T4"}, ready="Unknown", ip="192.0.2.100"),
    node("gpu-1", {MIG: 7}, labels={"gpu.product": A100}, ip="198.51.100.1"),
    pod("a", "gpu-1", {MIG: 2}),
]
REPORT = captures.parse(json.dumps(OBJECTS).encode(), "the file")


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ({}, "1 2 10"),
        ({"sort": "-name"}, "10 2 1"),
        ({"sort": "ip"}, "10 2 1"),
        ({"sort": "-total_instances"}, "2 10 1"),
        ({"search": " a100  192.0 "}, "10"),
        ({"search": "ready"}, "1 10"),
        ({"search": "Not Ready"}, "2"),
        ({"search": ".*"}, ""),
        ({"status": "offline"}, "2"),
        ({"status": "not-ready"}, "2"),
        ({"type": GPU, "available": True}, "10"),
        ({"type": "MIG-1g.5gb"}, "1"),
        ({"type": "mig"}, ""),
        ({"product": "Tesla-T4", "status": ""}, "2"),
    ],
)
def test_searching_filtering_and_sorting_nodes(query, expected):
    assert [row["name"].removeprefix("gpu-") for row in NODES.select(REPORT["nodes"], **query)] == expected.split()


@pytest.mark.parametrize(("table", "rows"), [(NODES, REPORT["nodes"]), (RESOURCES, REPORT["resources"])])
def test_every_column_sorts_both_ways(table, rows):
    for column in table.columns:
        up, down = ([row[column] for row in table.select(rows, sort=way + column)] for way in ("", "-"))
        assert up == down[::-1]


def test_resources_are_filtered_by_kind():
    assert [row["type"] for row in RESOURCES.select(REPORT["resources"], kind="mig")] == [MIG]


@pytest.mark.parametrize("query", [{"sort": "resources"}, {"sort": "-"}, {"status": "up"}, {"search": "x" * 201}])
def test_a_bad_query_is_refused(query):
    with pytest.raises(BadSetting):
        NODES.select(REPORT["nodes"], **query)


def test_a_page_past_the_end_is_the_last():
    assert tables.paged([1, 2, 3], 9, 2) == {"items": [3], "count": 3, "page": 2, "pages": 2, "size": 2}
    assert tables.paged([], 0)["pages"] == 1


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1", "@SUM(A1)", " =1", "\t=1", '"=1', "a;=1", "a\n=1"])
def test_a_formula_stays_text_in_csv(text):
    written = NODES.csv([{**REPORT["nodes"][0], "product": text}])
    (row,) = csv.DictReader(io.StringIO(written))
    assert row["product"] != text == row["product"].replace("'", "")
    assert not any(part.strip(' "').startswith(tuple("=+-@")) for part in row["product"].replace(";", "\n").split("\n"))


def test_metrics_carry_the_numbers_and_escape_labels():
    nodes = [{**REPORT["nodes"][0], "product": 'a"} 1\nb\\'}]
    lines = metrics.render({**REPORT, "nodes": nodes}).splitlines()
    assert {
        'gpufleet_capacity_cluster_up{cluster="main"} 1.0',
        f'gpufleet_capacity_units{{cluster="main",type="{GPU}"}} 16.0',
        f'gpufleet_capacity_in_use_units{{cluster="main",type="{MIG}"}} 2.0',
        f'gpufleet_capacity_unavailable_units{{cluster="main",reason="offline",type="{GPU}"}} 8.0',
        r'gpufleet_capacity_node_info{cluster="main",node="gpu-1",product="a\"} 1\nb\\",status="Ready"} 1.0',
    } <= set(lines)

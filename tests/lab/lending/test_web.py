"""The web pages in Chromium, against the shared cluster's real hub, worker, guardian and kubelet."""

import json
import re
from contextlib import ExitStack
from urllib.parse import urlsplit

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.access import credentials
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.access.hub_client import HubClient
from playwright.sync_api import expect

from lab import doorway, pods
from lab.control import KUBECONFIG
from lab.system import wait_until
from tests import browsing
from tests.browsing import cell, choose, node_names, node_row

OPERATION_MS = 600_000


@pytest.fixture(scope="module")
def address(cluster):
    with doorway.opened(cluster.lab, cluster.hub) as opened:
        yield opened


@pytest.fixture(scope="module")
def browser(cluster):
    with browsing.chromium() as started:
        yield started


@pytest.fixture
def gpufleet(cluster):
    return lambda command, check=True: cluster.lab.run(cluster.hub, f"gpufleet {command}", check, timeout=600).stdout


@pytest.fixture
def undo():
    with ExitStack() as stack:
        yield stack.callback


@pytest.fixture
def page(browser, address, cluster, gpufleet):
    link = urlsplit(json.loads(gpufleet("open -o json"))["url"])
    with browsing.tab(browser, address) as opened:
        opened.goto(f"{link.path}?{link.query}")
        opened.get_by_role("button", name="Continue as").click()
        expect(cell(node_row(opened, cluster.node), "Status")).to_have_text("● Ready")
        yield opened


@pytest.fixture
def spare(cluster, address, gpufleet, undo):
    """A node with two cards and no machine behind it."""
    name, labels = "web-spare", {"nvidia.com/gpu.product": "Tesla-T4", "nvidia.com/gpu.count": "2"}
    undo(gpufleet, f"node delete {name} --release --yes", check=False)
    key = credentials.parse_key(cluster.admin_key)

    def post(credential, path, body):
        return HubClient([urlsplit(address).netloc], key.pin, credential, timeout=120).request("POST", path, body)

    token = post(key.text, "/tokens", {})["token"]
    post(token, "/registrations", {"name": name, "machine_key": credentials.new_machine_key(), "join": False})
    metadata, status = {"name": name, "labels": labels}, {"capacity": {"nvidia.com/gpu": "2"}}
    node = json.dumps({"apiVersion": "v1", "kind": "Node", "metadata": metadata, "status": status})
    wait_until(lambda: not cluster.kubectl("create", "-f", "-", input=node, check=False).returncode, 120, "admission")
    return name


def finished(page):
    outcome = page.locator("#heading .badge")
    expect(outcome).to_have_text(re.compile("Succeeded|Failed"), timeout=OPERATION_MS)
    assert outcome.inner_text() == "Succeeded", page.locator("main").inner_text()


def test_search_sort_and_switch_cluster(page, cluster, gpufleet, spare, undo):
    # The twin is this cluster again. Nothing listens on the hub's port 1.
    undo(cluster.lab.run, cluster.hub, "rm -f /run/unreachable.yaml")
    cluster.lab.run(cluster.hub, f"umask 77; sed 's/:6443/:1/' {KUBECONFIG} >/run/unreachable.yaml")
    for name, source in (("twin", KUBECONFIG), ("far", "/run/unreachable.yaml --no-check")):
        undo(gpufleet, f"cluster remove {name}")
        gpufleet(f"cluster add {name} {source}")
    expect(page.locator("#state-far")).to_contain_text("is stale")
    expect(node_row(page, cluster.node, "twin")).to_be_visible()

    page.get_by_label("Cluster", exact=True).select_option("main")
    expect(page.locator("#node-count")).to_contain_text("in main")
    expect(page.locator("#state-far")).to_be_hidden()
    ours = node_names(page).filter(has_text=re.compile(f"^({cluster.node}|{spare})$"))
    for order in ([spare, cluster.node], [cluster.node, spare]):
        page.locator("#nodes").get_by_role("link", name="Physical GPUs").click()
        expect(ours).to_have_text(order)
    for words, found in (("tesla", spare), (cluster.lab.host(cluster.node).address, cluster.node)):
        page.get_by_label("Search nodes").fill(words)
        expect(node_names(page)).to_have_text([found])

    page.get_by_label("Cluster", exact=True).select_option("twin")
    expect(page.locator("#nodes tbody [data-label=Cluster]")).to_have_text(["twin"])
    node_names(page).click()
    expect(page.locator(".card")).to_have_count(4)
    expect(page.get_by_role("button", name="Pause node")).to_have_count(0)


def test_a_mig_layout_is_chosen_and_its_instances_appear(page, cluster, gpufleet, undo):
    undo(cluster.kubectl, "label", "node", cluster.node, "nvidia.com/mig.config-")
    undo(gpufleet, f"sharing set {cluster.node} --mig all-disabled")
    dialog = choose(page, cluster.node, "Config")
    dialog.get_by_label("MIG layout").select_option("all-1g.5gb")
    expect(dialog.get_by_role("row", name="nvidia.com/mig-1g.5gb")).to_contain_text("28")
    dialog.get_by_role("button", name="Apply").click()
    finished(page)
    page.goto("/capacity")
    expect(cell(node_row(page, cluster.node), "Total Instances")).to_have_text("28 MIG")
    expect(cell(node_row(page, cluster.node), "Physical GPUs")).to_have_text("4")
    choose(page, cluster.node, "View details")
    expect(page.locator(".die .free").filter(has_text="1g.5gb")).to_have_count(28)
    assert cluster.lab.run(cluster.node, "nvidia-smi -L").stdout.count("MIG 1g.5gb") == 28


def test_a_broken_k3s_service_is_repaired_by_reprovision(page, cluster, gpufleet, undo):
    unit = "/etc/systemd/system/k3s-agent.service"
    undo(gpufleet, f"node resume {cluster.node} --hold reprovision-failed", check=False)
    undo(cluster.lab.run, cluster.node, f"mv /run/unit {unit}; systemctl daemon-reload; systemctl start k3s-agent")
    damage = f"cp -p {unit} /run/unit && sed -i 's|^ExecStart=.*|ExecStart=/bin/false|' {unit}"
    cluster.lab.run(cluster.node, f"{damage} && systemctl daemon-reload && systemctl stop k3s-agent")
    status = cell(node_row(page, cluster.node), "Status")
    expect(status).to_have_text("○ Not Ready", timeout=OPERATION_MS)

    dialog = choose(page, cluster.node, "Re-provision")
    expect(dialog).to_contain_text("takes no work meanwhile")
    dialog.get_by_role("button", name="Re-provision").click()
    finished(page)
    expect(page.locator("#log")).to_contain_text(unit)
    page.goto("/capacity")
    expect(status).to_have_text("● Ready")
    assert "UUID: GPU-" in pods.run(cluster.lab, "repaired", pods.spec("nvidia-smi -L", gpus=1), cluster.hub)


def test_a_deleted_node_leaves_the_totals(page, cluster, spare):
    expect(cell(node_row(page, spare), "Physical GPUs")).to_have_text("2")
    cards = page.locator("#totals strong").first
    before = int(cards.inner_text())
    dialog = choose(page, spare, "Delete")
    dialog.get_by_label("to confirm").fill(spare)
    dialog.get_by_role("button", name="Delete node").click()
    expect(page.locator("#note")).to_contain_text(f"{spare} is deleted")
    expect(cards).to_have_text(str(before - 2))
    expect(node_row(page, spare)).to_have_count(0)
    assert spare not in cluster.kubectl("get", "nodes,noderegistrations", "-oname").stdout


def test_an_owner_pauses_and_resumes(browser, address, cluster, gpufleet, undo):
    def spec(kind, name):
        return json.loads(cluster.kubectl("get", kind, name, "-ngpufleet-system", "-ojsonpath={.spec}").stdout)

    def give_to(owner):
        change = json.dumps({"spec": {"owner": owner, "ownerId": owner and spec("users.gpufleet.io", owner)["id"]}})
        cluster.kubectl("patch", "noderegistration", cluster.node, "--type=merge", "-p", change)

    def cordoned():
        return cluster.kubectl("get", "node", cluster.node, "-ojsonpath={.spec.unschedulable}").stdout == "true"

    key = json.loads(gpufleet("user add web-owner -o json"))["key"]
    undo(gpufleet, "user remove web-owner")
    undo(give_to, spec("noderegistration", cluster.node)["owner"])
    undo(gpufleet, f"node resume {cluster.node} --hold owner")
    give_to("web-owner")
    with browsing.tab(browser, address, **browsing.PHONE) as page:
        browsing.sign_in(page, key)
        status = page.locator("summary .badge")
        expect(page.locator(".card")).to_have_count(4)
        page.get_by_role("button", name="Pause node").tap()
        expect(status).to_have_text("◐ draining")
        assert cordoned()
        page.get_by_role("button", name="Resume node").tap()
        expect(status).to_have_text("● online")
        assert not cordoned()
        assert page.goto("/capacity").status == 403

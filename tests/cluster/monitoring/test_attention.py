"""What needs attention, through a real hub to the page, the command, the module and a real Prometheus.

No host runs. tests/slow/test_monitoring.py has real guardians and tunnels.
"""

import base64
import json
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.monitoring import certificates
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.records import Registration
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.registration import roster
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.usage import days
from ansible_collections.gpufleet.core.plugins.module_utils.kube.kubeconfig import current_context
from ansible_collections.gpufleet.core.plugins.module_utils.nodes import signs
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.access.tunnel_layout import METRICS_ADDRESS, PORTS
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.names import LENT_LABEL, SERVER_LABEL
from axe_playwright_python.sync_playwright import Axe
from cryptography import x509
from playwright.sync_api import expect

from gpufleet.hub.routes.monitoring import LARGEST_ANSWER
from lab import made_up
from lab.made_up import GPU
from lab.plane_hub import PlaneHub
from lab.prometheus import Prometheus
from lab.system import LabError, wait_until
from tests import browsing

pytestmark = pytest.mark.slow
MARKUP, PATIENCE = "<img src=x id=injected>", 90
LOAD = b'DCGM_FI_DEV_GPU_UTIL{gpu="0",node="another"} 50\n'


def served(body, length=None):
    return b"HTTP/1.0 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (length or len(body), body)


class Tunnel:
    """Stands in for the far end of a node's forward, which says whatever its owner likes."""

    def __init__(self):
        self.answer = served(LOAD)
        for self.port in reversed(PORTS):
            with suppress(OSError):
                self.socket = socket.create_server((METRICS_ADDRESS, self.port))
                break
        threading.Thread(target=self._serve, daemon=True).start()

    def _serve(self):
        with suppress(OSError):
            while True:
                with self.socket.accept()[0] as client, suppress(OSError):
                    client.recv(1024)
                    client.sendall(self.answer)


@pytest.fixture(scope="module")
def tunnel():
    made = Tunnel()
    yield made
    made.socket.shutdown(socket.SHUT_RDWR)
    made.socket.close()


@pytest.fixture(scope="module")
def hub(plane, tunnel):
    made = PlaneHub(plane)
    store, day_ago = made.store, time.time() - 86400
    store.save(Registration(name="dgx", owner="admin", tunnel_port=tunnel.port))
    store.save(Registration(name="laptop", owner="admin", lent=True))
    made.register("server", "gone")
    assert roster.synchronise(store)["dgx"] == tunnel.port
    cards = [{"state": "failed", "reason": f"it said {MARKUP}"}, {"pods": ["nlp/notebook"]}, {}]
    nodes = {
        "server": made_up.node("server"),
        "dgx": made_up.node("dgx", {GPU: 3}, cards=cards),
        **{name: made_up.node(name, {GPU: 1}, ready="Unknown") for name in ("gone", "laptop")},
    }
    nodes["server"]["metadata"]["labels"][SERVER_LABEL] = "true"
    nodes["laptop"]["metadata"]["labels"][LENT_LABEL] = "true"
    nodes["server"]["metadata"]["annotations"][signs.CERTIFICATES] = signs.text({"admin": day_ago + 3 * 86400})
    nodes["dgx"]["metadata"]["annotations"][signs.IDLE] = signs.text({"0000:02:00.0": day_ago})
    made_up.create(store.api, *nodes.values())
    with made:
        yield made


def found(hub):
    return [(item["level"], item["kind"], item["node"]) for item in hub.get("/api/v1/attention").json()]


def test_the_command_the_module_and_rest_agree(plane, hub):
    assert found(hub) == [
        ("fault", "card_failed", "dgx"),
        ("fault", "node_offline", "gone"),
        ("warning", "backup_old", None),
        ("warning", "certificate_ending", "server"),
        ("notice", "card_idle", "dgx"),
        ("notice", "node_offline", "laptop"),
    ]
    items = hub.get("/api/v1/attention").json()
    shown = subprocess.check_output([sys.executable, "-m", "gpufleet", "attention", f"--kubeconfig={plane.kubeconfig}"])
    assert all(item["message"] in shown.decode() and item["fix"] in shown.decode() for item in items)
    argv = [sys.executable, "-m", "ansible_collections.gpufleet.core.plugins.modules.attention_info"]
    options = json.dumps({"ANSIBLE_MODULE_ARGS": {"kubeconfig": str(plane.kubeconfig)}})
    assert json.loads(subprocess.check_output(argv, input=options, text=True))["attention"] == items


@pytest.fixture(scope="module")
def browser():
    with browsing.chromium() as started:
        yield started


@pytest.mark.parametrize("options", browsing.LOOKS.values(), ids=list(browsing.LOOKS))
def test_the_first_page_leads_to_what_needs_attention(browser, hub, options):
    with browsing.tab(browser, f"https://{hub.address}", **options) as page:
        browsing.sign_in(page, hub.admin_key)
        expect(page.locator("#pressing")).to_contain_text(f"GPU 0 of dgx has failed: it said {MARKUP}.")
        page.get_by_role("link", name="See all 4 faults and warnings").click()
        expect(page.locator("#attention li")).to_have_count(6)
        expect(page.locator("#attention li").first).to_contain_text(MARKUP)
        assert page.locator("#injected").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        assert [(each["id"], each["nodes"][0]["html"]) for each in Axe().run(page).response["violations"]] == []
        page.get_by_role("link", name="Show gone").click()
        expect(browsing.node_names(page)).to_have_text(["gone"])


def test_a_node_speaks_only_of_its_own_cards_and_only_so_much(hub, tunnel):
    tunnel.answer = served(b'gpufleet_node_offline{node="server"} 1\n' + LOAD + b"node_load1 9\n")
    assert hub.get("/api/v1/metrics/nodes/dgx").text.encode() == LOAD
    for tunnel.answer in (b"", b"SSH-2.0\r\n", served(LOAD, 999), served(LOAD * (LARGEST_ANSWER // len(LOAD) + 1))):
        assert hub.get("/api/v1/metrics/nodes/dgx").json()["code"] == "node_unreachable"
    tunnel.answer = served(LOAD)
    assert hub.get("/api/v1/metrics/nodes/nowhere").status == 404


def test_real_prometheus_raises_each_of_the_hubs_alerts_and_drops_it_again(plane, hub, tunnel, tmp_path):
    def await_alerts(*expected):
        with suppress(LabError):
            wait_until(lambda: server.firing().keys() == {*expected}, PATIENCE, "the alerts")
        assert server.firing().keys() == {*expected}, server.faults()

    api, key = hub.store.api, hub.add_user("prometheus", "viewer")
    with Prometheus(tmp_path, hub.address, key, hub.authority.read_text()).running() as server:
        lasting = [("CardFailed", "dgx"), ("NodeOffline", "gone"), ("LentNodeOffline", "laptop")]
        await_alerts(*lasting, ("BackupOld", ""), ("CertificateEnding", "server"), ("UsageNotCounted", ""))
        assert server.firing()["CardFailed", "dgx"] == "The card 0000:01:00.0 of dgx has failed."
        wait_until(lambda: server.values("DCGM_FI_DEV_GPU_UTIL", "node") == {("dgx",): 50}, PATIENCE, "the load")

        signs.record_backup(api, time.time())
        assert certificates.publish(api, "server") and not certificates.publish(api, "absent")
        part = days.Part(days.day_of(time.time()))
        counted = part.extended(days.start_of(part.day), days.start_of(part.day) + days.DAY, {}, "")
        days.save(api, counted)
        tunnel.answer = b""
        await_alerts(*lasting, ("NodeNotScraped", "dgx"))
        own = base64.b64decode(current_context(plane.kubeconfig).user["client-certificate-data"])
        ends = server.values("gpufleet_certificate_end_timestamp_seconds", "certificate", "node")
        assert ends.keys() == {("hub", ""), ("admin", "server"), ("authority", "server")}
        assert ends["admin", "server"] == x509.load_pem_x509_certificate(own).not_valid_after_utc.timestamp()

        hub.process.kill()
        await_alerts(("HubDown", ""))

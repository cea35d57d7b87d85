"""The readers open what earlier releases wrote. Never change a sample to make one of these pass.

The samples came from the product's own writers, on synthetic machines and a real API server.
"""

import json
import re
import shutil
import syslog
from dataclasses import replace
from datetime import date
from types import SimpleNamespace

import pytest
import yaml
from ansible_collections.gpufleet.core.plugins.module_utils.base import audit
from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils.cluster import age, audit_log, records
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.capacity import clusters
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.data import folders, keeper
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.data import settings as data_settings
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.data.blobs import DiskBlobs
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.gpu_operator import chart
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.identity import (
    accounts,
    authenticators,
    provider,
    sessions,
    ssh_access,
)
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.kubevirt import release
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.operations import long_operations
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.pools import namespaces, pool, taint
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.pools import settings as pool_settings
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.registration import directory, lost_volumes
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.reservations import index
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.rollout import marks
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.sharing.settings import Settings
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.store import HubSettings
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.usage import report as usage_report
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.vms import objects as vm_objects
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.vms import record as vm_record
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.vms import views as vm_views
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.workloads import secrets as job_secrets
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.workloads import views, waits
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.workloads.record import Job
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.boot import grubby
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.guardian import mig_shapes, status
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.guardian import (
    settings as guardian_settings,
)
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.protection import firewall
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.registration import membership
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.runtime import presets
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.vfio import record, service_status
from ansible_collections.gpufleet.core.plugins.module_utils.host.engine import proxy, sealed
from ansible_collections.gpufleet.core.plugins.module_utils.host.engine.system import Host
from ansible_collections.gpufleet.core.plugins.module_utils.host.hardware import capture, inspection
from ansible_collections.gpufleet.core.plugins.module_utils.host.lifecycle.backup import archive, envelope
from ansible_collections.gpufleet.core.plugins.module_utils.nodes import addresses, card_states, holds, notices, signs
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.access import credentials, tunnels
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.vfio import mode_requests, passthrough_states
from ansible_collections.gpufleet.core.plugins.plugin_utils import backup_keys

from gpufleet import HostResult, HostStatus, Problem, Result, RunStatus
from gpufleet.cli.common import access
from gpufleet.guardian.cluster.node import label_patch
from gpufleet.guardian.daemon import Guardian
from gpufleet.guardian.decide.records import found_layouts
from gpufleet.guardian.hardware import cdi_spec
from gpufleet.guardian.owner import policy_file, reclaims, watcher
from gpufleet.systemd import Notifier
from tests.kube_fakes import Answering
from tests.promises import STORED, stored_objects
from tests.unit.host.lifecycle.uninstall.conftest import Machine
from tests.unit.hub.conftest import MemoryStore
from tools.sources import ROOT

OPENED = set()
SECOND = STORED.with_name("0.2.0")
GUARDIAN, RUN = "/var/lib/gpufleet/guardian", "/run/gpufleet-guardian"
HUB, MIRRORS = "hub.example:8443", {"k3s_mirror": "https://mirror.example/k3s"}
FIRST, THIRD, FOURTH, IN_VFIO = "0000:07:00.0", "0000:81:00.0", "0000:c1:00.0", "0000:61:00.0"
IN_MIG, RESERVED = "GPU-27832f1b-19d8-5863-8d9a-b91d3e2b7d17", "GPU-c10f1624-e72d-5060-a0df-aa0d56f11d8c"
POLICY = {"on_conflict": "evict", "grace": "2m", "quiet": "0s", "ignore": ["blender"]}


def opens(*names, version="1"):
    """The names and the version are those in docs/reference/formats.md."""
    OPENED.update((name, version) for name in names)
    return lambda test: test


def test_every_documented_format_has_a_sample():
    page = (ROOT / "docs/reference/formats.md").read_text()
    rows = re.findall(r"^\| (.*?) \| (.*?) \|", page, re.MULTILINE)
    documented = {(name, version.strip("`")) for cell, version in rows for name in re.findall("`(.*?)`", cell)}
    assert documented
    assert not documented - OPENED, "Add a sample under tests/promises/stored, and a test here that opens it."


@pytest.fixture
def host(host):
    shutil.copytree(STORED / "machine", host.root, dirs_exist_ok=True)
    return host


@pytest.fixture(scope="module")
def objects():
    return stored_objects()


@pytest.fixture
def store(objects):
    made = MemoryStore()
    for each in objects.values():
        made.api.apply(each)
    return made


@pytest.fixture(scope="module")
def secret():
    return yaml.safe_load((STORED / "credentials.yaml").read_text())


@opens("/var/lib/gpufleet/manifest.json")
def test_uninstall_works_from_the_manifest(host):
    machine = Machine(host)
    for path in ("/usr/local/bin/k3s", "/etc/theirs.conf"):
        host.put(path, "ours")
    steps = [step.summary for step in machine.preview().steps]
    assert {"remove /usr/local/bin/k3s", "restore /etc/theirs.conf"} <= set(steps)


@opens("/var/lib/gpufleet/boot-originals.json")
def test_boot_originals(host):
    assert grubby._load(host)["/etc/default/grub"]["text"] == "GRUB_CMDLINE_LINUX='rhgb'\n"


@opens("/var/lib/gpufleet/vfio.json", "/run/gpufleet-vfio/journal.json")
def test_modes(host):
    cards, journal = record.load_record(host).cards, record.load_journal(host)
    assert cards[IN_VFIO].earlier["0000:61:00.1"].driver == "snd_hda_intel"
    assert (journal.mode, journal.cards, journal.touched, journal.goal.record.cards) == ("vfio", [IN_VFIO], True, cards)


@opens("/etc/gpufleet/hub.json", "/etc/gpufleet/presets.json", "/etc/gpufleet/protection.json")
def test_a_nodes_settings(host):
    assert membership.read_membership(host)[:2] == ("gpu-1", (HUB,))
    assert presets.read_presets(host) == MIRRORS
    rules = firewall.ruleset(firewall.read_config(host), [])
    assert re.search(r"192\.0\.2\.0/24.* goto opened", rules) and re.search(r"198\.51\.100\.0/24.* goto refuse", rules)


@opens("/etc/gpufleet/policy.yaml", f"{GUARDIAN}/last-good-policy.json", f"{GUARDIAN}/reclaims.json")
def test_the_owners_wishes(host):
    policy = policy_file.parse(host.read_bytes(guardian_settings.POLICY), "")
    assert policy.written().items() >= POLICY.items() and policy.hours
    assert watcher.OwnerWatcher(host, list)._remembered() == policy
    assert reclaims.read(host) == {FOURTH: None, "0000:e1:00.0": 1790000000}


@opens("/etc/gpufleet/guardian.json", f"{GUARDIAN}/sharing.json", f"{RUN}/cards.json")
def test_the_guardian_starts_where_it_stopped(host):
    settings = guardian_settings.from_text(host.read(guardian_settings.CONFIG), "")
    assert (settings.node_name, settings.ignored_xids) == ("gpu-1", (94,))
    decider = Guardian(replace(settings, metrics_address=""), host, Notifier())._decider
    assert decider.cards.all()[0].facts.uuid == IN_MIG
    assert decider.record()["in_use"] == [THIRD]
    kept = decider.planner.record()
    assert found_layouts(kept) == {IN_MIG: None}
    assert (kept["mig"]["mig_label"], kept["mig"]["reserved"][RESERVED]["name"]) == ("first", "CertainOne")
    assert kept["time-slicing"]["sharing"]["default_slicing"] == "time-slice-2"


@opens(f"{GUARDIAN}/cdi-shared.json")
def test_a_spec_is_made_from_the_shared_part_while_the_toolkit_fails(host):
    library = "/usr/lib/libcuda.so.550.163.01"
    for path in (library, "/dev/nvidiactl", "/dev/nvidia-uvm", "/dev/nvidia0"):
        host.put(path)
    made = cdi_spec.make(host, "550.163.01", [cdi_spec.Entry(RESERVED, FIRST, 0)], all_answer=False)
    assert made.spec["containerEdits"]["mounts"][0]["hostPath"] == library


@opens(f"{RUN}/status.json", f"{RUN}/users.json")
def test_the_guardians_status(host, monkeypatch):
    monkeypatch.setattr(status, "is_running", lambda pid: True)
    cards = status.live_status(host)["cards"]
    assert [card["state"] for card in cards] == ["free", "free", "busy", "kept"]
    assert cards[2]["processes"][0]["name"] == "train"


@opens("~/.config/gpufleet/login.json")
def test_login(tmp_path, monkeypatch, secret):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    access.login_path().parent.mkdir()
    shutil.copyfile(STORED / "login.json", access.login_path()).chmod(0o600)
    login = access.read_login()
    assert (login.user, login.addresses, login.key) == ("ann", [HUB], secret["gfk1_"])


@opens("result.json", "gpufleet-audit")
def test_what_only_other_programs_read_is_still_written_with_every_field(monkeypatch):
    sample = json.loads((STORED / "result.json").read_text())
    host = sample.pop("hosts")["gpu-1"]
    typed = {"status": HostStatus(host["status"]), "problems": tuple(Problem(**each) for each in host["problems"])}
    hosts = {"gpu-1": HostResult(**host | typed)}
    written = Result(playbook="prepare", status=RunStatus.FAILED, check=False, hosts=hosts).to_dict()
    assert written.items() >= sample.items() and written["hosts"]["gpu-1"].items() >= host.items()

    lines, entry = [], json.loads((STORED / "audit.json").read_text())
    monkeypatch.setattr(syslog, "syslog", lambda _, line: lines.append(json.loads(line)))
    audit.record(entry["by"], "", "token.create", entry["subject"], owner="ann", expires=entry["expires"])
    assert lines[0].items() >= entry.items()


@opens("gft1_", "gfk1_", "gfm1_", "gfs1_", "gfl1_")
@opens("User", "RegistrationToken", "NodeRegistration", version="gpufleet.io/v1")
def test_each_credential_opens_its_record(store, secret):
    assert authenticators.by_access_key(store, credentials.parse_key(secret["gfk1_"])).role == "owner"
    token = credentials.parse_token(secret["gft1_"])
    assert (token.addresses, authenticators.by_token(store, token).token.node) == ((HUB,), "gpu-1")
    node = store.get(records.Registration, authenticators.by_machine_key(store, f"{secret['gfm1_']}@gpu-1").name)
    assert (node.owner, node.lent, node.remote_admin, node.tunnel_port) == ("ann", True, True, 22000)
    for kind in ("gfs1", "gfl1"):
        assert sessions.authenticate(store, sessions.parse(secret[f"{kind}_"], kind)).name == "ann"


@opens("NameReservation", "NodeHoldSet", version="gpufleet.io/v1")
def test_what_is_kept_of_a_removed_node(store):
    assert store.get(records.Reservation, "gpu-2").owner == "ann"
    assert holds.describe(store.get(records.KeptHolds, "gpu-2").holds["admin"]) == "admin (root): a failing fan"


@opens("Operation", version="gpufleet.io/v1")
def test_operation(objects):
    operation = long_operations.view(objects["Operation", "pool.team-a.1"])
    assert (operation["kind"], operation["state"], len(operation["log"])) == ("pool-set", "succeeded", 2)


@opens("GpuReservation", version="gpufleet.io/v1")
@opens("gpufleet-reservations")
def test_reservations(store):
    (found,) = index.read(store)
    assert (found.display_name, found.namespaces, found.cards[0].key) == (
        "CertainOne",
        ("team-a",),
        ("gpu-1", RESERVED),
    )
    assert index.synchronise(store) == 1, "the index would be another"


@opens("gpufleet-hub", "gpufleet-tunnels", "gpufleet-sharing", "gpufleet-taint", "gpufleet-clusters")
def test_the_clusters_settings(store, objects):
    assert (store.settings().addresses, store.settings().variables) == ([HUB], MIRRORS)
    assert tunnels.Reports(objects["ConfigMap", "gpufleet-tunnels"]["data"]).endpoint()["port"] == 2222
    sharing = Settings.from_object(objects["ConfigMap", "gpufleet-sharing"])
    assert (sharing.default_slicing, sharing.mig("first").name) == ("time-slice-2", "first")
    assert taint.is_on(store.api)
    api = answering(objects["Secret", "gpufleet-clusters"])
    assert clusters.connect("east", clusters.stored(api)["east"]).server == "east.example:6443"


@pytest.mark.parametrize("read", [HubSettings.from_object, lambda found: directory.read(answering(found))])
def test_a_later_format_of_the_hubs_settings_is_not_taken_for_this_one(objects, read):
    later = {**json.loads(objects["ConfigMap", "gpufleet-hub"]["data"]["hub.json"]), "version": 2}
    with pytest.raises(FleetError, match="no hub of this release"):
        read({"data": {"hub.json": json.dumps(later)}})


def answering(found):
    return Answering(lambda *_: found)


@opens("hold.gpufleet.io/HOLDER", "gpufleet.io/cards", "gpufleet.io/guardian-labels", "gpufleet.io/passthrough")
def test_a_nodes_annotations(objects):
    node = objects["Node", "gpu-1"]
    assert [holds.describe(hold) for hold in holds.read(node)] == ["owner (ann): training"]
    first, second, *_ = card_states.read(node)
    assert (first["address"], len(first["instances"]), second["reservation"]) == (FIRST, 7, "CertainOne")
    assert card_states.sharing(node)["mig_state"] == "success"
    assert [card["address"] for card in passthrough_states.in_vfio(node)] == [IN_VFIO]
    removal = label_patch({}, node["metadata"]["labels"], node["metadata"]["annotations"])["metadata"]["labels"]
    assert "nvidia.com/gpu.product" in removal and "nvidia.com/mig.config" not in removal


@opens("gpufleet.io/kubevirt", "gpufleet.io/pool-version", "gpufleet.io/gpu-operator-format")
def test_the_marks_on_namespaces(store, objects):
    installed = release.recorded(objects["Namespace", "kubevirt"])
    assert (installed.release, installed.objects) == (
        "v1.9.0",
        [["apps/v1", "Deployment", "kubevirt", "virt-operator"]],
    )
    assert namespaces.find(store.api, "team-a")
    assert pool.counted(objects["ResourceQuota", "gpufleet-pool"]).quota == {"nvidia.com/gpu": 2}
    assert chart.is_ours(objects["Namespace", "gpu-operator"])


@opens("gpufleet.io/upgrade")
def test_the_note_to_an_owner(objects):
    wanted = {"gpufleet": "0.1.0", "k3s": "v1.36.5+k3s1", "driver": {"branch": "620"}}
    assert notices.waiting(objects["Node", "gpu-1"]) == wanted


@opens("/etc/gpufleet/proxy.json")
def test_the_proxy(host):
    found = proxy.load(host.root)
    assert (found.login, found.bypasses("a.example.org"), found.bypasses("10.43.0.1")) == ("ada:made-up", True, True)


@opens("backup.json")
def test_a_backup():
    description, token = archive.read(STORED / "backup.tgz")
    assert (description.cluster_cidr, bool(token)) == ("10.42.0.0/16", True)


@opens("backup.json", version="2")
def test_an_encrypted_backup():
    described = envelope.read(SECOND / "backup.tgz")
    identity = backup_keys.opener(described, "", str(SECOND / "backup.key"))["identity"]
    inside = envelope.contents(SECOND / "backup.tgz", lambda content: age.decrypt(content, "", identity))
    assert archive.read(inside) == archive.read(STORED / "backup.tgz")


@opens(f"{GUARDIAN}/shapes.json", f"{RUN}/reclaims.json")
def test_mig_shapes_and_a_reclaim_that_waits_for_the_disk(host):
    shutil.copytree(SECOND / "machine", host.root, dirs_exist_ok=True)
    shapes = sealed.read(host.path(mig_shapes.SHAPES), 1, mig_shapes.cards_in)
    assert shapes[IN_MIG]["layout"] == [[2, 1, "1g.5gb"], [4, 4, "3g.20gb"]]
    assert reclaims.read(host) == {FIRST: None}


@opens("gpufleet.io/public-addresses", "gpufleet.io/pool-settings")
def test_what_shapes_a_pools_network():
    node, namespace = (yaml.safe_load((SECOND / name).read_text()) for name in ("public-addresses.yaml", "pool.yaml"))
    assert addresses.published(node) == ["198.51.100.1/32"]
    assert pool_settings.read(namespace) == (["192.168.1.20/32", "team-b"], {"memory": "1Ti", "pods": "500"}, [])


@opens("gpufleet.io/mode-request", "gpufleet.io/mode-answer", "/run/gpufleet-vfio/status.json")
def test_a_card_on_demand(monkeypatch):
    node, host = yaml.safe_load((SECOND / "modes.yaml").read_text()), Host(SECOND / "machine")
    assert mode_requests.last(node)[1:3] == ("vfio", (IN_VFIO,))
    assert mode_requests.answer(node).refusal == ""
    assert [(card["address"], card["on_demand"]) for card in passthrough_states.in_vfio(node)] == [(IN_VFIO, True)]
    assert record.load_record(host).on_demand == {IN_VFIO: "10de:1ff2"}
    monkeypatch.setattr(service_status, "is_running", lambda pid: True)
    assert service_status.cards(host)[IN_VFIO]["pods"] == ["default/cad"]


@opens("UsageRecord")
def test_a_day_of_usage():
    sample = yaml.safe_load((SECOND / "usage.yaml").read_text())
    api = Answering(lambda method, path: {"items": [sample], "metadata": {}} if "?" in path else sample)
    query = usage_report.Query.of(date(2027, 1, 1), "2026-12-31", "2026-12-31", "user,pool,node,model,owner")
    assert [tuple(row.values()) for row in usage_report.read(api, query, 2e9)["rows"]] == [
        ("bob", "team-a", "gpu-1", "NVIDIA-A100-SXM4-40GB", "ann", 1.5),
        ("", "default", "dgx", "Tesla-T4", "", 0.25),
    ]


@opens(signs.IDLE, signs.CERTIFICATES, signs.BACKUP)
def test_the_times_for_monitoring():
    node, backup = yaml.safe_load_all((SECOND / "monitoring.yaml").read_text())
    assert signs.read(node, signs.IDLE) == {FIRST: 1798761600}
    assert signs.read(node, signs.CERTIFICATES) == {"admin": 1830297600, "authority": 2114121600}
    assert signs.backup_time(backup) == 1798675200


@opens("gpufleet.io/awaits-rollout")
def test_a_rollouts_taint():
    assert marks.is_tainted(yaml.safe_load((SECOND / "rollout.yaml").read_text()))


@opens("gpufleet.io/volume", "gpufleet.io/volume-successor")
def test_what_is_kept_of_a_lost_volume():
    claim, waiting = yaml.safe_load_all((SECOND / "volumes.yaml").read_text())
    assert lost_volumes._read_mark(claim)["state"] == lost_volumes.GONE
    sent = {}

    def request(method, _path, body=None):
        sent[method] = body
        return {"metadata": {"uid": "new"}}

    lost_volumes._replace(Answering(request), waiting)
    assert (sent["POST"]["spec"]["claimRef"]["name"], sent["POST"]["spec"]["hostPath"]["type"]) == (
        "checkpoints",
        "Directory",
    )


@opens("GpuJob", version="gpufleet.io/v1")
@opens(job_secrets.LABEL, waits.NAME)
def test_a_job_goes_on_waiting_with_its_checkpoint_and_its_secret():
    stored, secret, queue = yaml.safe_load_all((SECOND / "job.yaml").read_text())
    job, api = Job(stored), SimpleNamespace(get=lambda *_: queue, list=lambda *_, **__: [secret])
    assert (job.options.gpu, job.next_number, job.seconds_left(0)) == (2, 2, 3000)
    seen = views.view(job, waits.read(api))
    assert (seen["place"], seen["checkpointed"], seen["attempts"][0]["reason"]) == (
        3,
        "2027-01-01T01:05:00Z",
        "node-lost",
    )
    secret["metadata"]["resourceVersion"], deleted = "1", []
    api.delete = lambda _path, name, _options: deleted.append(name)
    for used in ([job.spec["secret"]], []):
        job_secrets.remove_unused(api, job.pool, used)
    assert deleted == [job.spec["secret"]]


@opens("GpuVm", version="gpufleet.io/v1")
@opens(vm_record.SECRET_LABEL)
def test_a_vm_keeps_its_rental_its_disk_and_its_secret():
    stored, secret = yaml.safe_load_all((SECOND / "vm.yaml").read_text())
    vm = vm_record.Vm(stored)
    seen = vm_views.view(vm, {})
    assert (seen["state"], seen["ends"], seen["disk_mib"]) == ("running", "2027-01-01T10:01:00Z", 102400)
    assert (vm_objects.disk_name(vm), vm.spec["secret"]) == ("vm-box-5f0c1", secret["metadata"]["name"])
    assert vm_record.SECRET_LABEL in secret["metadata"]["labels"]


@opens("/var/lib/gpufleet-hub/v1/CLUSTER/POOL/DIGEST", "gpufleet/v1/CLUSTER/POOL/", "tree")
def test_an_uploaded_folder(tmp_path):
    [folder] = (SECOND / "job-data" / keeper.LAYOUT).glob("*/*")
    folders.download(DiskBlobs(folder), "5ad987112e69380c8d2e79ddfbbac51e1f4137ad56086b4cd700be02726231ad", tmp_path)
    assert (tmp_path / "run").read_text() == "print(1)\n"


@opens(data_settings.SECRET, data_settings.KEY_PREFIX)
def test_where_the_jobs_data_is():
    found = data_settings.DataSettings.from_object(yaml.safe_load((SECOND / "job-data.yaml").read_text()))
    assert (found.port, found.bucket["bucket"]) == (8443, "lab-jobs") and found.key.startswith(data_settings.KEY_PREFIX)


@opens("gpufleet-capture.json")
def test_a_bundle():
    machine = Host(STORED / "capture")
    capture.check_format(machine)
    assert inspection.inspect(machine)["node_name"] == "gpu-1"


@opens(accounts.ANNOTATION, ssh_access.NAME, provider.NAME)
@opens("SignInBlock", "AuditRecord", version="gpufleet.io/v1")
def test_people_keep_their_pools_accounts_and_keys(monkeypatch):
    store = MemoryStore()
    for each in yaml.safe_load_all((SECOND / "people.yaml").read_text()):
        store.api.apply(each)
    monkeypatch.setattr(records, "timestamp", lambda: "2027-06-01T00:00:00Z")
    sam = store.get(records.User, "sam")
    assert (sam.pools, sam.former_pools, list(sam.live_keys)) == (["nlp"], ["vision"], ["0a1b2c3d4e"])
    accounts.synchronise(store)
    assert store.api.get(accounts.ACCOUNTS, "user-sam")
    store.api.each = store.api.list
    assert [(each["by"], each["details"]["pools"]) for each in audit_log.read(store.api)] == [("admin:root", ["nlp"])]
    found = provider.read(store.api)
    assert found.rights(["nlp-lab"])["pools"] == ["nlp"]
    assert store.get(records.SignInBlock, records.SignInBlock.name_for(found.issuer, "4711")).user == "joe"
    access = ssh_access.read(store.api)
    assert (access.shared, [(own.user, own.expires) for own in access.keys]) == (
        False,
        [("grace", "2027-04-01T00:00:00Z")],
    )

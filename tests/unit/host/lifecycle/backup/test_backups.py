"""A backup's file, where it may go, and what a restore refuses. Real restores are in tests/slow."""

import hashlib
import io
import stat
import tarfile

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import FleetError, Refused
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.k3s.install import plan_k3s
from ansible_collections.gpufleet.core.plugins.module_utils.host.engine import k3s_layout
from ansible_collections.gpufleet.core.plugins.module_utils.host.engine.manifest import Manifest
from ansible_collections.gpufleet.core.plugins.module_utils.host.lifecycle.backup import archive, restoring
from ansible_collections.gpufleet.core.plugins.modules.k3s import DEFAULTS
from ansible_collections.gpufleet.core.plugins.plugin_utils import backups

STATE = b"e" * 512 + hashlib.sha256(b"e" * 512).digest()
TOKEN = f"K10{'a' * 64}::server:made-up"
URL = "https://192.0.2.1:6443"
BACKUP = archive.Description(
    "2026-01-02T03:04:05Z", "v1.35.3+k3s1", URL, "a" * 64, "10.42.0.0/16", "10.43.0.0/16", {}, {"host_key": "saved"}
)
SERVER = {**DEFAULTS, "role": "server", "first": True, "lone": False, "config": {"node-ip": "192.0.2.1"}}
ETCD = f"{k3s_layout.DATA}/server/db/etcd"


def write(path, backup=BACKUP):
    (state := path.with_name("state")).write_bytes(STATE)
    with path.open("wb") as file:
        archive.write(file, backup, TOKEN, state)
    state.unlink()
    return path


@pytest.fixture
def saved(tmp_path):
    return write(tmp_path / "a backup.tar.gz")


def test_what_is_written_is_read(saved):
    assert archive.read(saved, state := io.BytesIO()) == (BACKUP, TOKEN)
    assert state.getvalue() == STATE


@pytest.mark.parametrize(
    "damage",
    [lambda b: b"", lambda b: TOKEN.encode(), lambda b: b[:-1], lambda b: b[:200], lambda b: b[:-8] + bytes(8)],
    ids=["empty", "other-file", "last-byte", "half", "checksum"],
)
def test_a_damaged_file_is_refused(saved, damage):
    saved.write_bytes(damage(saved.read_bytes()))
    with pytest.raises(FleetError, match="is damaged"):
        backups.source(str(saved))


@pytest.mark.parametrize(
    ("member", "old", "new", "message"),
    [
        ("backup.json", b'"version": 1', b'"version": 3', "newer gpufleet"),
        ("backup.json", b'"url"', b'"uri"', "damaged"),
        ("token", b"made-up", b"another", "token is not"),
        ("snapshot", b"eee", b"fff", "snapshot does not match"),
    ],
)
def test_each_part_is_checked(saved, member, old, new, message):
    with tarfile.open(saved) as tar:
        parts = [(info, tar.extractfile(info).read()) for info in tar]
    with tarfile.open(saved, "w:gz") as tar:
        for info, content in parts:
            tar.addfile(info, io.BytesIO(content.replace(old, new) if info.name == member else content))
    with pytest.raises(FleetError, match=message):
        archive.read(saved)


@pytest.mark.parametrize(
    ("typed", "message"), [("", "not set"), ("missing", "cannot be read"), (".", "cannot be read")]
)
def test_a_source_that_is_no_file_is_named(typed, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(FleetError, match=f"restore_src .*{message}"):
        backups.source(typed)


def test_only_this_clusters_backup_is_replaced(saved, tmp_path):
    assert backups.destination(f" {saved} ", BACKUP) == saved
    assert backups.destination(f"{tmp_path}/new/", BACKUP).name == "gpufleet-aaaaaaaa-20260102T030405Z.tar.gz"
    (notes := tmp_path / "notes").write_text("mine")
    for taken in (notes, notes / "below", write(tmp_path / "other", BACKUP._replace(ca_hash="b" * 64))):
        with pytest.raises(FleetError, match="backup_dest"):
            backups.destination(str(taken), BACKUP)


def test_a_backup_that_arrives_damaged_costs_no_good_one(saved):
    backups.keep(saved, write)
    assert stat.S_IMODE(saved.stat().st_mode) == 0o600
    with pytest.raises(FleetError, match="arrived damaged"):
        backups.keep(saved, lambda draft: draft.write_bytes(b"half"))
    assert archive.read(saved)[0] == BACKUP
    assert list(saved.parent.iterdir()) == [saved]


@pytest.fixture
def bare(host):
    host.put("/etc/os-release", "ID=debian\nVERSION_ID=13\n")
    host.put("/etc/hostname", "hub\n")
    host.put("/proc/sys/kernel/arch", "x86_64\n")
    return host


@pytest.fixture
def live(bare):
    bare.plan().put(k3s_layout.BINARY, b"k3s")
    for path in (f"{ETCD}/member/db", f"{k3s_layout.DATA}/server/db/snapshots/theirs", k3s_layout.NODE_PASSWORD):
        bare.put(path, "data")
    bare.put(k3s_layout.SERVER_TOKEN, TOKEN)
    bare.on("systemctl")
    bare.on("systemctl show", "LoadState=loaded")
    return bare


def step(host, consent=False, step="stop", **settings):
    plan = host.plan()
    options = {"backup": BACKUP._asdict(), "settings": SERVER | settings, "secrets": {}, "step": step}
    restoring.plan_step(plan, {**options, "allow_overwrite": consent, "kept_nodes": []}, bytes)
    return plan


def refusals(host, **options):
    with pytest.raises(Refused) as refused:
        step(host, **options)
    return [problem.code for problem in refused.value.problems]


def test_a_bare_server_needs_no_consent_and_gets_the_backups_release(bare):
    plan = step(bare)
    assert (plan.result["version"], plan.result["kept_node"], plan.warnings) == ("v1.35.3+k3s1", "", [])
    assert URL in step(bare, hub_address="192.0.2.9").warnings[0]


@pytest.mark.parametrize("first", [True, False])
def test_a_server_with_a_cluster_needs_consent(live, first):
    assert refusals(live, first=first, consent="false") == ["live_cluster"]
    assert step(live, first=first, consent="true").result["kept_node"] == "hub"


def test_settings_that_the_data_cannot_take_are_refused_at_once(bare):
    assert refusals(bare, version="v1.35.2+k3s1", service_cidr="10.50.0.0/16") == ["fixed_setting", "version_skew"]
    assert refusals(bare, version="v1.37.0+k3s1") == ["version_skew"]
    assert step(bare, version="v1.36.5+k3s1").steps


def test_someone_elses_k3s_is_not_restored_over(bare):
    bare.put(f"{ETCD}/member/db")
    assert refusals(bare, consent=True) == ["foreign_kubernetes"]


def test_a_restore_that_was_cut_short_bars_site_and_goes_on(live):
    Manifest(live).set("settings", "tunnel", {"host_key": "earlier", "remote_admin": False})
    step(live, consent=True, first=False).apply()
    assert "systemctl disable --now k3s.service" in live.commands and live.exists(ETCD)
    with pytest.raises(Refused, match="cut short"):
        plan_k3s(live.plan(), SERVER, {}, None)

    step(live, first=False, step="empty").apply()
    (aside,) = live.path(k3s_layout.DATA).glob("before-restore-*")
    assert (aside / "etcd/member/db").read_text() == "data" and not live.exists(ETCD)
    assert live.exists(f"{k3s_layout.DATA}/server/db/snapshots/theirs")
    assert Manifest(live).section("settings")["tunnel"] == {"host_key": "saved", "remote_admin": False}
    plan_k3s(live.plan(), SERVER, {}, None)

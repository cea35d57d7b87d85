"""Each state file, damaged in each way. The guardian's own files are tested with the guardian."""

import errno
import json
import random

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import FleetError, Refused
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.boot import grubby
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.registration import removal
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.registration.membership import (
    HUB_FILE,
    Membership,
    read_membership,
)
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.runtime.presets import PRESETS, read_presets
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.runtime.proxy_settings import plan_proxy
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.vfio import boot, record
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.vfio.binding import Binding
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.vfio.layout import (
    BOOT_SCRIPT,
    JOURNAL,
    RECORD,
)
from ansible_collections.gpufleet.core.plugins.module_utils.host.engine import proxy, stored
from ansible_collections.gpufleet.core.plugins.module_utils.host.engine.manifest import MANIFEST, SECTIONS, Manifest
from ansible_collections.gpufleet.core.plugins.module_utils.host.engine.names import joined_name

from tests.runtime import needs_runtime
from tests.unit.host.lifecycle.uninstall.test_removal import ALL, UNITS, install, roles

CARD = "0000:41:00.0"
CARDS = record.Record({CARD: record.Entry({CARD: "10de:20b0"}, {CARD: Binding("nvidia")})})
MEMBER = Membership("ws", ("hub.invalid:8443",), "pin")
READERS = {
    MANIFEST: lambda host: [Manifest(host).section(name) for name in SECTIONS],
    HUB_FILE: read_membership,
    PRESETS: read_presets,
    proxy.CONFIG: lambda host: proxy.load(host.root),
    RECORD: record.load_record,
    grubby.ORIGINALS: grubby._load,
}


def misshapen(content, chance):
    """Valid JSON of the right version, in which one part is a number."""
    data = json.loads(content)
    return json.dumps({**data, chance.choice(sorted(data.keys() - {"version"})): chance.random()}).encode()


DAMAGES = {
    "truncated": lambda content, chance: content[: chance.randrange(len(content) - 2)],
    "garbage": lambda content, chance: chance.randbytes(chance.randrange(1, 200)),
    "zeroed": lambda content, chance: bytes(len(content)),
    "other JSON": lambda content, chance: chance.choice([b"[]", b"null", b"7", b'"x"', b"{}", b'{"version": "1"}']),
    "nested without end": lambda content, chance: b"[" * 100_000,
    "only a version": lambda content, chance: b'{"version": 1}',
    "misshapen": misshapen,
    "missing": lambda content, chance: None,
}


def damage(host, path, way, seed=0):
    content = DAMAGES[way](host.read_bytes(path), random.Random(f"{path} {way} {seed}"))
    host.path(path).unlink() if content is None else host.put(path, content)


def drop_copies(host):
    for path in READERS:
        host.path(path + stored.COPY).unlink()


@pytest.fixture
def lent(machine, before, monkeypatch):
    def vfio(plan):
        plan.state(RECORD, RECORD + stored.COPY, grubby.ORIGINALS, grubby.ORIGINALS + stored.COPY)
        plan.file(BOOT_SCRIPT, boot.script(CARDS))

    def no_hub(*_):
        raise FleetError("The hub cannot be reached.")

    monkeypatch.setattr(removal, "hub_client", no_hub)
    install(machine)
    machine.change("runtime", lambda plan: plan_proxy(plan, {"proxy": "http://proxy.invalid:3128"}))
    machine.change("node_registration", lambda plan: plan.stored(HUB_FILE, MEMBER.text))
    machine.change("vfio_mode", vfio)
    record.save(machine.host, CARDS)
    grubby._save(machine.host, {"/etc/default/grub": {"text": "old", "digest": "d"}})
    return machine


@pytest.mark.parametrize("path", READERS)
def test_a_damaged_file_reads_as_it_did(lent, path):
    host = lent.host
    content, sound = host.read_bytes(path), READERS[path](host)
    for way in DAMAGES:
        for seed in range(5):
            damage(host, path, way, seed)
            assert READERS[path](host) == sound, (way, seed)
            host.put(path, content)


@pytest.mark.parametrize("way", DAMAGES)
def test_with_every_file_damaged_an_uninstall_leaves_no_trace(lent, before, way):
    for path in READERS:
        damage(lent.host, path, way)
    assert lent.uninstall(**ALL).result["not_restored"] == []
    assert lent.state() == before


@needs_runtime
@pytest.mark.parametrize("way", DAMAGES)
def test_with_no_copy_it_removes_what_is_certainly_ours_and_says_what_is_left(lent, before, way):
    from gpufleet.cli.common import access

    host = lent.host
    theirs = (f"{UNITS}/gpufleet-backup.timer", "/etc/rancher/k3s/registries.yaml", "/var/lib/kubelet/config.json")
    for path in theirs:
        host.put(path, "theirs")
    host.put(JOURNAL, "{")
    drop_copies(host)
    for path in READERS:
        damage(host, path, way)
    assert access.this_node(host) == "ws"
    assert list(record.load_record(host).cards) == [CARD]

    undone = " ".join(lent.uninstall(**ALL).result["not_restored"])
    assert "the packages that it installed" in undone
    assert not {"k3s-agent.service", "gpufleet-nvidia.service"} & (lent.active | lent.enabled)
    left = {f"/{path}" for path in lent.state().keys() - before.keys() if host.path(path).is_file()}
    originals = {path for path in left if path.startswith("/var/lib/gpufleet/backups/")}
    if way != "misshapen":
        assert [host.read(path) for path in originals] == ["theirs"]
        assert min(originals) in undone
    assert left - originals <= set(theirs)
    assert host.read(theirs[0]) == "theirs"
    assert way == "misshapen" or left - originals == set(theirs)


def test_a_rebuilt_manifest_still_guards_a_server_and_spares_a_foreign_k3s(machine, before):
    install(machine, "server")
    stored.remove(machine.host.path(MANIFEST))
    with pytest.raises(Refused, match="--delete-cluster"):
        machine.uninstall(force=True)
    for path in (f"{UNITS}/k3s.service", "/etc/rancher/k3s/config.yaml"):
        machine.host.put(path, "theirs")
    machine.uninstall(force=True, delete_cluster=True, **ALL)
    assert "k3s.service" in machine.active
    assert machine.host.exists("/var/lib/rancher/k3s/server/db") and machine.host.exists("/usr/local/bin/k3s")


def test_an_install_goes_on_from_a_rebuilt_manifest_at_the_same_version(lent):
    lent.host.on("/usr/local/bin/k3s --version", "k3s version v1.35.2+k3s1 (abc)")
    stored.remove(lent.host.path(MANIFEST))
    lent.change("runtime", roles(lent)["runtime"])
    assert json.loads(lent.host.read(MANIFEST))["inputs"]["/usr/local/bin/k3s"] == "v1.35.2+k3s1 "
    assert joined_name(lent.host) == "ws"


@pytest.mark.parametrize("harm", ["no copy yet", "truncated"])
def test_the_next_run_mends_a_file_and_its_copy(lent, harm):
    def run(plan):
        roles(lent)["runtime"](plan)
        plan_proxy(plan, {})
        plan.stored(HUB_FILE, read_membership(lent.host).text)

    sound = lent.state()
    for path in (MANIFEST, HUB_FILE, PRESETS, proxy.CONFIG):
        lent.host.path(path + stored.COPY).unlink() if harm == "no copy yet" else damage(lent.host, path, harm)
    lent.change("runtime", run)
    assert lent.state() == sound
    assert lent.change("runtime", run).steps == []


@pytest.mark.parametrize("path", READERS)
def test_a_later_releases_file_is_neither_passed_over_nor_replaced(lent, path):
    lent.host.put(path, '{"version": 2}')
    with pytest.raises(stored.Newer):
        READERS[path](lent.host)
    with pytest.raises(stored.Newer):
        lent.change("runtime", lambda plan: plan.stored(path, '{"version": 1}'))
    assert lent.host.read(path) == '{"version": 2}'


def test_a_proxy_that_was_taken_away_does_not_come_back_from_its_copy(lent):
    lent.change("runtime", lambda plan: plan_proxy(plan, {"proxy": ""}))
    assert proxy.load(lent.host.root) == proxy.Proxy()


def test_a_lost_proxy_does_not_keep_packages_from_being_removed(host):
    host.put(proxy.CONFIG, "{")
    host.on("apt-get")
    assert host.run("apt-get", "purge", "x").ok
    assert not host.run("apt-get", "install", "x").ok


@pytest.mark.parametrize("keep_cli", [False, True])
def test_a_full_disk_is_not_written_until_the_uninstall_has_made_room(lent, before, monkeypatch, keep_cli):
    replace = stored.replace

    def no_room(path, *rest):
        """k3s' data fills the root disk, and the manifest its own."""
        in_the_way = MANIFEST if "manifest" in path.name else "/var/lib/rancher/k3s"
        if lent.host.exists(in_the_way):
            raise OSError(errno.ENOSPC, "No space left on device")
        replace(path, *rest)

    damage(lent.host, HUB_FILE, "truncated")
    monkeypatch.setattr(stored, "replace", no_room)
    lent.uninstall(keep_cli=keep_cli, **ALL)
    assert not Manifest(lent.host).rebuilt
    assert not Manifest(lent.host).section("settings")
    lent.uninstall(**ALL)
    assert lent.state() == before

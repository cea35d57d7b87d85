"""The commands, with a kubeconfig and through the hub, and the modules."""

import json
import signal
import ssl
import subprocess
import sys
import threading
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
import uvicorn
import yaml
from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import Denied
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.identity import tls
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.pools import namespaces
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.pools import settings as pool_settings
from ansible_collections.gpufleet.core.plugins.module_utils.kube.client import KubeClient
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.names import HUB_USER
from ansible_collections.gpufleet.core.plugins.module_utils.service import pools, sharing_inventory, taint
from ansible_collections.gpufleet.core.plugins.module_utils.service.core import Context
from ansible_collections.gpufleet.core.plugins.module_utils.service.people import users

from gpufleet import cli
from gpufleet.cli.common import access
from gpufleet.hub.__main__ import load_certificate
from gpufleet.hub.app import create_app

from .conftest import ADMIN, GPU, eventually, pod


@pytest.fixture(scope="module")
def hub(shared_world):
    """The service with its own narrow rights. Gives a login for a role."""
    identity, context = tls.own(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    shared_world.api.apply(identity.to_object())
    shared_world.api.apply(replace(shared_world.store.settings(), pin=identity.pin).to_object())
    load_certificate(shared_world.hub, context)
    app = create_app(KubeClient(shared_world.plane.kubeconfig_for(HUB_USER)))
    config = uvicorn.Config(app, port=0, lifespan="off", log_config=None, timeout_graceful_shutdown=1)
    config.load()
    config.ssl = context
    server = uvicorn.Server(config)
    threading.Thread(target=server.run, daemon=True).start()
    eventually(lambda: server.started)
    address, logins = f"127.0.0.1:{server.servers[0].sockets[0].getsockname()[1]}", {}
    for role in ("admin", "owner"):
        logins[role] = access.Login(
            role, [address], identity.pin, users.add(Context(shared_world.store.api, ADMIN), role, role)["key"]
        )
    yield logins
    server.should_exit = server.force_exit = True


@pytest.fixture(params=["kubeconfig", "hub"])
def gpufleet(request, world, monkeypatch, capsys, tmp_path):
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    way = ["--kubeconfig", str(world.plane.kubeconfig)] if request.param == "kubeconfig" else []
    if not way:
        access.save_login(request.getfixturevalue("hub")["admin"])

    def run(line, code=0):
        monkeypatch.setattr(sys, "argv", ["gpufleet", *line.split(), *way])
        capsys.readouterr()
        with pytest.raises(SystemExit) as ended:
            cli.main()
        out, err = capsys.readouterr()
        assert ended.value.code == code, err
        return SimpleNamespace(out=out, err=err, rows=[row.split() for row in out.splitlines()[1:]])

    run.way = request.param
    return run


@pytest.fixture
def worker(world, gpufleet):
    if gpufleet.way != "hub":
        yield
        return
    argv = [sys.executable, "-m", "gpufleet.worker", "--kubeconfig", world.plane.kubeconfig, "--name", "server"]
    with subprocess.Popen(argv, stdin=subprocess.DEVNULL) as process:
        yield
        process.kill()


def offline(world):
    """Nothing waits for the guardian of such a node."""
    node = world.node()
    world.patch(node, {"status": {"conditions": [{"type": "Ready", "status": "False"}]}}, "/status")
    return node


def converge_lists(world, dry_run=False, **lists):
    options = {"nodes": [], "pools": [], "reservations": [], "taint": None, "wait": False, "timeout": 1, **lists}
    return sharing_inventory.apply(world.ctx, options, dry_run)


def test_reservation_commands(world, gpufleet):
    node = offline(world)
    first, second, _ = world.uuids(node)
    assert "Planned: Reserve" in gpufleet(f"reservation set CertainOne --gpu {node}:0 -n team-a --dry-run").err
    assert gpufleet("reservation list").rows == []
    assert "no namespace team-a yet" in gpufleet(f"reservation set CertainOne --gpu {node}:0 --namespace team-a").err
    assert "in the reservation CertainOne" in gpufleet(f"reservation set Two --gpu {node}:0 -n team-a", 1).err
    assert "Write NODE:INDEX" in gpufleet(f"reservation set Two --gpu {node} -n team-a", 1).err
    gpufleet(f"reservation set CertainOne --gpu {node}:0,{node}:1 --exclusive")
    assert sorted(gpufleet("reservation list").rows) == [
        ["CertainOne", "team-a", "yes", f"{node}:0", first, "offline"],
        ["CertainOne", "team-a", "yes", f"{node}:1", second, "offline"],
    ]
    assert "Did you mean CertainOne?" in gpufleet("reservation delete certianone").err
    assert json.loads(gpufleet("reservation delete certainone -o json").out)["changed"]
    assert json.loads(gpufleet("reservation list -o json").out) == {"reservations": []}
    assert "See `gpufleet reservation list`" in gpufleet("reservation delete CertainOne").err


@pytest.mark.usefixtures("worker")
def test_pool_commands(world, gpufleet):
    name = f"by-{gpufleet.way}"

    def rows():
        return [row[1:] for row in gpufleet("pool list").rows if row[0] == name]

    assert "Planned" in gpufleet(f"pool set {name} --quota gpu=2 --dry-run").err
    assert rows() == []
    gpufleet(f"pool set {name} --quota gpu=2 --quota mig-1g.5gb=7")
    assert rows() == [[GPU, "0", "2", "ready"], ["nvidia.com/mig-1g.5gb", "0", "7", "ready"]]
    assert "mig-1g.5gb is left out" in gpufleet(f"pool set {name} --quota gpu=3 --dry-run").err
    assert gpufleet(f"pool set {name} --quota gpu=3").err.count("its quota goes from 7 to 0") == 1
    assert "is not a pool" in gpufleet(f"pool set {world.namespace()} --quota gpu=1", 1).err
    gpufleet(f"pool set {name} --quota gpu", 2)
    eventually(lambda: world.api.create(pod(name, name="train")))
    assert f"Planned: Delete the pool {name}" in gpufleet(f"pool delete {name} --dry-run").err
    assert f"Did you mean {name}?" in gpufleet(f"pool delete {name}s").err
    assert "holds 1 pod (train). Nothing was changed. Pass --yes" in gpufleet(f"pool delete {name}", 1).err
    if gpufleet.way == "hub":  # Kubernetes takes five seconds over a namespace, so once is enough.
        gpufleet(f"pool delete {name} --yes")
        assert rows() == []


@pytest.mark.usefixtures("worker")
def test_a_pools_change_has_the_same_answer_from_the_worker_as_from_a_kubeconfig(world, gpufleet):
    name = f"equal-by-{gpufleet.way}"
    planned = pools.put(world.ctx, name, {GPU: 1}, open=["10.1.0.0/24"], dry_run=True)
    assert json.loads(gpufleet(f"pool set {name} --quota gpu=1 --open 10.1.0.0/24 -o json").out) == planned
    planned = pools.delete(world.ctx, name, dry_run=True)
    assert json.loads(gpufleet(f"pool delete {name} -o json").out) == planned


def test_the_kubeconfig_and_the_taint_need_wide_rights(world, gpufleet, tmp_path):
    pool, node, file = world.pool({}), world.node(), tmp_path / "tenants.yaml"
    if gpufleet.way == "hub":
        for line in (f"pool kubeconfig {pool} --file {file}", "taint on", f"sharing verify {node}"):
            assert "Pass --kubeconfig" in gpufleet(line, 1).err
        assert not file.exists()
        return
    assert "no folder" in gpufleet(f"pool kubeconfig {pool} --file {file}/below", 1).err
    assert "not an https:// address" in gpufleet(f"pool kubeconfig {pool} --server hub.example", 1).err
    gpufleet(f"pool kubeconfig {pool} --file {file}")
    assert (file.stat().st_mode & 0o777, file.read_text()) == (0o600, gpufleet(f"pool kubeconfig {pool}").out)
    assert "exists" in gpufleet(f"pool kubeconfig {pool} --file {file} --rotate", 1).err
    assert "gpufleet-pool" in world.plane.kubectl("get", "quota", kubeconfig=file).stdout
    gpufleet("taint on")
    assert gpufleet("taint show").out == f"The taint is on. Tainted nodes: {node}.\n"
    gpufleet("taint off")
    assert gpufleet("taint show").out == "The taint is off. Tainted nodes: none.\n"


def test_an_owner_may_change_nothing_and_sees_no_pool_of_others(world, hub):
    owner = hub["owner"].client()
    assert world.pool({}) and owner.request("GET", "/pools") == []
    for area in ("reservations", "pools"):
        for method, path in (("GET", "/reservations"), ("PUT", f"/{area}/a"), ("DELETE", f"/{area}/a")):
            with pytest.raises(Denied, match="Only an admin"):
                owner.request(method, path, {} if method == "PUT" else None)


def test_an_inventorys_lists_are_checked_whole_before_any_change(world):
    node = offline(world)
    reservation = {"name": "One", "gpus": [f"{node}:0"], "namespaces": ["listed"]}
    wanted = {"taint": "true", "pools": [{"name": "listed", "quota": {GPU: 1}}], "reservations": [reservation]}
    unjoined = {**wanted, "reservations": [{**reservation, "gpus": ["later:0"]}]}
    for dry_run in (True, False):
        with pytest.raises(Denied, match="There is no node later"):
            converge_lists(world, **unjoined, dry_run=dry_run)
    joining = converge_lists(world, **unjoined, nodes=[{"name": "later"}], dry_run=True)
    assert "The reservation One cannot be checked yet" in joining["warnings"][0]
    assert not namespaces.find(world.api, "listed")
    results = [converge_lists(world, **wanted, dry_run=dry_run) for dry_run in (True, False) * 2]
    assert results[0]["changes"] == results[1]["changes"]
    assert [each["changed"] for each in results] == [True, True, False, False]


def test_the_modules_check_apply_and_then_change_nothing(world, tmp_path):
    node = offline(world)
    settings = {"open": ["10.1.0.0/24"], "limits": {"pods": "9"}, "allow": ["borrowing"]}
    modules = {
        "gpu_pool": {"name": "played", "quota": {GPU: 1}, "return_kubeconfig": True, **settings},
        "gpu_reservation": {"name": "Played", "gpus": [f"{node}:0"], "namespaces": ["played"]},
        "gpu_taint": {"enabled": True},
    }
    tasks = [
        {
            f"gpufleet.core.{module}": {**options, "kubeconfig": str(world.plane.kubeconfig)},
            "check_mode": check,
            "register": "ran",
            "failed_when": f"ran is failed or ran.changed != {changed}",
        }
        for module, options in modules.items()
        for check, changed in ((True, True), (False, True), (False, False))
    ]
    play = {"hosts": "localhost", "gather_facts": False, "tasks": tasks}
    (tmp_path / "play.yml").write_text(yaml.safe_dump([play]))
    argv = [Path(sys.executable).with_name("ansible-playbook"), "--diff", tmp_path / "play.yml"]
    done = subprocess.run(argv, input="", capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "* Create the pool played" in done.stdout
    assert pool_settings.read(namespaces.find(world.api, "played"))._asdict() == settings
    assert "token" not in done.stdout + done.stderr
    assert world.reserved() == {"Played": {world.uuids(node)[0]}}
    assert taint.describe(world.ctx) == {"enabled": True, "nodes": [node]}


@pytest.mark.usefixtures("worker")
def test_a_command_keeps_the_settings_that_it_does_not_name(world, gpufleet):
    name = f"kept-by-{gpufleet.way}"

    def stored():
        (found,) = (each for each in json.loads(gpufleet("pool list -o json").out)["pools"] if each["name"] == name)
        return found["quota"][GPU], found["open"], found["limits"], found["ceilings"]["memory"]

    assert "give it a --quota" in gpufleet(f"pool set {name} --open team-b", 1).err
    gpufleet(f"pool set {name} --quota gpu=1 --open 192.168.1.20,Team-B --limit memory=1T")
    gpufleet(f"pool set {name} --quota gpu=2")
    assert "Give a size with its unit" in gpufleet(f"pool set {name} --quota gpu=3 --limit memory=512", 1).err
    assert "Planned" in gpufleet(f"pool set {name} --open none --dry-run").err
    assert stored() == (2, ["192.168.1.20/32", "team-b"], {"memory": "1Ti"}, "1Ti")
    assert f"{name} has --open 192.168.1.20/32 --open team-b --limit memory=1Ti" in gpufleet("pool list").err
    for typed, left in (
        ("Data_Days=90", "data-days=90 --limit memory=1Ti"),
        ("data=1T --limit memory=Default", "data=1Ti --limit data-days=90"),
        ("none", ""),
        ("memory=1T", "memory=1Ti"),
    ):
        gpufleet(f"pool set {name} --limit {typed}")
        assert f"--open team-b{f' --limit {left}' * bool(left)}\n" in gpufleet("pool list").err
    gpufleet(f"pool set {name} --allow Borrowing --allow volumes_on_lent")
    assert "Give borrowing or volumes-on-lent" in gpufleet(f"pool set {name} --allow borowing", 1).err
    gpufleet(f"pool set {name} --limit none")
    assert "team-b --allow borrowing --allow volumes-on-lent" in gpufleet("pool list").err
    assert stored() == (2, ["192.168.1.20/32", "team-b"], {}, "272Gi")


def test_an_inventory_keeps_the_settings_that_it_does_not_name(world):
    def converge(**settings):
        changed = converge_lists(world, pools=[{"name": "declared", "quota": {}, **settings}])["changed"]
        return changed, *pool_settings.read(namespaces.find(world.api, "declared"))[:2]

    assert converge(open=["10.1.0.0/24"], limits={"pods": 9}) == (True, ["10.1.0.0/24"], {"pods": "9"})
    assert converge() == (False, ["10.1.0.0/24"], {"pods": "9"})
    assert converge(open=[]) == (True, [], {"pods": "9"})

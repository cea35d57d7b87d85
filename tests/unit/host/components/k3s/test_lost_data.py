"""What keeps a machine that has lost its cluster or its data from starting afresh, and what lets it."""

import os
import subprocess

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import Refused
from ansible_collections.gpufleet.core.plugins.module_utils.base.k3s_version import PINNED
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.k3s import certificates, data
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.k3s.install import plan_k3s
from ansible_collections.gpufleet.core.plugins.module_utils.host.engine import k3s_layout
from ansible_collections.gpufleet.core.plugins.module_utils.host.engine.manifest import Manifest
from ansible_collections.gpufleet.core.plugins.modules.k3s import DEFAULTS

from tests.kube_fakes import serve_on
from tests.runtime import needs_runtime

CLUSTER = {"url": "https://192.0.2.1:6443", "version": str(PINNED), "ca_hash": "a" * 64, "nodes": ["box"]}
OTHER = {**CLUSTER, "ca_hash": "b" * 64, "nodes": []}
MACHINES = {
    "agent": {"role": "agent", "first": False},
    "first": {"role": "server", "first": True},
    "further": {"role": "server", "first": False},
}
VOLUME = f"{k3s_layout.DATA}/storage/pvc-1_team_results/data"


@pytest.fixture(autouse=True)
def debian(host, monkeypatch):
    host.put("/etc/os-release", "ID=debian\nVERSION_ID=13\n")
    host.put("/etc/hostname", "box\n")
    host.put("/proc/sys/kernel/arch", "x86_64\n")
    host.on("systemctl", "LoadState=loaded\nUnitFileState=enabled")
    monkeypatch.setattr(certificates, "expiry", lambda host, path: 2**33 if host.exists(path) else None)


def member(host, kind, lost=False):
    role = MACHINES[kind]["role"]
    host.plan().put(k3s_layout.BINARY, b"k3s")
    Manifest(host).set("settings", "k3s", {"role": role, "node_name": "box"})
    host.put(k3s_layout.TOKEN_FILE, token(CLUSTER, role), 0o600)
    for path in (
        k3s_layout.NODE_PASSWORD,
        *([] if lost else [data.SIGNS[role], k3s_layout.KUBELET_CERTIFICATE, VOLUME]),
    ):
        host.put(path, "kept")


def token(cluster, role):
    return f"K10{cluster['ca_hash']}::{'server:secret' if role == 'server' else 'abcdef.0123456789abcdef'}"


def planned(host, kind, cluster=CLUSTER, **options):
    plan, machine = host.plan(), MACHINES[kind]
    settings = {**DEFAULTS, **machine, "lone": False, "config": {"node-ip": "192.0.2.1"}, **options}
    plan_k3s(plan, settings, {} if machine["first"] else cluster, token(cluster, machine["role"]))
    return plan


def refusal(*arguments, **options):
    with pytest.raises(Refused) as refused:
        planned(*arguments, **options)
    return refused.value.problems[0]


def place(plan, words):
    return next(index for index, step in enumerate(plan.steps) if words in step.summary)


@pytest.mark.parametrize("kind", MACHINES)
def test_a_machine_without_its_data_is_not_adopted_without_its_own_consent(host, kind):
    member(host, kind, lost=True)
    own, other = ("allow_new_cluster", "allow_rejoin")[:: 1 if kind == "first" else -1]
    problem = refusal(host, kind, **{own: "false", other: True})
    assert problem.code == "data_missing" and f"gpufleet_{own}=true" in problem.fix

    host.put(guard := data.guard_file(MACHINES[kind]["role"]), data.guard_text(MACHINES[kind]["role"]))
    plan = planned(host, kind, {**CLUSTER, "nodes": []}, **{own: "true"})
    assert place(plan, "start once without data") < place(plan, "start k3s") < place(plan, f"write {guard}")


def test_a_cluster_that_an_unguarded_server_founded_by_itself_is_not_adopted(host, monkeypatch):
    member(host, "first")
    serve_on(monkeypatch, host, lambda *_: {"items": []})
    host.put("/etc/gpufleet/hub.kubeconfig", '{"certificate-authority-data": "b2xk"}')
    host.put(k3s_layout.ADMIN_KUBECONFIG, "    certificate-authority-data: b2xk\n")
    assert planned(host, "first").steps
    host.put(k3s_layout.ADMIN_KUBECONFIG, "    certificate-authority-data: bmV3\n")
    assert refusal(host, "first").code == "data_missing"


def test_a_server_joins_afresh_only_once_etcd_has_let_it_go(host):
    member(host, "further", lost=True)
    assert "kubectl delete node box" in refusal(host, "further", allow_rejoin=True).fix


def test_a_server_that_a_restore_has_emptied_joins_unasked(host):
    member(host, "further", lost=True)
    host.put(data.guard_file("server"))
    Manifest(host).set("pending", k3s_layout.JOINING, True)
    plan = planned(host, "further")
    assert place(plan, "start once without data") < place(plan, "start k3s")


@pytest.mark.parametrize("kind", MACHINES)
def test_a_sound_machine_gains_the_guard_and_consent_does_nothing_to_it(host, kind):
    member(host, kind)
    plain, allowed = planned(host, kind), planned(host, kind, allow_new_cluster=True, allow_rejoin=True)
    assert [step.summary for step in plain.steps] == [step.summary for step in allowed.steps]
    assert place(plain, "gpufleet-data.conf") < place(plain, "from starting without its data")


@pytest.mark.parametrize("role", k3s_layout.UNITS)
def test_the_guards_command_fails_until_the_data_is_there(host, role):
    script = (
        data.guard_text(role).rpartition("/bin/sh -c ")[2].strip("'\n").replace(k3s_layout.DATA, k3s_layout.DATA[1:])
    )
    refused = subprocess.run(["sh", "-c", script], cwd=host.root, capture_output=True, text=True)
    assert refused.returncode == 1 and "is missing" in refused.stderr
    host.put(data.SIGNS[role])
    subprocess.run(["sh", "-c", script], cwd=host.root, check=True)


def test_an_agent_moves_with_consent_and_keeps_its_volumes(host):
    member(host, "agent")
    host.put(balancer := f"{k3s_layout.DATA}/agent/etc/k3s-agent-load-balancer.json")
    assert "gpufleet_allow_rejoin=true" in (fix := refusal(host, "agent", OTHER).fix) and "delete" not in fix

    plan = planned(host, "agent", OTHER, allow_rejoin=True)
    for words in ("forget", "join token"):
        plan.steps[place(plan, words)].apply()
    assert not any(map(host.exists, (balancer, k3s_layout.KUBELET_CERTIFICATE, k3s_layout.KUBELET_KUBECONFIG)))
    assert (host.read(VOLUME), host.read(k3s_layout.TOKEN_FILE)) == ("kept", token(OTHER, "agent"))
    assert "pvc-1_team_results" in plan.warnings[0]
    assert place(planned(host, "agent", OTHER), "join token"), "a run that was killed here needs no second consent"


def test_a_server_with_a_database_is_never_moved(host):
    member(host, "further")
    assert refusal(host, "further", OTHER, allow_rejoin=True).code == "other_cluster"


def survey(name, role="agent", **more):
    plain = {"problems": [], "node_name": name, "role": role, "first": False, "joined": False, "shared": {}}
    return {**plain, "wanted_version": "", "installed_version": "", "clock_offset": [-1, 1], **more}


def codes(elsewhere=(), **surveys):
    from ansible_collections.gpufleet.core.plugins.plugin_utils.compare import compare

    found = compare(surveys, 60, elsewhere)
    return {name: [problem.code for problem in problems] for name, problems in found.items() if problems}


BARE = survey("hub", "server", first=True, founds_unasked=True)


@needs_runtime
def test_any_trace_of_an_earlier_cluster_stops_every_host():
    stopped = {"hub": ["earlier_cluster"], "ws": ["earlier_cluster"]}
    assert codes(hub=BARE, ws=survey("ws")) == {}
    assert codes(hub=BARE, ws=survey("ws", joined=True)) == stopped
    assert codes(["left-out"], hub=BARE, ws=survey("ws")) == stopped
    assert codes(hub={**BARE, "traces": ["a key"]}, ws=survey("ws")) == stopped
    assert codes(hub={**BARE, "joined": True}, ws=survey("ws")) == stopped
    assert codes(hub={**BARE, "founds_unasked": False}, ws=survey("ws", joined=True)) == {}


@needs_runtime
def test_a_server_beside_living_ones_is_sent_to_them_and_may_then_join():
    living = {name: survey(name, "server", joined=True) for name in ("h2", "h3")}
    emptied = {**BARE, "founds_unasked": False, "joined": True, "lost_data": True}
    assert codes(hub=BARE, **living) == codes(hub=emptied, **living) == {"hub": ["second_cluster"]}
    assert codes(h2={**living["h2"], "first": True}, h3=living["h3"], hub=survey("hub", "server")) == {}


@needs_runtime
def test_the_controllers_files_count_if_they_are_this_servers(tmp_path):
    from ansible_collections.gpufleet.core.plugins.plugin_utils.earlier_cluster import traces

    key, config = tmp_path / "hub.admin-key", tmp_path / "kubeconfig"

    def found(address):
        return len(traces(str(key), str(config), [address, ""]))

    assert found("192.0.2.1") == 0
    config.write_text("clusters:\n- cluster:\n    server: https://192.0.2.1:6443\n- server: https://[2001:db8::1]:6443")
    assert (found("192.0.2.1"), found("2001:db8::1"), found("192.0.2.10")) == (1, 1, 0)
    key.write_text("key")
    assert found("192.0.2.1") == 2
    os.utime(config, (0, 0))
    key.rename(f"{key}.deleted-1~")
    assert found("192.0.2.1") == 0


@needs_runtime
def test_a_new_admin_key_keeps_the_old_one(tmp_path):
    from ansible_collections.gpufleet.core.plugins.action.admin_key import save

    for text in ("first", "second", "third"):
        save(tmp_path / "hub.admin-key", text)
    assert sorted(file.read_text() for file in tmp_path.glob("hub.*")) == ["first\n", "second\n", "third\n"]

import json
import re

import yaml

from gpufleet import Fleet
from lab.playbook import counting_calls
from tests.lab.states import HOSTS, roles_run, starts

SERVER = "/var/lib/rancher/k3s/server"


def secrets(lab):
    found = {
        "server token": lab.run("hub", f"cat {SERVER}/token").stdout.strip().rpartition(":")[2],
        "admin key": yaml.safe_load(lab.run("hub", "cat /etc/rancher/k3s/k3s.yaml").stdout)["users"][0]["user"][
            "client-key-data"
        ],
        "admin key as PEM": lab.run("hub", f"cat {SERVER}/tls/client-admin.key").stdout.splitlines()[1],
    }
    for node in HOSTS[1:]:
        found[f"{node}'s token"] = lab.run(node, "cat /etc/rancher/k3s/token").stdout.strip().rpartition(".")[2]
    assert all(len(secret) >= 16 for secret in found.values())
    return found


def test_check_mode_changes_nothing_on_bare_hosts(site):
    assert site.after_check == site.bare


def test_check_mode_names_what_the_real_run_then_does(site):
    for host in HOSTS:
        assert site.check.changes[host] == site.first.changes[host]
    listed = "\n".join(site.check.changes["ws"])
    for word in ("nvidia-open-kernel-dkms", "nvidia-container-toolkit", "/etc/rancher/k3s/config.yaml", "reboot"):
        assert word in listed
        assert word in site.check.output
    assert not any("reboot" in change for change in site.check.changes["a100"])


def test_a_second_run_changes_and_restarts_nothing(site, lab, play):
    before = starts(lab)
    with counting_calls(lab) as (env, calls):
        run = play("site", HOSTS, env=env)
    assert {host: counts["changed"] for host, counts in run.recap.items()} == dict.fromkeys(HOSTS, 0)
    assert starts(lab) == before
    assert (calls["ws"], calls["a100"]) == (1, 1)
    assert [roles_run(run, host) for host in HOSTS] == [set()] * 3


def test_no_secret_is_in_verbose_output_or_a_journal(site, lab):
    journals = "".join(lab.run(host, "journalctl --no-pager").stdout for host in HOSTS)
    assert "ansible-gpufleet.core.k3s" in journals
    for name, secret in secrets(lab).items():
        assert secret not in site.first.output, name
        assert secret not in journals, name


def test_agents_hold_no_server_token_and_no_admin_credential(site, lab):
    held = secrets(lab)
    for node in HOSTS[1:]:
        search = "grep -rlsF -f - /etc /var/lib/rancher /var/lib/gpufleet /var/lib/kubelet /root /home /tmp -D skip"
        others = [secret for name, secret in held.items() if not name.startswith(node)]
        assert lab.run(node, search, input="\n".join(others), check=False).stdout == ""
        assert lab.run(node, search, input=held[f"{node}'s token"], check=False).stdout == "/etc/rancher/k3s/token\n"


def test_a_deleted_node_joins_again_and_leaves_no_secret_in_artifacts(site, lab, tmp_path):
    lab.kubectl("delete", "node", "a100")
    result = Fleet(lab.inventory(HOSTS), artifacts=tmp_path / "kept").site(limit="a100", verbosity=3)
    assert result.ok, result.summary
    assert lab.kubectl("get", "node", "a100", "-o", "jsonpath={.status.allocatable.nvidia\\.com/gpu}").stdout == "4"
    kept = "".join(file.read_text(errors="replace") for file in (tmp_path / "kept").rglob("*") if file.is_file())
    assert "write a join token" in kept
    for name, secret in secrets(lab).items():
        assert secret not in kept, name


def test_join_tokens_are_revoked_and_agents_still_restart(site, lab):
    assert "bootstrap-token" not in lab.kubectl("get", "secrets", "-n", "kube-system").stdout
    lab.run("a100", "systemctl restart k3s-agent", timeout=120)


def test_secrets_are_encrypted_at_rest(site, lab):
    for kind in ("secret generic", "configmap"):
        lab.kubectl("create", *kind.split(), "at-rest", f"--from-literal=key=plain-{kind[:6]}")
    found = lab.run("hub", f"grep -rahoE 'plain-(secret|config)' {SERVER}/db").stdout
    lab.kubectl("delete", "secret,configmap", "at-rest")
    assert set(found.split()) == {"plain-config"}


def test_coredns_stays_on_the_servers_and_traefik_is_off(site, lab):
    pods = json.loads(lab.kubectl("get", "pods", "-n", "kube-system", "-o", "json").stdout)["items"]
    places = {(re.sub(r"(-\w+){2}$", "", pod["metadata"]["name"]), pod["spec"].get("nodeName")) for pod in pods}
    assert places == {("coredns", "hub"), ("metrics-server", "hub"), ("local-path-provisioner", "hub")}


def test_the_fetched_kubeconfig_works_from_another_machine(site, lab, play, tmp_path):
    file = tmp_path / "admin.kubeconfig"
    run = play("kubeconfig", HOSTS, "-vvv", "--diff", extra_vars={"gpufleet_kubeconfig_dest": str(file)})
    assert file.stat().st_mode & 0o777 == 0o600
    assert secrets(lab)["admin key"] not in run.output
    nodes = lab.run("ws", "/opt/k8s/kubectl --cache-dir /run/x --kubeconfig <(cat) get nodes", input=file.read_text())
    assert "a100" in nodes.stdout

import pytest
import yaml

from tests.lab.states import HOSTS, disk_state

CONFIG = "/etc/rancher/k3s/config.yaml"


def started_at(lab, host, unit):
    return lab.run(host, f"systemctl show -p InvocationID {unit}").stdout


def test_a_run_repairs_an_edited_config_a_stopped_unit_and_a_removed_package(site, lab, play):
    lab.run("a100", f"echo 'debug: true' >>{CONFIG}; dpkg --remove --force-depends nvidia-container-toolkit-base")
    lab.run("ws", "systemctl stop k3s-agent gpufleet-guardian; rm -r /opt/gpufleet/venv/lib/*/site-packages/rich")
    server = started_at(lab, "hub", "k3s")
    run = play("site", HOSTS)
    assert {f"write {CONFIG}", "restart k3s-agent.service"} <= set(run.changes["a100"])
    assert any("install nvidia-container-toolkit-base" in change for change in run.changes["a100"])
    assert {"start k3s-agent.service", "start gpufleet-guardian.service"} <= set(run.changes["ws"])
    assert run.changes["hub"] == []
    assert started_at(lab, "hub", "k3s") == server
    assert "debug" not in lab.run("a100", f"cat {CONFIG}").stdout
    lab.run("a100", "nvidia-ctk --version")
    lab.run("ws", "systemctl is-active k3s-agent && /opt/gpufleet/venv/bin/python -c 'import rich.table'")


def test_further_settings_reach_k3s_and_their_secrets_stay_hidden(site, lab, play):
    secret = "s3-secret-0123456789"
    settings = {"k3s_server_config": {"node-label": ["room=cellar"], "etcd-s3-secret-key": secret}}
    settings["gpufleet_k3s_mirror"] = f"http://mirror:{secret}@10.77.0.1/k3s"
    run = play("site", HOSTS, "--limit=hub", "--diff", "-vvv", extra_vars=settings)
    assert "room=cellar" in run.output
    assert secret not in run.output + lab.run("hub", "journalctl --no-pager").stdout
    assert secret in lab.run("hub", f"cat {CONFIG}.d/*").stdout
    assert "hub" in lab.kubectl("get", "nodes", "-l", "room=cellar").stdout
    play("site", HOSTS, "--limit=hub")
    assert lab.run("hub", f"ls {CONFIG}.d").stdout.split() == ["40-gpufleet-reserve.yaml"]


def test_certificates_are_renewed_before_they_end(site, lab):
    renew = "systemctl start gpufleet-certificates.service"
    lasts = "openssl x509 -noout -checkend 8640000 -in /var/lib/rancher/k3s/server/tls/serving-kube-apiserver.crt"
    before = started_at(lab, "hub", "k3s")
    lab.run("hub", renew)
    assert started_at(lab, "hub", "k3s") == before
    lab.run("hub", f"PYTHONPATH=/opt/lab python3 -m lab.guest.k3s.age 20 && ! {lasts}")
    lab.run("hub", f"{renew} && {lasts}")


def test_a_start_that_cannot_reach_the_server_ends_with_the_reason(site, lab, play):
    wrong = {"gpufleet_hub_address": "10.77.0.11:6553", "k3s_timeout": 8}
    play_k3s = ("site", HOSTS, "--limit=a100")
    lab.run("a100", "rm -f /var/lib/rancher/k3s/agent/etc/k3s-agent-load-balancer.json")
    run = play(*play_k3s, extra_vars=wrong, ok=False)
    assert "cannot reach https://10.77.0.11:6553" in run.results["a100"][-1]["msg"]
    play(*play_k3s)


@pytest.fixture
def stranger(lab):
    with lab.borrowed(["stranger=server"]):
        yield "stranger"


def test_bad_hosts_are_named_with_all_their_problems_and_do_not_stop_the_others(site, lab, play, stranger, tmp_path):
    inventory = yaml.safe_load(lab.inventory([*HOSTS, stranger]).read_text())
    nodes = inventory["gpufleet_nodes"]["hosts"]
    nodes[stranger] = inventory["gpufleet_servers"]["hosts"].pop(stranger) | {
        "gpufleet_node_name": "a100",
        "gpufleet_k3s_version": "v1.37.0+k3s1",
        "gpufleet_alow_reboot": True,
        "preflight_min_disk_gib": 999999,
    }
    (tmp_path / "hosts.yml").write_text(yaml.safe_dump(inventory))
    lab.run(
        stranger,
        """systemd-run --quiet python3 -m http.server 10250; ip route add 10.42.7.0/24 dev eth0
        mkdir /etc/kubernetes; touch /etc/kubernetes/kubelet.conf
        iptables -A INPUT -p tcp --dport 22 -j ACCEPT; iptables -P INPUT DROP""",
    )
    before = disk_state(lab, [stranger])
    lab.run("a100", "systemctl stop gpufleet-guardian")
    lab.link("ws", up=False)
    try:
        run = play("site", tmp_path / "hosts.yml", ok=False)
    finally:
        lab.link("ws", up=True)
    assert {problem["code"] for problem in run.problems(stranger)} == {
        *("no_gpu", "low_disk", "busy_port", "firewall", "network_overlap", "foreign_kubernetes"),
        *("duplicate_name", "bad_setting", "unknown_setting"),
    }
    assert all(problem["fix"] in run.results[stranger][-1]["msg"] for problem in run.problems(stranger))
    assert disk_state(lab, [stranger]) == before
    assert (run.recap["ws"]["unreachable"], run.recap[stranger]["failed"], run.recap["a100"]["failed"]) == (1, 1, 0)
    assert run.changes["a100"] == ["start gpufleet-guardian.service"]


def test_a_failing_server_does_not_stop_the_nodes(site, lab, play, tmp_path):
    inventory = yaml.safe_load(lab.inventory(HOSTS).read_text())
    inventory["gpufleet_servers"]["hosts"]["hub"]["ansible_port"] = 9
    (tmp_path / "hosts.yml").write_text(yaml.safe_dump(inventory))
    lab.run("a100", "systemctl stop gpufleet-guardian")
    run = play("site", tmp_path / "hosts.yml", "--ssh-extra-args=-oControlPath=none", "--limit=hub,a100", ok=False)
    assert (run.recap["hub"]["unreachable"], run.recap["a100"]["failed"]) == (1, 0)
    assert run.changes["a100"] == ["start gpufleet-guardian.service"]

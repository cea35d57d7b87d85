"""`maintain` over a server, two of the operator's nodes and an owner's. Each test builds on those before it."""

import base64
import json
import os

import pytest

from lab import aptrepo, pods
from lab.aptrepo import Package
from lab.playbook import started
from lab.system import wait_until
from tests.lab.rollouts import NEW_K3S, OLD_DRIVER, PROBE, Site

MOST_OUT, KERNEL, REPOSITORY = 2, "99.0.0-lab", "/srv/patches"
CONSENT = {"gpufleet_allow_reboot": True, "upgrade_max_unavailable": MOST_OUT}
ASKS_FOR_REBOOT = {"postinst": "#!/bin/sh\ntouch /run/reboot-required\n"}
BLOCK = "/etc/modprobe.d/hardening.conf"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    prefix = os.environ.get("LAB_PREFIX", "m")
    with Site(prefix, 3, {"gpufleet_lent": f"{{{{ inventory_hostname == '{prefix}3' }}}}"}).running(NEW_K3S) as made:
        made.canary, made.other, made.lent = made.nodes
        made.folder = tmp_path_factory.mktemp("maintain")
        old = [Package(name, "1") for name in ("lab-library", "nvidia-lab-tool", "lab-kernel")]
        offer(made, *old, Package("lab-library", "2", scripts=ASKS_FOR_REBOOT), Package("nvidia-lab-tool", "2"))
        for host in made.hosts:
            made.lab.run(host, f"dpkg -i {REPOSITORY}/*_1_all.deb")
        yield made


def offer(site, *packages):
    """From a repository on each host's own disk."""
    folder = site.folder / "repository"
    aptrepo.publish([aptrepo.build(package, site.folder / "built") for package in packages], folder)
    files = {file.name: base64.b64encode(file.read_bytes()).decode() for file in folder.glob("*.deb")}
    files["Packages"] = base64.b64encode((folder / "Packages").read_bytes()).decode()
    script = "".join(f"echo {content} | base64 -d >{REPOSITORY}/{name}\n" for name, content in files.items())
    source = f"echo 'deb [trusted=yes] file:{REPOSITORY} ./' >/etc/apt/sources.list.d/patches.list"
    for host in site.hosts:
        site.lab.run(host, f"mkdir -p {REPOSITORY} && {source} && sh -e", input=script)


def tasks(site, name, *steps):
    (file := site.folder / f"{name}.yml").write_text(json.dumps(steps))
    return str(file)


def good(site):
    motd = {"dest": "/etc/patched", "content": "{{ ansible_facts['hostname'] }}", "mode": "0644"}
    file = tasks(site, "good", {"name": "Say so", "ansible.builtin.copy": motd})
    return {"maintain_packages": "all", "maintain_tasks": file, "maintain_name": "first", **CONSENT}


def on_each(site, command):
    return {host: site.lab.run(host, command, check=False).stdout.strip() for host in site.hosts}


def boots(site):
    return on_each(site, "cat /proc/sys/kernel/random/boot_id")


def versions(site):
    return set(on_each(site, "dpkg-query -Wf '${Version} ' lab-library nvidia-lab-tool").values())


def rows(run, host):
    facts = (result.get("ansible_facts", {}) for result in run.results[host])
    return {row["node"]: row for each in facts for row in each.get("upgrade_rollout", {}).get("nodes", ())}


def taints(site):
    return site.kubectl("get", "nodes", "-o", "jsonpath={.items[*].spec.taints[*].key}")


def on_nodes(site, **variables):
    run = site.play("maintain", "--limit", ",".join(site.nodes), ok=False, **CONSENT, **variables)
    assert "awaits-rollout" not in taints(site)
    return rows(run, site.canary)


def test_check_mode_shows_the_packages_and_the_tasks_and_changes_nothing(site):
    files = "find /etc /var/lib/apt /var/lib/dpkg /var/lib/gpufleet/manifest.json -type f -printf '%p %T@\\n' | sort"
    before = on_each(site, files), boots(site)

    run = site.play("maintain", "--check", "--diff", **good(site))

    assert ((on_each(site, files), boots(site)), site.holds()) == (before, {})
    for host in site.hosts:
        assert {"upgrade lab-library from 1 to 2", "run good.yml"} <= set(run.changes[host])
    assert "+lab-library 2" in run.output and "/etc/patched" in run.output and "nvidia-lab-tool" not in run.output


def test_a_good_change_lets_a_job_end_and_reaches_every_node_within_max_unavailable(site):
    job = pods.spec("until [ -e /tmp/done ]; do sleep 1; done", gpus=1, node=site.canary, restartPolicy="Never")
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "job"}, "spec": job}
    site.kubectl("create", "-f", "-", input=json.dumps(pod))
    wait_until(lambda: site.kubectl("get", "pod/job", "-o", "jsonpath={.status.phase}") == "Running", 120, "the job")
    before, variables = boots(site), site.variables | PROBE | good(site)

    with site.watching() as history, started("maintain", site.lab.inventory(site.hosts), extra_vars=variables) as both:
        process, run = both
        for line in process.stdout:
            run.output += line
            if line.startswith("Waiting for jobs to end") and f"{site.canary}: pod default/job" in line:
                waiting = taints(site).count("awaits-rollout")
                site.kubectl("exec", "job", "--", "sh", "-c", "mkdir -p /tmp; touch /tmp/done", check=False)
                break

    assert run.code == 0, run.output
    assert (waiting, site.kubectl("get", "pod/job", "-o", "jsonpath={.status.phase}")) == (2, "Succeeded")
    assert (max(map(len, history)), set().union(*history)) == (MOST_OUT, set(site.hosts))
    assert (versions(site), on_each(site, "cat /etc/patched")) == ({"2 1"}, {host: host for host in site.hosts})
    assert [host for host, boot in boots(site).items() if boot == before[host]] == [site.lent]
    assert "Only its owner may reboot it" in rows(run, site.hub)[site.lent]["notes"][0]
    assert all(any(each.get("probe", "").startswith("a pod got") for each in run.results[node]) for node in site.nodes)
    assert (site.holds(), taints(site)) == ({}, "")


def test_a_second_run_changes_nothing(site):
    run = site.play("maintain", **good(site))

    assert not any(counts["changed"] for counts in run.recap.values()), dict(run.changes)
    assert [row["state"] for row in rows(run, site.hub).values()] == ["current"] * 3 + ["skipped"]


def test_a_kernel_without_the_module_is_never_booted(site):
    files = {f"boot/vmlinuz-{KERNEL}": "", f"usr/lib/modules/{KERNEL}/modules.dep": ""}
    image = Package(f"linux-image-{KERNEL}", "1", files=files, scripts=ASKS_FOR_REBOOT)
    offer(site, image, Package("lab-kernel", "2", depends=[image.name]))
    before = boots(site)

    found = on_nodes(site, maintain_packages="lab-kernel")

    assert [found[node]["state"] for node in site.nodes] == ["failed", "postponed", "postponed"]
    assert f"Kernel {KERNEL} would boot next, and has no NVIDIA module" in found[site.canary]["reason"]
    assert (boots(site), site.driver(site.canary)) == (before, OLD_DRIVER)
    assert site.holds() == {site.canary: ["upgrade"]}
    assert [host for host, there in on_each(site, f"ls /boot/vmlinuz-{KERNEL}").items() if there] == [site.canary]
    site.lab.run(site.canary, f"dpkg --purge lab-kernel {image.name}")


def test_a_change_that_breaks_the_driver_stops_at_the_canary(site):
    block = {"dest": BLOCK, "content": "install nvidia /bin/false\n", "mode": "0644"}
    file = tasks(site, "bad", {"name": "Harden", "ansible.builtin.copy": block})

    found = on_nodes(site, maintain_tasks=file, maintain_reboot="always", upgrade_timeout=15)

    assert [found[node]["state"] for node in site.nodes] == ["failed", "postponed", "skipped"]
    assert "0 of 3 cards answer" in found[site.canary]["reason"]
    assert [host for host, there in on_each(site, f"ls {BLOCK}").items() if there] == [site.canary]
    assert (site.holds(), site.driver(site.other)) == ({site.canary: ["upgrade"]}, OLD_DRIVER)


def test_a_reboot_that_the_check_of_the_file_cannot_see_is_stopped_too(site):
    tasks(site, "inner", {"ansible.builtin.reboot": {}})
    file = tasks(site, "outer", {"ansible.builtin.include_tasks": "{{ 'inner' }}.yml"})
    change = {"ansible.builtin.include_role": {"name": "gpufleet.core.maintain", "tasks_from": "change"}}
    play = tasks(
        site, "play", {"hosts": site.canary, "become": True, "roles": ["gpufleet.core.maintain"], "tasks": [change]}
    )
    before = boots(site)

    run = site.play(play, ok=False, maintain_tasks=file)

    assert ("Leave the reboot to gpufleet" in run.output, boots(site)) == (True, before), run.output


def test_a_run_that_mends_it_lifts_the_hold(site):
    file = tasks(site, "mend", {"name": "Mend", "ansible.builtin.file": {"path": BLOCK, "state": "absent"}})

    site.play("maintain", "--limit", site.canary, maintain_tasks=file, maintain_reboot="always", **CONSENT)

    assert (site.holds(), site.driver(site.canary)) == ({}, OLD_DRIVER)

"""Rentals from their request to their deletion."""

import json
import re
import subprocess
import sys
import time

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import Denied
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.pools import tenants
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.usage.attribution import LABEL
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.vms import endings, objects
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.vms.record import Vm
from ansible_collections.gpufleet.core.plugins.module_utils.kube.errors import Forbidden
from ansible_collections.gpufleet.core.plugins.module_utils.kube.paths import collection, member
from ansible_collections.gpufleet.core.plugins.module_utils.service import pools
from ansible_collections.gpufleet.core.plugins.module_utils.service.work import vm_states, vms

from lab import made_up
from lab.made_up import FOR_VMS, GPU
from tests.cluster.jobs.conftest import eventually
from tests.cluster.vms.conftest import Member
from tests.unit.cluster.vms.conftest import KEY


def path_of(vm):
    return member(Vm.collection(vm["pool"]), vm["name"])


def age(site, vm, **fields):
    """Moves times in its record, since no test waits for hours."""
    site.api.patch(f"{path_of(vm)}/status", {"status": fields})


def test_a_vm_gets_a_switched_card_and_keeps_its_disk_from_one_rental_to_the_next(site, ada):
    (ada.config / "setup.sh").write_bytes(b"\xef\xbb\xbfecho hunter2\r\n")
    made = ada.command("create", "--name", "Box", "--disk", "100G", "--startup-script", "setup.sh", "--no-wait")
    assert (made.returncode, made.stdout) == (0, "box\n"), made.stderr
    vm = ada.once({"pool": "alpha", "name": "box"}, "running")
    assert site.asked == [("vfio", ("0000:02:00.0",))]
    (pod,), (claim,) = site.pods().values(), site.api.list(objects.claims("alpha"))
    assert (pod["metadata"]["labels"][LABEL], pod["spec"]["containers"][0]["resources"]["limits"][FOR_VMS]) == (
        "ada",
        "1",
    )
    assert claim["spec"]["resources"]["requests"]["storage"] == "100Gi"
    eventually(lambda: pools.listing(ada.session)[0]["used"] == {GPU: 1})
    readable = [
        site.api.read(path_of(vm)),
        site.api.list(objects.machines("alpha")),
        site.api.list(objects.instances("alpha")),
    ]
    assert not any(secret in json.dumps(readable) for secret in ("hunter2", "PRIVATE KEY"))

    site.workers["first"].kill()
    assert "now ends at" in ada.command("extend", "--hours", "30m").stderr
    site.start_worker("first")
    assert "box is stopped. It is kept until" in ada.command("stop").stderr
    assert (site.pods(), site.claims()) == ({}, [claim["metadata"]["name"]])
    assert "`gpufleet vm start box` starts it" in ada.command("ssh").stderr
    assert "for 8h30m" in ada.command("start", "--no-wait").stderr
    ada.once(vm, "running")
    assert (site.claims(), len(site.asked)) == ([claim["metadata"]["name"]], 1)

    assert "--yes" in ada.command("delete", "box").stderr
    assert ada.command("delete", "box", "--yes").returncode == 0
    assert (site.pods(), site.claims(), site.api.list(objects.machines("alpha"))) == ({}, [], [])
    eventually(lambda: not site.api.list(collection("v1", "Secret", "alpha")))


def test_the_end_of_a_rental_frees_the_card_for_the_next_and_the_disk_goes_only_after_its_time(site, ada):
    first = ada.once(ada.create(), "running")
    second = site.cy.once(site.cy.create(), "waiting", "other work has the card")
    age(site, first, attempt={"started": time.time() - 3000})
    ada.once(first, "running", "Its rental ends in 10 minutes.")
    age(site, first, attempt={"started": time.time() - 3600})
    ended = ada.once(first, "stopped", endings.ENDED)
    assert ended["kept_until"] > time.strftime("%Y-%m-%d", time.gmtime(time.time() + 29 * 86400))
    site.cy.once(second, "running")
    with pytest.raises(Denied, match="begins another"):
        vms.extend(ada.session, "alpha", first["name"], 1)
    age(site, first, keptUntil=time.time() - 86400)
    eventually(lambda: ada.now(first)["kept_until"] >= ended["kept_until"])
    assert len(site.claims()) == 1
    age(site, first, keptUntil=time.time())
    eventually(lambda: not (vms.listing(ada.session) or site.claims()))


def test_hours_that_have_no_effect_are_told_and_the_advice_can_be_typed(ada):
    create = ("create", "--name", "short", "--no-wait", "--hours")
    assert ada.command(*create, "30m").returncode == 0
    vm = ada.once({"pool": "alpha", "name": "short"}, "running")
    again = ada.command(*create, "5").stderr
    assert "Its rental stays at 30m." in again
    (advice,) = {re.findall("`gpufleet vm (.*?)`", said)[0] for said in (again, vm["message"])}
    assert ada.command(*advice.split()).returncode == 0
    assert ada.now(vm)["rental_seconds"] == 9000


def test_an_evicted_vm_stays_stopped_even_if_kubectl_starts_it(site, ada):
    vm = ada.once(ada.create(), "running")
    site.api.evict("alpha", next(iter(site.pods())), {})
    ada.once(vm, "stopped", endings.EVICTED)
    machine = member(objects.machines("alpha"), vm["name"])
    site.api.patch(machine, {"spec": {"runStrategy": "Always"}})
    eventually(lambda: site.api.read(machine)["spec"]["runStrategy"] == "Halted" and not site.pods())
    assert len(site.claims()) == 1


def test_a_vm_stops_and_starts_whatever_kubectl_has_done_to_its_objects(site, ada):
    vm = ada.once(ada.create(), "running")
    machine = member(objects.machines("alpha"), vm["name"])
    site.api.delete(collection("v1", "Secret", "alpha"), site.api.read(path_of(vm))["spec"]["secret"])
    labels = site.api.read(machine)["spec"]["template"]["metadata"]["labels"]
    copy = made_up.pod("copy", namespace="alpha", phase="Pending", nodeSelector={"no": "node"})
    site.api.create({**copy, "metadata": {**copy["metadata"], "labels": labels}})
    site.api.patch(machine, {"metadata": {"ownerReferences": None}})
    vms.stop(ada.session, "alpha", vm["name"])
    ada.once(vm, "stopped")
    assert list(site.pods()) == ["copy"]
    site.api.delete(collection("v1", "Pod", "alpha"), "copy")

    other = ada.create(gpu=0)
    assert f"{vm['name']} is queued" in ada.command("start", "--no-wait").stderr
    ada.once(vm, "running")
    found = site.api.read(machine)
    assert (len(found["metadata"]["ownerReferences"]), "secretRef" in json.dumps(found["spec"])) == (1, False)

    ada.once(other, "running")
    site.api.patch(machine, {"metadata": {"ownerReferences": None}, "spec": {"template": {"metadata": None}}})
    vms.stop(ada.session, "alpha", vm["name"])
    ada.once(vm, "stopped")
    site.api.delete(machine)


def test_vms_that_wait_count_against_the_ceilings_and_keep_their_pool_from_deletion(site, ada):
    site.cy.once(site.cy.create(), "running")
    name = ada.create(disk="2T")["name"]
    with pytest.raises(Denied, match="of storage, and stopped VMs count too"):
        ada.create(disk="2T")
    with pytest.raises(Denied, match=rf"holds 1 VM \({name}\)"):
        pools.delete(site.ctx, "alpha", dry_run=True)
    admin = Member(site, "root", "beta", "admin")
    admin.GROUP = "pool"
    assert f"would go with their disks: {name}\n" in admin.command("delete", "alpha", "--dry-run").stderr
    for _ in range(int(pools.listing(ada.session)[0]["ceilings"]["vms"]) - 1):
        ada.create(disk="1G")
    with pytest.raises(Denied, match="of vms, and stopped VMs count too"):
        ada.create(disk="1G")


def test_an_image_that_cannot_be_had_ends_the_wait_and_leaves_no_disk(site, ada):
    site.disk_failure = 1, "Its image cannot be fetched: 404"
    made = ada.command("create", "--name", "bad")
    assert (made.returncode, "bad is stopped. Its image cannot be fetched: 404" in made.stderr) == (1, True), (
        made.stderr
    )
    assert (site.pods(), site.claims()) == ({}, [])


def test_what_could_never_run_is_refused_and_leaves_nothing(site, ada):
    for options, said in (
        ({"gpu": 2}, "up to 1 of"),
        ({"disk": "5T"}, "at a ceiling"),
        ({"memory": "2T"}, "Ask for less"),
    ):
        with pytest.raises(Denied, match=said):
            ada.create(**options)
    assert not vms.listing(ada.session)
    eventually(lambda: not site.api.list(collection("v1", "Secret", "alpha")))


def test_another_pools_member_neither_sees_nor_reaches_it(site, ada):
    name = ada.once(ada.create(), "running")["name"]
    assert vms.listing(site.cy.session) == []
    calls = (vms.read, vms.stop, vms.start, vms.delete, vms.console, vms.console_login)
    for call, *more in (*((each,) for each in calls), (vms.extend, 1), (vms.forward, 22)):
        with pytest.raises(Denied, match="There is no VM"):
            call(site.cy.session, "alpha", name, *more)


def test_removing_a_user_names_what_they_have_rented(site, ada):
    name = ada.create()["name"]
    argv = [sys.executable, "-m", "gpufleet", "user", "remove", "ada", "--dry-run"]
    argv.append(f"--kubeconfig={site.plane.kubeconfig}")
    assert f"`gpufleet vm delete`: {name}\n" in subprocess.run(argv, capture_output=True, text=True, check=True).stderr


def test_a_vms_cards_count_as_whole_ones_or_need_a_quota_of_their_own(site):
    def create(asks):
        site.api.create(made_up.pod("own", asks=asks, namespace="alpha", phase="Pending"), dry_run=True)

    accounting = "quota.gpufleet.io/gpu"
    create({FOR_VMS: 2, accounting: 2})
    for asks, said in (
        ({FOR_VMS: 1}, "has no quota for"),
        ({FOR_VMS: 3, accounting: 3}, "exceeded quota"),
        ({FOR_VMS: 2, accounting: 1}, "not both"),
        ({FOR_VMS: 2, accounting: 0}, "not both"),
        ({FOR_VMS: 1, GPU: 1}, "not both"),
    ):
        with pytest.raises(Forbidden, match=said):
            create(asks)


@pytest.mark.parametrize(
    ("verb", "part"), [("get", "guestosinfo"), ("get", "userlist"), ("get", "filesystemlist"), ("update", "reset")]
)
def test_members_have_the_rights_that_kubevirt_gives_editors(site, verb, part):
    binding = site.api.read(collection("rbac.authorization.k8s.io/v1", "RoleBinding", "alpha"), tenants.MEMBERS)
    (account,) = binding["subjects"]

    def may(pool):
        asked = {"group": "subresources.kubevirt.io", "resource": "virtualmachineinstances", "subresource": part}
        spec = {"user": f"system:serviceaccount:{account['namespace']}:{account['name']}"}
        spec["resourceAttributes"] = {**asked, "verb": verb, "namespace": pool}
        review = {"apiVersion": "authorization.k8s.io/v1", "kind": "SubjectAccessReview", "metadata": {}, "spec": spec}
        return site.api.create(review)["status"]["allowed"]

    assert (may("alpha"), may("beta")) == (True, False)


def test_each_state_of_the_module_is_checked_applied_and_then_left(site, ada):
    def four_times(state, **more):
        wanted = vm_states.Wanted("declared", "alpha", state, state == "absent", {"ssh_keys": KEY}, **more)
        return [vm_states.ensure(site.ctx.rehearsing(check), wanted)["changed"] for check in (True, False) * 2]

    once, vm = [True, True, False, False], {"pool": "alpha", "name": "declared"}
    assert four_times("present", hours="1") == once
    assert four_times("present", hours_left="4") == once
    assert ada.once(vm, "running")["rental_seconds"] == pytest.approx(4 * 3600, abs=600)
    assert four_times("stopped") == once
    assert four_times("present") == [False] * 4
    assert four_times("started") == once
    assert four_times("absent") == once


def test_the_module_shows_its_change_and_not_its_script(site):
    given = {"name": "played", "pool": "alpha", "wait": False, "options": {"ssh_keys": KEY}}
    given |= {"startup_script": "echo hunter2", "kubeconfig": str(site.plane.kubeconfig)}
    argv = ["ansible", "localhost", "-vvv", "--diff", "-m", "gpufleet.core.vm", "-a", json.dumps(given)]
    done = subprocess.run(argv, input="", capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout
    assert ('+    "vm": "played"' in done.stdout, "hunter2" in done.stdout) == (True, False)

import os

from ansible_collections.gpufleet.core.plugins.module_utils.host.engine.manifest import Manifest
from ansible_collections.gpufleet.core.plugins.module_utils.host.engine.plan import Plan


def test_a_change_belongs_to_the_role_that_made_it_first(host):
    for role in ("k3s", "tunnel"):
        plan = Plan(host, Manifest(host, role))
        plan.file("/etc/shared.conf", role)
        plan.file(f"/etc/{role}.conf", role)
        plan.apply()
    manifest = Manifest(host)
    assert manifest.role_of("paths", "/etc/shared.conf") == manifest.role_of("parents", "/etc") == "k3s"
    assert manifest.role_of("paths", "/etc/tunnel.conf") == "tunnel"


def test_state_records_what_was_there_once(host):
    host.put("/var/lib/old/theirs")
    plan = host.plan()
    plan.state("/var/lib/old", "/srv/deep/new")
    assert plan.steps
    plan.apply()
    host.put("/srv/deep/new/data")
    (again := host.plan()).state("/var/lib/old", "/srv/deep/new")
    assert again.steps == []
    assert Manifest(host).section("state") == {"/var/lib/old": ["theirs"], "/srv/deep/new": None}
    assert set(Manifest(host).section("parents")) == {"/srv", "/srv/deep"}


def test_a_user_can_own_files_in_the_plan_that_adds_it(host):
    def useradd(argv):
        host.put("/etc/passwd", f"{argv[-1]}:x:{os.geteuid()}:{os.getegid()}::/:/bin/false\n")
        host.put("/etc/group", f"{argv[-1]}:x:{os.getegid()}:\n")

    def build():
        plan = host.plan()
        plan.user("hub")
        plan.directory("/srv/hub", 0o750, "hub", "hub")
        plan.file("/srv/hub/key", "k", 0o640, owner="hub", group="hub")
        return plan

    host.on("useradd", useradd)
    build().apply()
    assert host.path("/srv/hub").stat().st_mode & 0o777 == 0o750
    assert Manifest(host).section("users") == {"hub": None}
    assert build().steps == []

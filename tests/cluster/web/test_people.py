"""Members with the real command, kubectl and Chromium, against a hub that has only its own rights."""

import json
import os
import subprocess
import sys
from dataclasses import replace

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.identity import accounts
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.operations import long_operations
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.pools import reconcile, tenants
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.principal import Principal
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.records import User
from ansible_collections.gpufleet.core.plugins.module_utils.kube.client import KubeClient
from ansible_collections.gpufleet.core.plugins.module_utils.kube.errors import ApiRefused, Forbidden
from ansible_collections.gpufleet.core.plugins.module_utils.kube.kubeconfig import with_one_context
from ansible_collections.gpufleet.core.plugins.module_utils.kube.paths import path_of
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.access.credentials import parse_key
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.access.hub_client import HubClient
from ansible_collections.gpufleet.core.plugins.module_utils.service import pools
from ansible_collections.gpufleet.core.plugins.module_utils.service.core import Context
from ansible_collections.gpufleet.core.plugins.module_utils.service.people import account, users
from playwright.sync_api import expect

from gpufleet.client import Client
from lab.system import wait_until
from tests import browsing
from tests.browsing import PHONE

# What the docs promise.
A_MINUTE = 60
POD = {"metadata": {"name": "train"}, "spec": {"containers": [{"name": "job", "image": "job"}]}}


@pytest.fixture(scope="module")
def admin(hub):
    made = Context(hub.store.api, Principal("admin", "root"))
    for pool in ("nlp", "vision"):
        pools.put(made, pool, {"gpu": 1})
    return made


@pytest.fixture(scope="module")
def browser(hub):
    with browsing.chromium() as started:
        yield started


@pytest.fixture
def page(browser, hub, admin):
    with browsing.tab(browser, hub.url) as opened:
        browsing.sign_in(opened, hub.key("root").text)
        yield opened


def client(key):
    parsed = parse_key(key)
    return Client(HubClient(parsed.addresses, parsed.pin, key, 120))


def with_token(hub, key):
    """A client that has kept one token, as a thief would."""
    token = account.kube_token(client(key))["token"]
    cluster = {name: hub.store.api.cluster[name] for name in ("server", "certificate-authority-data")}
    return KubeClient(hub.kubeconfig, 120, with_one_context("kept", cluster, {"token": token}))


def status(api, pool):
    try:
        api.list(f"/api/v1/namespaces/{pool}/pods")
    except ApiRefused as error:
        return error.code
    return 200


def becomes(api, pool, wanted):
    wait_until(lambda: status(api, pool) == wanted, A_MINUTE, f"the API server to answer {wanted} in {pool}")


def test_a_removed_member_loses_pages_command_and_kubectl_while_their_work_goes_on(hub, admin, plane, tmp_path):
    def run(*argv, **variables):
        variables |= {"PATH": os.environ["PATH"], "XDG_CONFIG_HOME": str(tmp_path)}
        return subprocess.run(argv, env=variables, capture_output=True, text=True, input="", timeout=180)

    gpufleet, kubectl = (sys.executable, "-m", "gpufleet"), plane.kubectl_command(tmp_path / "own")
    key, colleague = (users.add(admin, name, pools=["nlp"])["key"] for name in ("sam", "kim"))
    assert "as sam, a member" in run(*gpufleet, "login", GPUFLEET_ACCESS_KEY=key).stderr
    assert run(*gpufleet, "kubeconfig", f"--file={tmp_path}/own").returncode == 0
    kept, others = with_token(hub, key), with_token(hub, colleague)
    becomes(kept, "nlp", 200)
    assert run(*kubectl, "run", "train", "--image=job").stdout == "pod/train created\n"
    assert status(kept, "vision") == status(kept, "gpufleet-people") == 403
    assert "another cluster" in run(*gpufleet, "kube-token", "--cluster=0123456789ab").stderr
    pages = hub.client()
    assert pages.post("/sign-in", data={"key": key}).headers["location"] == "/my-access"
    assert "nlp" in pages.get("/my-access").text and "vision" not in pages.get("/my-access").text
    (tmp_path / "shared").write_text(pools.kubeconfig(admin, "nlp"))

    removed = hub.command("user", "remove", "sam", f"--kubeconfig={plane.kubeconfig}")
    assert "gpufleet pool retire-kubeconfig nlp" in removed.stderr and "vision" not in removed.stderr
    assert pages.get("/my-access").headers["location"].startswith("/sign-in")
    for argv in ((*gpufleet, "pool", "list"), (*kubectl, "get", "pods")):
        assert (done := run(*argv)).returncode == 1 and "does not know this access key" in done.stderr
    becomes(kept, "nlp", 403)
    shared = KubeClient(tmp_path / "shared")
    for api in (others, shared):
        assert "deletionTimestamp" not in api.read("/api/v1/namespaces/nlp/pods/train")["metadata"]

    removed = hub.command("user", "remove", "kim", "--rotate", "-ojson", f"--kubeconfig={plane.kubeconfig}")
    assert [each["subject"] for each in json.loads(removed.stdout)["retired"]] == ["nlp"]
    assert not pools.put(admin, "nlp", {"gpu": 1})["changed"], "setting the pool brings no shared kubeconfig back"
    becomes(shared, "nlp", 403)
    # Kubernetes remembers a good token for some seconds. After that, no later user or file of that name revives one.
    with_token(hub, users.add(admin, "sam", pools=["nlp"])["key"])
    pools.kubeconfig(admin, "nlp")
    for api in (kept, shared):
        becomes(api, "nlp", 401)


def test_a_token_follows_its_users_pools_and_its_account_ends_with_its_key(hub, admin):
    root, first = client(hub.key("root").text), users.add(admin, "lee", pools=["nlp"])["key"]
    kept, second = with_token(hub, first), users.add_key(admin, "lee")["key"]
    users.change(root, "lee", pools=["vision"])
    becomes(kept, "nlp", 403)
    becomes(kept, "vision", 200)
    users.revoke_key(root, "lee", parse_key(first).id)
    assert not hub.store.api.get(accounts.ACCOUNTS, "user-lee")
    becomes(with_token(hub, second), "vision", 200)
    lee = hub.store.get(User, "lee")
    hub.store.save(replace(lee, keys={id_: {**key, "expires": key["created"]} for id_, key in lee.keys.items()}))
    accounts.synchronise(hub.store)
    assert not hub.store.api.get(accounts.ACCOUNTS, "user-lee")


def test_a_key_that_is_revoked_during_a_request_gets_no_token(hub, admin):
    key = parse_key(users.add(admin, "racer", pools=["nlp"])["key"])
    authenticated = hub.store.get(User, "racer")
    users.revoke_key(admin, "racer", key.id)
    with pytest.raises(FleetError, match="just been revoked"):
        accounts.issue(hub.store, authenticated, key.id)
    assert not hub.store.api.get(accounts.ACCOUNTS, "user-racer")


def test_a_pool_from_before_gets_its_binding_and_a_deleted_one_loses_its_members(hub, admin):
    pools.put(admin, "brief", {})
    hub.store.api.delete(path_of(tenants.members_binding("brief")))
    key = users.add(admin, "max", pools=["brief", "nlp"])["key"]
    assert "Set the members' rights of brief" in reconcile.follow_pools(hub.store)
    becomes(with_token(hub, key), "brief", 200)
    assert pools.delete(admin, "brief", dry_run=True)["changed"] and "brief" in hub.store.get(User, "max").pools
    with pytest.raises(FleetError, match="is closed"):
        pools.delete(admin, "brief", wait=0)
    assert hub.store.get(User, "max").pools == ["nlp"]


def test_the_hub_can_give_no_more_than_a_members_rights_and_only_to_its_users(hub, admin):
    own, binding = KubeClient(hub.kubeconfig, 120), hub.store.api.read(path_of(tenants.members_binding("nlp")))
    itself = {"kind": "ServiceAccount", "name": "gpufleet-hub", "namespace": "gpufleet-system"}
    for subject in (itself, {"kind": "Group", "name": "system:nodes"}):
        with pytest.raises(Forbidden, match="nobody into a pool but"):
            own.replace({**binding, "subjects": [subject]}, dry_run=True)
    for write in (own.create, own.replace):
        with pytest.raises(Forbidden):
            write(tenants.members_binding("kube-system"), dry_run=True)
    for path in ("gpufleet-system/serviceaccounts/gpufleet-hub/token", "nlp/pods"):
        with pytest.raises(Forbidden):
            own.request("POST", f"/api/v1/namespaces/{path}?dryRun=All", POD)


def test_an_admin_invites_changes_and_removes_a_member(page, hub, admin):
    pools.kubeconfig(admin, "vision")
    page.goto("/pools")
    page.get_by_role("link", name="Invite someone to vision").click()
    dialog, row = page.get_by_role("dialog"), page.locator("#user-ada")
    dialog.get_by_label("Name").fill("<b>Ada")
    dialog.get_by_role("button", name="Make the invitation").click()
    expect(dialog.get_by_role("alert")).to_contain_text("'<b>Ada' cannot be a user's name")
    dialog.get_by_label("Name").fill("Ada")
    dialog.get_by_role("button", name="Make the invitation").click()
    expect(dialog.locator("pre")).to_contain_text("Set up kubectl for vision")
    key = dialog.locator("pre").inner_text().split()[-1]
    dialog.get_by_role("link", name="Done").click()
    page.wait_for_load_state()

    row.get_by_role("link", name="Edit").click()
    dialog.get_by_label("nlp").check()
    users.change(admin, "ada", role="viewer", pools=[])
    dialog.get_by_role("button", name="Save").click()
    expect(page.locator("#note")).to_contain_text("ada is saved")
    assert hub.store.get(User, "ada").pick("role", "pools") == {"role": "viewer", "pools": ["nlp"]}, "both changes stay"

    page.wait_for_load_state()
    row.get_by_role("link", name="Keys").click()
    dialog.get_by_role("link", name=f"Revoke the key {parse_key(key).id}").click()
    dialog.get_by_role("button", name="Revoke key").click()
    expect(row).to_contain_text("No key")

    page.wait_for_load_state()
    row.get_by_role("link", name="Remove").click()
    dialog.get_by_label("Retire the shared kubeconfig of vision").check()
    dialog.get_by_label("to confirm").fill("ada")
    dialog.get_by_role("button", name="Remove user").click()
    expect(page.locator("#operations")).to_contain_text("Retire the shared kubeconfig of vision")
    assert not hub.store.get(User, "ada")
    assert long_operations.listing(hub.store.api, pool="vision")[0]["kind"] == "pool-retire-kubeconfig"


def test_a_viewer_is_offered_no_change(hub, admin):
    pages = hub.client()
    pages.post("/sign-in", data={"key": users.add(admin, "dean", "viewer")["key"]})
    wait_until(lambda: "ws-ann" in pages.get("/capacity").text, 120, "the hub's cache to fill")
    for path in ("/capacity", "/nodes/ws-ann", "/pools", "/reservations", "/my-nodes"):
        shown = pages.get(path)
        assert shown.status_code == 200 and "data-panel" not in shown.text and shown.text.count('method="post"') == 1, (
            path
        )
    for path in ("/people", "/pools/new", "/pools/nlp/retire", "/reservations/new", "/tokens/new"):
        assert pages.get(path).status_code == 403, path


def test_a_double_tap_on_a_link_signs_in_and_an_older_tab_signs_out(browser, hub, admin):
    def first_answer_is_dropped(route):
        route.fetch(max_redirects=0, headers={**route.request.headers, "Origin": hub.url})
        page.context.clear_cookies()
        route.continue_()

    with browsing.tab(browser, hub.url) as page:
        page.goto(users.create_link(admin, "bob")["path"])
        page.route("**/sign-in", first_answer_is_dropped, times=1)
        page.get_by_role("button", name="Continue as bob").click()
        expect(page.get_by_role("heading", name="My nodes")).to_be_visible()
        page.goto("/tokens/new")
        browsing.sign_in(newer := page.context.new_page(), hub.key("bob").text)
        page.get_by_role("button", name="Sign out").click()
        expect(page.locator("#note")).to_contain_text("You are signed out")
        newer.goto("/my-nodes")
        expect(newer.get_by_label("Access key")).to_be_visible()


@pytest.mark.slow
@pytest.mark.parametrize(
    "options", [{"color_scheme": "light"}, {"color_scheme": "dark", **PHONE}], ids=["light", "dark-phone"]
)
def test_the_pages_fit_their_screen_and_axe_finds_nothing_serious(browser, hub, admin, options):
    name = f"a-very-long-name.of-someone-in-the-{options['color_scheme']}"
    key = parse_key(users.add(admin, name, "admin", ["nlp", "vision"])["key"])
    pools.kubeconfig(admin, "nlp")
    forms = (f"/people/{name}/{form}" for form in ("edit", "keys", "remove", f"keys/{key.id}/revoke"))
    with browsing.tab(browser, hub.url, **options) as page:
        browsing.sign_in(page, key.text)
        for path in ("/people", "/my-access", "/pools", "/pools/nlp/retire", *forms, "/people/new"):
            assert page.goto(path).ok
            browsing.assert_usable(page, path)
        page.get_by_label("Name").fill(f"new-{options['color_scheme']}")
        page.get_by_role("button", name="Make the invitation").click()
        expect(page.locator("pre")).to_be_visible()
        browsing.assert_usable(page, "the invitation")

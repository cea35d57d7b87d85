"""The pages over plain HTTPS, as a browser without script uses them."""

import csv
import html
import io
import json
import re
from urllib.parse import urlsplit

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.operations import long_operations
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.pools import settings
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.principal import Principal
from ansible_collections.gpufleet.core.plugins.module_utils.nodes import holds
from ansible_collections.gpufleet.core.plugins.module_utils.service.core import Context
from ansible_collections.gpufleet.core.plugins.module_utils.service.people import users
from fastapi.routing import iter_route_contexts

from gpufleet.hub.app import create_app
from lab.system import wait_until

PUBLIC = {
    "GET /installer",
    "GET /healthz",
    "GET /sign-in",
    "POST /sign-in",
    "POST /sign-out",
    *("GET /sso", "GET /sso/command", "GET /sso/callback"),
    "GET /static/{wanted}/{name}",
    "GET /api/v1/openapi.json",
}
# Whatever is in none of these sets is for admins, so a new route fails the walk until it is guarded or listed.
OWNERS_PAGES = {
    *("GET /", "GET /my-nodes", "GET /changes", "GET /my-access", "POST /nodes/{name}/pause"),
    *("POST /nodes/{name}/resume", "GET /tokens/new", "POST /tokens/new", "POST /tokens/{token_id}/revoke"),
    *("GET /people/{name}/keys/{key_id}/revoke", "POST /people/{name}/keys/{key_id}/revoke"),
    *("GET /usage", "GET /usage.csv", "GET /jobs", "GET /jobs/new", "POST /jobs/new", "POST /jobs/{pool}/{name}/end"),
    *(f"GET /jobs/{{pool}}/{{name}}{end}" for end in ("", "/log", "/results", "/end")),
    *("GET /vms", "GET /vms/new", "POST /vms/new", "POST /vms/{pool}/{name}/{action}"),
    *(f"GET /vms/{{pool}}/{{name}}{end}" for end in ("", "/console", "/{action}")),
}
OWNERS_API = {
    *("GET /me", "GET /hub", "GET /tunnel", "POST /sign-in-links", "DELETE /users/{name}/keys/{key_id}"),
    *("GET /tokens", "POST /tokens", "DELETE /tokens/{token_id}", "POST /registrations/preview"),
    *("POST /registrations", "GET /registrations", "GET /registrations/{name}"),
    *("DELETE /registrations/{name}/bootstrap-token", "GET /nodes", "GET /nodes/{name}", "DELETE /nodes/{name}"),
    *("POST /nodes/{name}/pause", "POST /nodes/{name}/resume", "POST /nodes/{name}/evict"),
    *("GET /nodes/{name}/volumes", "GET /pools", "GET /usage", "GET /usage.csv"),
    *("GET /me/account", "GET /me/kubernetes", "POST /me/kubernetes/tokens"),
    *("GET /jobs", "GET /pools/{pool}/jobs/{name}/log", "POST /pools/{pool}/jobs/{name}/cancel"),
    *(f"{method} /pools/{{pool}}/jobs/{{name}}" for method in ("PUT", "GET", "DELETE")),
    *(f"{method} /pools/{{pool}}/vms/{{name}}" for method in ("PUT", "GET", "DELETE")),
    *(f"POST /pools/{{pool}}/vms/{{name}}/{end}" for end in ("stop", "start", "extend")),
    *("GET /vms", "GET /pools/{pool}/vms/{name}/console-login"),
    *(f"POST /pools/{{pool}}/data/{end}" for end in ("sizes", "blobs", "read")),
}


class Visit:
    def __init__(self, hub, user):
        self.key, self.client = hub.key(user), hub.client()
        self.answer = self.client.post("/sign-in", data={"key": self.key.text})
        self.csrf = re.search(r'name="csrf" value="(\w+)"', self.get("/tokens/new").text)[1]

    def get(self, path):
        return self.client.get(path)

    def post(self, path, **fields):
        return self.client.post(path, data={"csrf": self.csrf, **fields})

    def sees(self, path, text):
        wait_until(lambda: text in html.unescape(self.get(path).text), 120, f"{path} to show {text}")


@pytest.fixture(scope="module")
def root(hub):
    made = Visit(hub, "root")
    made.sees("/capacity", "ws-ann")
    return made


@pytest.fixture(scope="module")
def ann(hub):
    return Visit(hub, "ann")


def routes():
    for route in iter_route_contexts(create_app(None).routes):
        for method in sorted((route.methods or set()) - {"HEAD"}):  # A websocket has none.
            if f"{method} {route.path}" not in PUBLIC:
                yield method, route.path, re.sub(r"\{[^}]+\}", "ws-ann", route.path)


def alert(response):
    return html.unescape(re.search(r'role="alert"[^>]*>(.*?)</p>', response.text, re.DOTALL)[1])


def test_an_owner_gets_403_from_every_admin_route(hub, ann, fleet):
    bearer, walked = {"Authorization": f"Bearer {ann.key.text}"}, {}
    for method, route, path in routes():
        if not route.startswith(("/api/", "/metrics")):
            if f"{method} {route}" not in OWNERS_PAGES:
                answer = ann.get(path) if method == "GET" else ann.post(path, confirm="ws-ann")
                walked[method, route] = answer.status_code, "Only an admin" in answer.text
        elif f"{method} {route.removeprefix('/api/v1')}" not in OWNERS_API:
            body = {"name": "eve"} if route.endswith("/users") else {}
            answer = ann.client.request(method, path, headers=bearer, json=None if method == "GET" else body)
            walked[method, route] = answer.status_code, True
    # No user's key opens these, but only the servers' own.
    between_servers = {
        ("GET", "/api/v1/data/bucket"),
        ("POST", "/api/v1/pools/{pool}/data/collect"),
        *(("POST", f"/api/v1/data/{{server}}/{{uid}}/{end}") for end in ("blobs", "read", "sizes", "sweep")),
    }
    others = {route: answer for route, answer in walked.items() if answer != (403, True)}
    assert others == dict.fromkeys(between_servers, (401, True))
    assert {("GET", "/capacity"), ("POST", "/nodes/{name}/delete"), ("GET", "/api/v1/capacity")} <= set(walked)
    assert fleet.node("ws-ann")


def test_every_page_needs_a_session_and_every_form_its_token(hub, root, ann):
    stranger = hub.client()
    for method, route, path in routes():
        if not route.startswith(("/api/", "/metrics")):
            assert stranger.request(method, path).headers["location"].startswith("/sign-in"), route
            for token in ("", ann.csrf) if method == "POST" else ():
                assert "not from your present session" in root.post(path, csrf=token).text, route
    assert root.get("/api/v1/me").status_code == 401, "a cookie is no credential for the REST API"


@pytest.mark.parametrize("header", [{"Origin": "https://other.example"}, {"Sec-Fetch-Site": "same-site"}])
def test_another_site_cannot_sign_a_browser_in_or_out(hub, ann, header):
    for path, client in (("/sign-in", hub.client()), ("/sign-out", ann.client)):
        answer = client.post(path, data={"key": ann.key.text}, headers=header)
        assert answer.status_code == 403 and "set-cookie" not in answer.headers


def test_the_cookie_and_the_policy_are_strict(root):
    name, *flags = root.answer.headers["set-cookie"].split("; ")
    assert name.startswith("__Host-") and {"Secure", "HttpOnly", "SameSite=lax"} <= set(flags)
    for path in ("/capacity", "/sign-in", "/nowhere"):
        policy = root.get(path).headers["content-security-policy"]
        assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy and "unsafe" not in policy


def test_a_key_is_taken_as_mail_leaves_it_and_a_bad_one_is_never_repeated(hub, ann):
    key = ann.key.text
    assert hub.client().post("/sign-in", data={"key": f' "{key[:50]}\r\n{key[50:].upper()}" '}).status_code == 303
    answer = hub.client().post("/sign-in", data={"key": key[:-3]})
    assert answer.status_code == 401 and "cut short" in alert(answer) and key[5:30] not in answer.text


@pytest.mark.parametrize(
    "wanted", ["//other.example", "https://other.example", "/\\other.example", "/\t/other.example"]
)
def test_signing_in_never_leads_off_the_hub(hub, ann, wanted):
    assert (
        hub.client().post("/sign-in", data={"key": hub.key("bob").text, "next": wanted}).headers["location"]
        == "/my-nodes"
    )


def test_signing_in_leads_to_the_page_that_was_wanted(hub, root):
    client = hub.client()
    wanted = re.search(
        r'name="next" value="([^"]+)"', client.get("/capacity?search=a+b&sort=-name", follow_redirects=True).text
    )
    answer = client.post("/sign-in", data={"key": root.key.text, "next": html.unescape(wanted[1])})
    assert answer.headers["location"] == "/capacity?search=a+b&sort=-name"


def test_a_session_holds_on_another_server_and_ends_on_all(hub):
    leaving, revoked = Visit(hub, "bob"), Visit(hub, "bob")
    with hub.serving(hub.reserve_port()) as second:
        copies = [{"Cookie": "; ".join(map("=".join, each.client.cookies.items()))} for each in (leaving, revoked)]

        def answers():
            return [hub.client(second).get("/my-nodes", headers=copy).status_code for copy in copies]

        assert answers() == [200, 200]
        leaving.post("/sign-out")
        assert answers() == [303, 200]
        users.revoke_key(Context(hub.store.api, Principal("admin", "root")), "bob", revoked.key.id)
        assert answers() == [303, 303]


def test_gpufleet_open_gives_a_link_that_works_once_and_stays_off_command_lines(hub, ann, tmp_path):
    assert hub.command("login", GPUFLEET_ACCESS_KEY=ann.key.text).returncode == 0
    browser = tmp_path / "browser"
    browser.write_text(f'#!/bin/sh\necho "$1" >{tmp_path}/given\n')
    browser.chmod(0o700)
    url = hub.command("open", BROWSER=str(browser)).stdout.strip()
    link = urlsplit(url).query.removeprefix("link=")
    given = (tmp_path / "given").read_text().strip()
    forwarder = tmp_path / urlsplit(given).path
    assert link not in given and url in forwarder.read_text() and forwarder.stat().st_mode & 0o777 == 0o600
    client = hub.client()
    assert "Continue as ann" in client.get(url).text and not client.cookies
    assert client.post("/sign-in", data={"link": link}).headers["location"] == "/my-nodes"
    assert "used already" in alert(hub.client().post("/sign-in", data={"link": link}))
    assert "used already" in alert(again := hub.client().get(url)) and "Continue as" not in again.text


def test_gpufleet_open_with_a_kubeconfig_is_for_the_first_admin(hub, root, plane):
    made = json.loads(hub.command("open", "--kubeconfig", str(plane.kubeconfig), "-o", "json").stdout)
    assert "Continue as root" in hub.client().get(made["url"]).text


def test_an_owner_sees_and_steers_only_their_own(hub, ann, root, fleet):
    mine = ann.get("/my-nodes").text
    assert "ws-ann" in mine and "default/fold" in mine and "dgx-2" not in mine
    assert ann.post("/nodes/dgx-2/pause").status_code == 404
    root.post("/nodes/ws-ann/pause", reason="new fans")
    try:
        assert ann.post("/nodes/ws-ann/resume", holder="admin").status_code == 403
        ann.post("/nodes/ws-ann/resume")
        assert [hold["holder"] for hold in holds.read(fleet.node("ws-ann"))] == ["admin"]
        assert "new fans" in ann.get("/my-nodes").text
    finally:
        root.post("/nodes/ws-ann/resume")


def test_an_empty_page_says_how_to_add_a_machine(hub):
    text = Visit(hub, "bob").get("/my-nodes").text
    assert (
        "not lent a machine yet" in text
        and "sudo gpufleet node install" in text
        and f"gpufleet login 127.0.0.1:{hub.port}" in text
    )


def test_the_csv_is_the_view_and_a_formula_stays_text(root, fleet):
    fleet.add("sheet", [fleet.card(0)])
    addresses = [{"type": "InternalIP", "address": "=1+cmd|'/c calc'!A0"}]
    fleet.rest.request("PATCH", "/api/v1/nodes/sheet/status", {"status": {"addresses": addresses}})
    root.sees("/capacity/nodes.csv", "cmd|")
    _, row = csv.reader(io.StringIO(root.get("/capacity/nodes.csv?search=sheet").text))
    assert [cell[0] for cell in row if "cmd|" in cell] == ["'"]


@pytest.mark.parametrize(
    "query", ["page=0", "page=99999999999999999999", "page=²", "size=-1", "search=%00%ff", "path=x"]
)
def test_an_odd_view_still_shows_the_page(root, query):
    assert root.get(f"/capacity?{query}").status_code == 200


@pytest.mark.parametrize(("query", "status"), [("sort=colour", 422), ("status=x", 422), ("cluster=gone", 404)])
def test_a_view_that_does_not_exist_is_explained(root, query, status):
    answer = root.get(f"/capacity?{query}")
    assert answer.status_code == status and query.partition("=")[2] in answer.text


def test_config_offers_what_the_cards_support_and_names_the_work_affected(root):
    assert "do not support MIG" in root.get("/nodes/ws-ann/config").text
    offered = re.findall(r'<option value="(all-[^"]+)"', root.get("/nodes/dgx-2/config").text)
    assert {"all-1g.5gb", "all-7g.40gb", "all-balanced"} <= set(offered) and "all-7g.80gb" not in offered
    preview = root.post("/nodes/dgx-2/config", mig="all-1g.5gb", time_slicing="", preview="yes").text
    assert "<strong>21</strong>" in preview and "default/train-0" in preview and "default/llm" in preview
    sliced = root.post("/nodes/render/config", time_slicing="time-slice-4", preview="yes").text
    assert "<strong>4</strong>" in sliced and "keeps running" in sliced


def test_mps_is_offered_where_the_cards_can_have_it_and_shown_with_each_shares_memory(root, fleet):
    fleet.add("shares", [fleet.card(0, replicas=4, mps=4)])
    fleet.add("pascal", [fleet.card(0, mps_obstacle="MPS has limits only on Volta and later cards")])
    root.sees("/nodes/shares", "4 MPS shares of 6.0 GiB")
    root.sees("/nodes/pascal/config", "time-slice-4")
    assert 'value="mps-4"' not in root.get("/nodes/pascal/config").text
    assert "<strong>2</strong>" in root.post("/nodes/shares/config", time_slicing="mps-2", preview="yes").text
    assert "only on Volta" in alert(root.post("/nodes/pascal/config", time_slicing="mps-4"))


def test_a_node_without_a_guardian_is_previewed_from_its_labels(root, fleet):
    fleet.add("plain", [fleet.card(index, "NVIDIA A100-SXM4-40GB") for index in range(2)])
    fleet.rest.request("PATCH", "/api/v1/nodes/plain", {"metadata": {"annotations": {"gpufleet.io/cards": None}}})
    root.sees("/nodes/plain/config", "No guardian reports these cards")
    assert "<strong>14</strong>" in root.post("/nodes/plain/config", mig="all-1g.5gb", preview="yes").text
    assert root.get("/nodes/plain").status_code == 200


def test_a_refused_operation_stores_nothing_and_a_node_has_one_at_a_time(root, fleet):
    assert "all-7g.80gb" in alert(root.post("/nodes/dgx-2/config", mig="all-7g.80gb"))
    assert "does not allow remote administration" in alert(root.post("/nodes/ws-ann/reprovision"))
    assert not [each for each in long_operations.listing(fleet.rest) if each["subject"] in ("dgx-2", "ws-ann")]
    started = root.post("/nodes/dgx-2/reprovision")
    assert "Re-provision dgx-2" in root.get(started.headers["location"]).text
    assert "is busy with reprovision" in alert(root.post("/nodes/dgx-2/config", mig="all-1g.5gb"))


def test_a_node_that_has_not_joined_has_its_pages(root, hub, fleet):
    fleet.register("newcomer")
    root.sees("/capacity?status=Provisioning", "newcomer")
    assert [root.get(f"/nodes/newcomer{page}").status_code for page in ("", "/delete", "/reprovision")] == [200] * 3
    assert "has not joined" in root.get("/my-nodes").text


def test_deleting_needs_the_name_and_takes_the_cards_out_of_reservations(root, fleet):
    cards = [fleet.card(0), fleet.card(1)]
    fleet.add("old", cards[:1], ready=False)
    fleet.add("kept", cards[1:], ready=False)
    gpus = [f"old:{cards[0]['uuid']}", f"kept:{cards[1]['uuid']}"]
    assert root.post("/reservations/new", name="Both", gpu=gpus, namespaces="default").status_code == 303
    assert "already" in alert(root.post("/reservations/new", name="both", gpu=gpus[:1], namespaces="default"))
    root.sees("/capacity", 'id="node-main_old"')
    term = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": ["old"]}]}
    spec = {"accessModes": ["ReadWriteOnce"], "capacity": {"storage": "2Gi"}, "local": {"path": "/data/pvc-1"}}
    spec["claimRef"] = {"namespace": "nlp", "name": "runs"}
    spec["nodeAffinity"] = {"required": {"nodeSelectorTerms": [term]}}
    fleet.rest.request("POST", "/api/v1/persistentvolumes", {"metadata": {"name": "pvc-1"}, "spec": spec})
    root.sees("/nodes/old/delete", "nlp/runs (2Gi claimed) in /data/pvc-1")
    assert "not the name" in alert(root.post("/nodes/old/delete", confirm="kept")) and fleet.node("old")
    assert root.post("/nodes/old/delete", confirm=" Old ").status_code == 303 and not fleet.node("old")
    left = fleet.rest.request("GET", "/apis/gpufleet.io/v1/gpureservations/both")["spec"]["cards"]
    assert [card["node"] for card in left] == ["kept"]
    wait_until(lambda: root.get("/nodes/old").status_code == 404, 120, "the node to leave the pages")


def test_the_pool_form_keeps_the_settings_that_it_does_not_send(root, fleet):
    stored = settings.Settings(["10.1.0.0/24"], {"pods": "9"}, ["borrowing"]).annotations()
    stored["gpufleet.io/pool-version"] = "1"
    for name, fields, asked in (
        ("named", {"open": "Team-B", "limits": "", "allow": ""}, {"open": ["team-b"], "limits": {}, "allow": []}),
        ("ticked", {"allow": ["", "volumes-on-lent"]}, {"allow": ["volumes-on-lent"]}),
        ("unnamed", {}, {}),
    ):
        metadata = {"name": name, "labels": {"gpufleet.io/pool": name}, "annotations": stored}
        fleet.rest.request("POST", "/api/v1/namespaces", {"metadata": metadata})
        path = f"/pools/{name}/edit"
        assert all(f'value="{text}"' in root.get(path).text for text in ("10.1.0.0/24", "pods=9"))
        assert 'value="borrowing" checked' in root.get(path).text
        assert "nas.example" in alert(root.post(path, open="nas.example"))
        assert root.post(path, **fields).status_code == 303
        assert long_operations.listing(fleet.rest, pool=name)[0]["parameters"] == {"quota": {}, **asked}


def test_a_server_is_not_deleted(root, fleet):
    fleet.add("server", [fleet.card(0)], labels={"node-role.kubernetes.io/control-plane": "true"})
    root.sees("/capacity?search=server", "It is a server.")
    assert "is a server" in alert(root.post("/nodes/server/delete", confirm="server")) and fleet.node("server")


def test_without_the_api_server_a_known_session_reads_stale_numbers_and_nothing_else(hub, root, plane):
    leaver, late = Visit(hub, "root"), Visit(hub, "root")
    copy = {"Cookie": "; ".join(map("=".join, leaver.client.cookies.items()))}
    leaver.post("/sign-out")
    root.sees("/capacity", "ws-ann")
    plane.stop_api()
    try:
        root.sees("/capacity", "is stale")
        root.sees("/nodes/ws-ann", "This is stale")
        assert root.post("/nodes/ws-ann/pause").status_code == 503
        assert hub.client().get("/capacity", headers=copy).status_code == 503
        assert "a copy of its session would still work" in late.get(late.post("/sign-out").headers["location"]).text
    finally:
        plane.start_api()
    wait_until(lambda: "stale" not in root.get("/capacity").text, 120, "the page to be live again")
    assert late.get("/capacity").headers["location"].startswith("/sign-in")

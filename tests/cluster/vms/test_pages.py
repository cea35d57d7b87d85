"""A member's pages for VMs, in Chromium."""

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import Denied
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.vms.streams import PLAIN
from ansible_collections.gpufleet.core.plugins.module_utils.kube.streams import Stream
from playwright.sync_api import expect

from tests import browsing
from tests.unit.cluster.vms.conftest import KEY

DRAW = """async ([script, pieces]) => {
  const screen = new (await import(script)).Screen(() => {});
  pieces.forEach((piece) => screen.write(piece));
  return screen.pieces().map(([text]) => text).join("").replace(/ +$/gm, "").trimEnd();
}"""
SCREENS = [
    ("<b>one</b>\r\n\x1b[1;32mtwo\x1b[0m\x1b]0;title\x07\x1b(B", "<b>one</b>\ntwo"),
    ("50%\r99%\x1b[K\tx\by", "99%     y"),
    ("old\x1b[2J\x1b[2;3Hnew\x1b[2D\x1b[P\x1b[@!", "\n  n!w"),
    ("a\r\nb\r\nc\x1b[1;2r\x1b[M", "b\n\nc"),
    ("x" * 81, "x" * 80 + "\nx"),
    ("\r\n".join(map(str, range(30))), "\n".join(map(str, range(30)))),
    ("\x1b[99999;99999H\x1b[99999L\x1b[Hok", "ok"),
]


def test_a_member_rents_extends_stops_and_deletes_a_vm(site, ada):
    with browsing.chromium() as browser, browsing.tab(browser, f"https://{site.hub.address}") as page:
        browsing.sign_in(page, ada.key)
        page.get_by_role("link", name="VMs", exact=True).click()
        page.get_by_role("link", name="New VM").click()
        page.get_by_label("SSH keys").fill("my key")
        page.get_by_role("button", name="Create").click()
        expect(page.get_by_role("alert")).to_contain_text("no public SSH key")
        browsing.check_both(page, "vm-form")
        page.get_by_label("SSH keys").fill(f"{KEY} ada@home")
        page.get_by_label("Name").fill("paged")
        page.get_by_role("button", name="Create").click()
        expect(page.locator("#heading .badge")).to_have_text("Running")
        page.get_by_role("link", name="Extend").click()
        page.get_by_role("button", name="Extend VM").click()
        expect(page.locator("#facts")).to_contain_text("9h, which ends in 9 hours")
        browsing.check_both(page, "vm")
        page.get_by_role("link", name="Stop").click()
        page.get_by_role("button", name="Stop VM").click()
        expect(page.locator("#facts")).to_contain_text("is deleted in 30 days")
        page.goto("/vms")
        browsing.check_both(page, "vms")
        page.goto("/vms/alpha/paged/delete")
        page.get_by_label("to confirm").fill("paged")
        page.get_by_role("button", name="Delete VM").click()
        expect(page.get_by_text("No VMs yet.")).to_be_visible()

        script = page.evaluate("document.querySelector('script').src").replace("pages.js", "screen.js")
        for sent, shown in SCREENS:
            for pieces in ([sent], list(sent)):
                assert page.evaluate(DRAW, [script, pieces]) == shown, sent


@pytest.mark.parametrize(("origin", "code"), [("https://other.example", "cross_site"), (None, "no_credential")])
def test_the_console_needs_our_own_page_and_a_session(site, origin, code):
    wire, address, _ = site.ada.session.hub.dial()
    with pytest.raises(Denied) as refusal:
        Stream.open(wire, f"{address}/vms/alpha/any/console", {"Origin": origin or f"https://{address}"}, PLAIN)
    assert refusal.value.code == code

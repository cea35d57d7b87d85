"""A member's pages for jobs, in Chromium."""

import io
import tarfile
from pathlib import Path

from playwright.sync_api import expect

from lab.process_kubelet import IMAGE
from tests import browsing

MARKUP = "<img src=x onerror=alert(1)>"


def test_a_member_submits_follows_and_fetches_a_job(site, ada):
    blocker = ada.running(ada.submit("exec sleep 600", gpu=2))
    with browsing.chromium() as browser, browsing.tab(browser, f"https://{site.hub.address}") as page:
        browsing.sign_in(page, ada.key)
        page.get_by_role("link", name="Jobs", exact=True).click()
        page.get_by_role("link", name="New job").click()
        page.get_by_label("Image").fill(IMAGE)
        script = (
            f"echo '{MARKUP}'\nprintf '1%%\\r99%%\\n'\nuntil [ -e stop ]; do sleep 0.1; done\necho made >'{MARKUP}'"
        )
        page.get_by_role("textbox", name="Command").fill(script)
        page.get_by_label("Name").fill("paged")
        page.get_by_label("GPUs").fill("9")
        page.get_by_role("button", name="Run").click()
        expect(page.get_by_role("alert")).to_contain_text("No node has 9")
        browsing.check_both(page, "job-form")
        page.get_by_label("GPUs").fill("1")
        page.get_by_role("button", name="Run").click()
        expect(page.locator("#outcome")).to_contain_text("Place 1 in the queue.")
        page.goto("/jobs")
        expect(page.locator("#job-alpha-paged")).to_contain_text("quota")
        browsing.check_both(page, "jobs")
        page.get_by_role("link", name=blocker["name"], exact=True).click()
        page.get_by_role("link", name="Cancel job").click()
        page.get_by_role("button", name="Cancel job").click()
        expect(page.locator("#outcome")).to_contain_text("It was cancelled.")
        page.goto("/jobs/alpha/paged")
        expect(page.locator("#log pre")).to_have_text(f"{MARKUP}\n99%")
        site.evict(ada.now({"pool": "alpha", "name": "paged"}))
        expect(page.locator("#attempt-1")).to_contain_text("It was evicted")
        expect(page.locator("#heading .badge")).to_have_text("Running")
        assert ada.command("exec", "paged", "--", "touch", "stop").returncode == 0
        with page.expect_download() as got:
            page.get_by_role("link", name=MARKUP).click()
        assert Path(got.value.path()).read_text() == "made\n"
        with page.expect_download() as got:
            page.get_by_role("link", name="Download all as a tar file").click()
        with tarfile.open(fileobj=io.BytesIO(Path(got.value.path()).read_bytes())) as archive:
            assert sorted(archive.getnames()) == [f"./paged/{MARKUP}", "./paged/stop"]
        browsing.check_both(page, "job")
        page.context.clear_cookies()
        browsing.sign_in(page, site.cy.key)
        assert [page.request.get(f"/jobs/alpha/paged{part}").status for part in ("", "/log", "/results")] == [404] * 3

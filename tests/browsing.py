"""Chromium, and the steps that the tests of the web pages share."""

import os
import shlex
import shutil
from contextlib import contextmanager

from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect, sync_playwright

from lab import prerequisites

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
# No name resolves, so the browser can reach nothing but the hub on the loopback.
FLAGS = [*QUIET, "--disable-gpu", "--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
OVERFLOWING = "all => all.filter(it => it.offsetWidth > it.parentElement.offsetWidth + 1).map(it => it.textContent)"
PATIENCE = 90_000
PHONE = {"viewport": {"width": 360, "height": 740}, "has_touch": True}
LOOKS = {"light": {"color_scheme": "light"}, "dark-phone": {"color_scheme": "dark", **PHONE}}


@contextmanager
def chromium(lab=None, addresses=()):
    """With a lab, it runs on that lab's network, where it reaches those addresses too."""
    expect.set_options(timeout=PATIENCE)
    with sync_playwright() as playwright:
        program = shutil.which("chromium") or prerequisites.browser()
        if lab:
            inside = lab.directory / "chromium"
            inside.write_text(f'#!/bin/sh\nexec {shlex.join([*lab.bridge.enter, program])} "$@"\n')
            inside.chmod(0o700)
            program = inside
        flags = [*FLAGS[:-1], ", EXCLUDE ".join([FLAGS[-1], *addresses])]
        yield playwright.chromium.launch(executable_path=program, args=flags, timeout=3 * PATIENCE)


@contextmanager
def tab(browser, address, **options):
    """It fails if a script threw, or if the content security policy had to stop something."""
    options = {"viewport": {"width": 1280, "height": 900}, **options}
    with browser.new_context(base_url=address, ignore_https_errors=True, **options) as context:
        context.set_default_timeout(PATIENCE)
        page, faults = context.new_page(), []
        page.on("pageerror", faults.append)
        page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        yield page
    assert faults == []


def sign_in(page, key):
    page.goto("/sign-in")
    page.get_by_label("Access key").fill(key)
    page.get_by_role("button", name="Sign in", exact=True).click()
    expect(page.get_by_role("button", name="Sign out")).to_be_visible()
    page.wait_for_load_state()


def sign_in_at_provider(page, subject):
    """On the pages of the lab's OpenID provider."""
    page.get_by_placeholder("Enter any login").fill(subject)
    page.get_by_placeholder("and password").fill("any")
    page.get_by_role("button", name="Sign-in").click()
    page.get_by_role("button", name="Continue").click()


def assert_usable(page, what):
    """It fits its screen, and axe-core finds nothing serious."""
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), f"{what} is wider than the screen"
    assert page.locator("td > .badge").evaluate_all(OVERFLOWING) == [], what
    found = Axe().run(page).response["violations"]
    serious = [each for each in found if each["impact"] in ("serious", "critical")]
    assert [(each["id"], each["nodes"][0]["html"]) for each in serious] == [], what


def node_names(page):
    return page.locator("#nodes tbody th a")


def node_row(page, name, cluster="main"):
    return page.locator(f'[id="node-{cluster}_{name}"]')


def cell(row, heading):
    return row.locator(f'[data-label="{heading}"]')


def choose(page, name, action):
    """From the node's three-dot menu. Gives the dialog that opens."""
    page.wait_for_load_state()
    node_row(page, name).get_by_role("button", name=f"Actions for {name}").click()
    node_row(page, name).get_by_role("link", name=action).click()
    return page.get_by_role("dialog")


def check_both(page, what):
    """Wide and light, and then narrow and dark. GPUFLEET_SCREENSHOTS names a folder for a picture of each."""
    for size, theme in (({"width": 1280, "height": 900}, "light"), (PHONE["viewport"], "dark")):
        page.set_viewport_size(size)
        page.emulate_media(color_scheme=theme)
        assert_usable(page, what)
        if shots := os.environ.get("GPUFLEET_SCREENSHOTS"):
            page.screenshot(path=f"{shots}/{what}-{theme}.png", full_page=True)

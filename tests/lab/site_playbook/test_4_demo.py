"""What scripts/demo prints, run as printed from outside the lab's network."""

import json
import re
import ssl
import subprocess
import urllib.request
from urllib.parse import urlsplit

import pytest
import yaml
from ansible_collections.gpufleet.core.plugins.module_utils.nodes.access import credentials, hub_settings

from lab import demo, doorway
from lab.handout import Handout
from lab.system import wait_until

SETTINGS = ("-n", "gpufleet-system", "configmap", "gpufleet-hub")
LISTENS = "bash -c ': </dev/tcp/127.0.0.1/8443'"


@pytest.fixture
def address(site, lab):
    """The hub names its doorway, as after the demo's run of site. The nodes go on knowing it as before."""

    def store(data):
        lab.kubectl("patch", *SETTINGS, "-p", json.dumps({"data": data}))
        lab.run(demo.HUB, "systemctl restart gpufleet-hub")
        wait_until(lambda: lab.run(demo.HUB, LISTENS, check=False).returncode == 0, 120, "the hub")

    before = json.loads(lab.kubectl("get", *SETTINGS, "-o", "json").stdout)
    with doorway.opened(lab, demo.HUB) as url:
        try:
            store(hub_settings.encode(hub_settings.decode(before) | {"addresses": [urlsplit(url).netloc]}))
            yield urlsplit(url).netloc
        finally:
            store(before["data"])
            lab.run(demo.HUB, f"gpufleet user remove {demo.MEMBER} --yes", check=False)
            lab.run(demo.HUB, f"gpufleet pool delete {demo.POOL} --yes", check=False)


def test_each_printed_command_works_and_knows_only_the_loopback(lab, address, tmp_path):
    handout = Handout(tmp_path / "the demo")
    assert demo.run_as_tenant(lab, handout).count("UUID: GPU-") == 1
    assert demo.run_as_member(lab, handout).count("UUID: GPU-") == 1
    printed = demo.closing(lab, handout)
    link, *commands = (line.strip() for line in printed.splitlines() if re.match("  (?!sudo )", line))

    # Before anything is run, since outside the lab its addresses are other people's.
    assert credentials.parse_key((handout.folder / "admin-key").read_text()).addresses == (address,)
    (cluster,) = yaml.safe_load((handout.folder / "kubeconfig").read_text())["clusters"]
    assert (urlsplit(cluster["cluster"]["server"]).hostname, urlsplit(link).netloc) == ("127.0.0.1", address)

    said = ""
    for command in commands:
        done = subprocess.run(command, shell=True, cwd=tmp_path, capture_output=True, text=True, timeout=120)
        assert done.returncode == 0, (command, done.stderr)
        said += done.stdout
        if (login := handout.folder / "config/gpufleet/login.json").exists():
            assert json.loads(login.read_text())["addresses"] == [address]
    assert login.exists()
    assert re.search(rf"{demo.POD} +1/1 +Running", said) and f"https://{address}/sign-in?link=" in said
    anyone = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    anyone.check_hostname, anyone.verify_mode = False, ssl.CERT_NONE
    steps = [urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=anyone)]
    browser = urllib.request.build_opener(*steps, urllib.request.HTTPCookieProcessor())
    with browser.open(link, urlsplit(link).query.encode()) as page:
        assert page.url == f"https://{address}/capacity"

"""Installs with no direct way out: from a gathered folder, and through a proxy."""

import base64
import hashlib
import http.client
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

import pytest
import yaml
from ansible_collections.gpufleet.core.plugins.module_utils.base.k3s_version import PINNED

from lab import inventory, mirror, pods
from lab.network import GATEWAY
from lab.system import wait_until
from tests.lab.conftest import lab, play  # noqa: F401

PREFIX = os.environ.get("LAB_PREFIX", "o")
SOLO, OWNER = f"{PREFIX}solo", f"{PREFIX}owner"
LAB_VARIABLES = yaml.safe_load(inventory.VARIABLES.read_text())
SOURCES = {name: value for name, value in LAB_VARIABLES.items() if mirror.URL in str(value)}
ARCHIVE = "the images of k3s"
# The hosts have no name server, so only the proxy can reach this name.
OUTSIDE = "mirror.lab.invalid"
PASSWORD = "s3cr@t/w0rd"


@pytest.fixture
def solo(lab, tmp_path):  # noqa: F811
    """The inventory of a machine that is both the server and a GPU node. It has none of the lab's mirrors."""
    with lab.borrowed([f"{SOLO}=a100"]):
        hosts = yaml.safe_load(lab.inventory([SOLO]).read_text())
        hosts["gpufleet_servers"]["hosts"] = {SOLO: None}
        hosts["all"]["vars"] = {name: value for name, value in hosts["all"]["vars"].items() if name not in SOURCES}
        (tmp_path / "hosts.yml").write_text(yaml.safe_dump(hosts))
        yield tmp_path / "hosts.yml"


def watch_mirror(lab):  # noqa: F811
    """A function that gives the path and status of each request that a host has made since."""
    log = lab.directory / "mirror.log"
    start = log.stat().st_size

    def requests(host):
        line = rf'^{re.escape(lab.host(host).address)} .*"\w+ (\S+) HTTP/[\d.]+" (\d+)'
        return re.findall(line, log.read_bytes()[start:].decode(errors="replace"), re.MULTILINE)

    return requests


def release_with_images(lab, folder):  # noqa: F811
    """The stand-in's release, with a file in the place of the archive of images. The stand-in cannot read zstd."""
    release = shutil.copytree(lab.directory / f"www/k3s/{PINNED}", folder / str(PINNED))
    for sums in release.glob("sha256sum-*.txt"):
        name = f"k3s-airgap-images-{sums.stem.partition('-')[2]}.tar.zst"
        (release / name).write_text(ARCHIVE)
        sums.write_text(f"{sums.read_text()}{hashlib.sha256(ARCHIVE.encode()).hexdigest()}  {name}\n")
    return folder.as_uri()


def test_an_install_from_the_gathered_folder_alone(lab, play, solo, tmp_path):  # noqa: F811
    sources = {**SOURCES, "gpufleet_k3s_mirror": release_with_images(lab, tmp_path / "k3s")}
    sources["kubevirt_sha256"] = LAB_VARIABLES["kubevirt_sha256"]
    with tempfile.TemporaryDirectory(dir=lab.directory / "www") as served:
        folder = Path(served)

        def gather():
            command = [sys.executable, "-m", "gpufleet", "fleet", "gather", served, "-o", "json"]
            command += ["--url", f"{mirror.URL}/{folder.name}", "--system", "debian13", "--arch", os.uname().machine]
            done = subprocess.run([*lab.bridge.enter, *command, "-e", json.dumps(sources)], capture_output=True)
            assert done.returncode == 0, done.stderr.decode()
            return json.loads(done.stdout)

        assert "quay.io/kubevirt/virt-launcher:v1.9.0" in gather()["images"]
        stamps = {path: path.stat().st_mtime_ns for path in folder.rglob("*")}
        assert gather()["changed"] == []
        assert stamps == {path: path.stat().st_mtime_ns for path in folder.rglob("*")}
        (wheel,) = folder.glob("wheels/rich-*")
        wheel.write_bytes(b"damaged")
        assert gather()["changed"] == [f"wheels/{wheel.name}"]

        requests = watch_mirror(lab)
        site = ("site", solo, "-e", f"@{folder}/variables.yml", "-e", "nvidia_driver_source=nvidia")
        play(*site)
        assert pods.run(lab, "gpu", pods.spec("nvidia-smi -L", gpus=1), server=SOLO).count("UUID: GPU-") == 1
        assert lab.run(SOLO, "cat /var/lib/rancher/k3s/agent/images/*.tar.zst").stdout == ARCHIVE
        assert play(*site).changes[SOLO] == []

    assert {path.split("/")[1] for path, _ in requests(SOLO)} == {folder.name, "debian"}
    taken = {unquote(path).split("/")[2] for path, status in requests(SOLO) if folder.name in path and status == "200"}
    assert taken >= {"k3s", "wheels", "toolkit", "cuda"}


@contextmanager
def proxy(lab, login=""):  # noqa: F811
    """Its address, and the requests that it let in. It leads to the lab's mirror alone, and opens no tunnel."""
    seen = []
    wanted = f"Basic {base64.b64encode(login.encode()).decode()}" if login else None

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            parts = urlsplit(self.path)
            if self.headers["Proxy-Authorization"] != wanted:
                return self.send_error(407)
            seen.append(self.path)
            if self.command != "GET" or parts.netloc not in (GATEWAY, OUTSIDE):
                return self.send_error(403)
            with lab.bridge.entered():
                connection = http.client.HTTPConnection(GATEWAY, timeout=60)
                connection.request("GET", parts.path)
            with connection.getresponse() as answer:
                self.send_response(answer.status)
                for name in ("Content-Type", "Content-Length"):
                    self.send_header(name, answer.headers[name])
                self.end_headers()
                return shutil.copyfileobj(answer, self.wfile)

        do_CONNECT = do_GET

        def log_message(self, *_):
            pass

    with lab.bridge.entered():
        server = mirror.Server((GATEWAY, 0), Handler)
    with server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"{GATEWAY}:{server.server_address[1]}", seen
        finally:
            server.shutdown()


def kinds(seen):
    return {urlsplit(url).path.split("/")[1] for url in seen if url.startswith("http://")}


def test_installs_through_a_proxy(lab, play, solo):  # noqa: F811
    outside = {name: value.replace(GATEWAY, OUTSIDE) for name, value in SOURCES.items()}
    solo.with_name("group_vars").mkdir()
    requests = watch_mirror(lab)

    def site(*options, ok=True, **variables):
        values = {**outside, "nvidia_driver_source": "nvidia", **variables}
        solo.with_name("group_vars").joinpath("all.yml").write_text(yaml.safe_dump(values))
        return play("site", solo, "--diff", *options, ok=ok)

    def k3s_environment(host=SOLO, unit="k3s"):
        text = lab.run(host, f"cat /proc/$(systemctl show -P MainPID {unit})/environ").stdout
        return dict(entry.split("=", 1) for entry in text.split("\0") if "PROXY=" in entry)

    with proxy(lab, f"ada:{PASSWORD}") as (address, seen):
        refused = site("-vvv", gpufleet_proxy=f"http://ada:wrong-w0rd@{address}", ok=False)
        assert "407" in refused.output and "w0rd" not in refused.output
        url = f"http://ada:{PASSWORD}@{address}"
        assert "w0rd" not in site("-vvv", gpufleet_proxy=url).output
        assert kinds(seen) >= {"debian", "wheels", "k3s", "cuda", "toolkit"}
        assert pods.run(lab, "gpu", pods.spec("nvidia-smi -L", gpus=1), server=SOLO).count("UUID: GPU-") == 1
        assert site(gpufleet_proxy=url).changes[SOLO] == []
    environment = k3s_environment()
    assert environment["CONTAINERD_HTTPS_PROXY"] == f"http://ada:{quote(PASSWORD, safe='')}@{address}"
    assert {"10.42.0.0/16", "10.43.0.0/16", lab.host(SOLO).address} <= set(
        environment["CONTAINERD_NO_PROXY"].split(",")
    )
    assert "HTTPS_PROXY" not in environment
    assert "w0rd" not in lab.run(SOLO, "journalctl --all; ps axww; systemctl show k3s").stdout
    assert "w0rd" not in lab.kubectl("get", "configmaps,pods", "-A", "-oyaml", host=SOLO).stdout
    search = (
        "grep -rlsI -D skip -e 't.\\{1,3\\}w0rd' /etc /var/log /var/lib/gpufleet /var/lib/apt /run /tmp /home /root"
    )
    holders = lab.run(SOLO, f"{search} | xargs stat -c '%a %U %n'").stdout.splitlines()
    files = ("/etc/gpufleet/proxy.json", "/etc/gpufleet/proxy.json.good", "/etc/rancher/k3s/proxy.env")
    assert sorted(holders) == [f"600 root {file}" for file in files]

    with proxy(lab) as (address, seen), lab.borrowed([f"{OWNER}=a100"]):
        owners_requests = watch_mirror(lab)  # its address may have been another host's until now
        registries = {"docker.io": "https://ada:r3gistry-w0rd@registry.lab.invalid"}
        settings = {"gpufleet_proxy": f"http://{address}", "k3s_registry_mirrors": registries}
        changed = site("-vvv", **settings)
        assert "restart k3s.service" in changed.changes[SOLO] and "w0rd" not in changed.output
        assert site(**settings).changes[SOLO] == []
        assert lab.run(SOLO, f"grep -ls w0rd {' '.join(files)}", check=False).stdout == ""

        invitation = lab.run(SOLO, "gpufleet user add ada").stdout
        lab.run(OWNER, re.search(r"^sudo python3 .*?(?=\n\n)", invitation, re.MULTILINE | re.DOTALL)[0])
        lab.run(OWNER, "gpufleet node prepare --yes", timeout=900)
        token = re.search(r"gft1_\w+", lab.run(SOLO, "gpufleet node token create --owner ada").stdout)[0]
        lab.run(OWNER, "gpufleet node install --yes --token-file /dev/stdin", input=token, timeout=900)
        assert kinds(seen) >= {"debian", "wheels", "k3s", "toolkit"}
        passed_on = lab.run(OWNER, "cat /etc/rancher/k3s/registries.yaml /etc/gpufleet/presets.json").stdout
        assert passed_on.count("https://registry.lab.invalid") == 2 and "w0rd" not in passed_on
        assert lab.host(SOLO).address in k3s_environment(OWNER, "k3s-agent")["CONTAINERD_NO_PROXY"].split(",")
        assert pods.run(lab, "lent", pods.spec("nvidia-smi -L", 1, OWNER), server=SOLO).count("UUID: GPU-") == 1

        pulling = pods.spec("true", 1, OWNER)  # A lent machine takes no pod that asks for no card.
        pulling["containers"][0]["image"] = "images.lab.invalid/any:1"
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "pull"}, "spec": pulling}
        lab.kubectl("create", "-f-", host=SOLO, input=json.dumps(pod))
        wait_until(lambda: "images.lab.invalid:443" in seen, 120, "containerd to ask the proxy for an image")
        assert {url for url in seen if not url.startswith("http://")} == {"images.lab.invalid:443"}
        assert requests(SOLO) == owners_requests(OWNER) == []

    site(gpufleet_proxy="")
    assert k3s_environment() == {}
    assert lab.run(SOLO, "ls /etc/gpufleet /etc/rancher/k3s | grep -e proxy -e registries", check=False).stdout == ""

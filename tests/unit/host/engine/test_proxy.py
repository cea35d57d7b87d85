import hashlib
import json
import stat

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils.base.k3s_version import PINNED
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.k3s import downloads, files
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.k3s.settings import read_settings
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.runtime import presets
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.runtime.proxy_settings import plan_proxy
from ansible_collections.gpufleet.core.plugins.module_utils.host.engine import download, proxy
from ansible_collections.gpufleet.core.plugins.module_utils.host.engine.system import Host, Result
from ansible_collections.gpufleet.core.plugins.modules.k3s import DEFAULTS

from tests.promises import STORED
from tests.unit.plugin_utils.conftest import web

__all__ = ["web"]

OPEN, LOCKED = "http://proxy.example:3128", "http://ada:secret@proxy.example:3128"


@pytest.fixture(autouse=True)
def debian(host):
    host.put("/etc/os-release", "ID=debian\nVERSION_ID=13\n")
    host.put("/etc/hostname", "gpu-07\n")
    host.put("/proc/sys/kernel/arch", "aarch64\n")


def converge(host, build, *arguments):
    plan = host.plan()
    build(plan, *arguments)
    plan.apply()
    assert "secret" not in json.dumps(plan.diff())
    return [step.summary for step in plan.steps]


def store(host, **options):
    return converge(host, plan_proxy, options)


def k3s_options(**options):
    return {**DEFAULTS, "role": "agent", "first": False, "lone": True, **options}


def supply(host, without="", **options):
    options = {name: value for name, value in k3s_options(**options).items() if name != without}
    settings, problems = read_settings(host, options)
    assert not problems
    server = {"url": "https://198.51.100.1:6443"}
    return converge(host, downloads.plan_image_sources, settings, options, settings.version or PINNED, server)


@pytest.mark.parametrize(
    ("typed", "read"),
    [
        (" Proxy.Example:3128/ ", OPEN),
        ("HTTP://a:p@s/#$ x@[::1]:80", "http://a:p%40s%2F%23%24%20x@[::1]:80"),
        ("http://dom%5Cada:p%40s@proxy:8080", "http://dom%5Cada:p%40s@proxy:8080"),
    ],
)
def test_a_proxys_address_gets_one_form(typed, read):
    assert proxy.parse_url(typed) == read == proxy.parse_url(read)


@pytest.mark.parametrize(
    "options",
    [
        *({"proxy": f"{start}ada:secret@{end}"} for start, end in [("socks5://", "p:1"), ("", "p"), ("", "p:1/x.pac")]),
        *({"proxy": OPEN, "no_proxy": entry} for entry in ("*", "a:80", "10.*", "10.0.0.300", "http://a:secret@b/")),
    ],
)
def test_bad_settings_are_refused_without_the_password(host, options):
    with pytest.raises(FleetError, match=r"gpufleet_(no_)?proxy .*Nothing was changed") as refusal:
        store(host, **options)
    assert "secret" not in str(refusal.value)


def test_what_bypasses_the_proxy():
    chosen = proxy.Proxy(OPEN, proxy.parse_bypass(["*.Corp.example, files.example", "192.0.2.7/24"]))
    assert all(map(chosen.bypasses, ("a.corp.example", "files.example", "x.files.example", "192.0.2.9", "::1")))
    assert not any(map(chosen.bypasses, ("corp.example", "myfiles.example", "192.0.3.9")))


def test_unset_keeps_the_proxy_and_empty_removes_it(host):
    store(host, proxy=LOCKED, no_proxy=".corp", cluster=["10.42.0.0/16,fd00::/56", "https://Hub:7443", "192.0.2.1", ""])
    assert stat.S_IMODE(host.path(proxy.CONFIG).stat().st_mode) == 0o600
    assert store(host) == store(host, proxy=LOCKED, cluster=["hub"]) == []
    assert proxy.load(host.root) == proxy.Proxy(LOCKED, (".corp",), ("10.42.0.0/16", "192.0.2.1", "fd00::/56", "hub"))
    assert store(host, proxy="") == [f"remove {proxy.CONFIG}"]


def test_a_damaged_file_is_replaced_and_a_later_one_is_not(host):
    host.put(proxy.CONFIG, "{")
    assert "damaged" in host.run("apt-get", "update").err
    assert store(host, proxy=OPEN)
    host.put(proxy.CONFIG, '{"version": 2}')
    with pytest.raises(FleetError, match="newer gpufleet"):
        store(host, proxy=OPEN)


def test_the_stored_sample_opens():
    assert proxy.load(STORED / "machine").login == "ada:made-up"


@pytest.mark.parametrize("program", ["apt-get", "dnf"])
def test_package_managers_get_the_proxy_and_do_not_show_its_login(host, program):
    store(host, proxy=LOCKED, no_proxy="192.0.2.0/24")
    host.put("/etc/apt/sources.list", "deb http://192.0.2.5/debian trixie main\ndeb http://198.51.100.5/x /\n")
    echo = Host(host.root, lambda argv, timeout, env: Result(1, env.get("https_proxy", ""), env.get("no_proxy", "")))
    result = echo.run(program)
    assert result.out == OPEN and result.err.endswith(",192.0.2.0/24,192.0.2.5")
    assert "proxy.example" not in echo.run("systemctl").out


def test_a_download_uses_the_proxy_and_keeps_its_login_from_other_servers(web):
    moved = (302, {"Location": f"{web.url}/direct"}, b"")
    web.answer = lambda request: (200, {}, b"file") if request.path == "/direct" else moved
    chosen = proxy.Proxy(web.url.replace("//", "//ada:p%40ss@"))
    assert download.fetch("http://files.invalid/a", "a_mirror", proxy=chosen) == b"file"
    logins = [(path, headers["Proxy-Authorization"]) for path, headers in web.seen]
    assert logins == [("http://files.invalid/a", "Basic YWRhOnBAc3M="), ("/direct", None)]


@pytest.mark.parametrize("url", [OPEN, LOCKED])
def test_k3s_itself_gets_no_login_and_the_hub_passes_none_on(host, url):
    store(host, proxy=url)
    assert supply(host) == [f"write {files.PROXY_ENVIRONMENT}"] and supply(host) == []
    variables = dict(line.split("=", 1) for line in host.read(files.PROXY_ENVIRONMENT).splitlines()[1:])
    assert variables["CONTAINERD_HTTPS_PROXY"] == url
    assert {"10.42.0.0/16", "10.43.0.0/16", "198.51.100.1"} <= set(variables["CONTAINERD_NO_PROXY"].split(","))
    shared = presets.public(presets.way_out(host))
    assert variables.get("HTTPS_PROXY") == shared.get("gpufleet_proxy") == (OPEN if url == OPEN else None)
    assert "k3s-agent.service" in host.plan().manifest.section("pending")


def test_registry_mirrors(host):
    before = files.foreign_inputs(host)
    mirrors = {"Docker.io": "https://ada:secret%21@registry.example:5000/", "*": ["http://cache.example"]}
    assert supply(host, registry_mirrors=mirrors) and supply(host, registry_mirrors=mirrors) == []
    assert '"registry.example:5000": {"auth": {"username": "ada", "password": "secret!"}}' in host.read(
        files.REGISTRIES
    )
    assert files.foreign_inputs(host) == before
    shared = presets.way_out(host)["k3s_registry_mirrors"]
    taken = read_settings(host, k3s_options(registry_mirrors=shared))[0].registry_mirrors
    assert taken == {"docker.io": ["https://registry.example:5000"], "*": ["http://cache.example"]}
    assert supply(host) == [f"remove {files.REGISTRIES}"]

    host.put(files.REGISTRIES, "mirrors: {}\n")
    assert supply(host) == [] and presets.way_out(host) == {}
    with pytest.raises(FleetError, match="did not write it"):
        supply(host, registry_mirrors=mirrors)


@pytest.mark.parametrize("value", ["https://a:secret@r", {"docker": "https://r"}, {"a.io": "a:secret@r"}, {"a.io": []}])
def test_bad_registry_mirrors(host, value):
    (problem,) = read_settings(host, k3s_options(registry_mirrors=value))[1]
    assert "k3s_registry_mirrors" in str(problem) and "secret" not in str(problem)


def test_the_archive_of_images_is_fetched_once_for_each_version(host, tmp_path):
    release, asset = tmp_path / str(PINNED), "k3s-airgap-images-arm64.tar.zst"
    release.mkdir()
    (release / asset).write_bytes(b"images")
    (release / "sha256sum-arm64.txt").write_text(f"{hashlib.sha256(b'images').hexdigest()}  {asset}\n")
    options = {"mirror": tmp_path.as_uri(), "airgap_images": "true"}
    assert supply(host, **options) and supply(host, **options) == []
    assert host.read(downloads.IMAGES) == "images" and presets.way_out(host) == {"k3s_airgap_images": "true"}
    with pytest.raises(FleetError, match=r"Cannot download .*v1\.99\.0"):
        supply(host, **options, version="v1.99.0+k3s1")
    with pytest.raises(FleetError, match=r"Cannot download .*v1\.99\.0"):
        supply(host, without="airgap_images", mirror=tmp_path.as_uri(), version="v1.99.0+k3s1")
    assert supply(host) == [f"remove {downloads.IMAGES}"]

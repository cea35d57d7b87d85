import base64

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.driver import repositories
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.driver.apt_sources import (
    missing_components,
    render,
)
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.driver.offers import Offer
from ansible_collections.gpufleet.core.plugins.module_utils.host.components.driver.settings import Settings
from ansible_collections.gpufleet.core.plugins.module_utils.host.engine.distribution import Distribution

DEBIAN = Distribution("debian", "13", "trixie", machine="x86_64")
KEY = bytes(range(100))


def additions(host):
    found = missing_components(host, DEBIAN, ["contrib", "non-free"])
    return [(source.uri, source.suite, *source.components) for source in found]


def test_one_line_sources_gain_only_what_they_lack(host):
    lines = [
        "\ufeffdeb cdrom:[Debian GNU/Linux 13]/ trixie main",
        "deb  http://mirror.example/debian/ trixie main # contrib",
        "deb https://mirror.example/debian trixie contrib",
        "deb-src http://mirror.example/debian trixie main non-free",
        "#deb http://mirror.example/debian trixie-updates main",
        "deb http://mirror.example/debian trixie-backports main",
        "deb http://mirror.example/security trixie-security main",
    ]
    host.put("/etc/apt/sources.list", "\r\n".join(lines))

    assert additions(host) == [
        ("http://mirror.example/debian/", "trixie", "non-free"),
        ("http://mirror.example/security", "trixie-security", "contrib", "non-free"),
    ]


def test_options_are_carried_over(host):
    host.put("/etc/apt/sources.list", "deb [ arch=amd64,i386 signed-by=/k.gpg trusted=yes ] file:/m trixie main")

    assert render(missing_components(host, DEBIAN, ["contrib"])).splitlines()[1:] == [
        *("Types: deb", "URIs: file:/m", "Suites: trixie", "Components: contrib"),
        *("Architectures: amd64 i386", "Signed-By: /k.gpg", "Trusted: yes"),
    ]


def test_deb822_with_an_inline_key_and_a_disabled_stanza(host):
    key = "Signed-By:\n -----BEGIN PGP PUBLIC KEY BLOCK-----\n .\n abc\n -----END PGP PUBLIC KEY BLOCK-----\n"
    first = "types: deb deb-src\n# a note\nURIs: mirror+file:///etc/apt/m.list\nSuites: trixie\n trixie-updates\n"
    second = "Types: deb\nURIs: http://off.example\nSuites: trixie\nComponents: main\nEnabled: no\n"
    host.put("/etc/apt/sources.list.d/debian.sources", f"{first}Components: main contrib\n{key}\n{second}")

    assert [row[1:] for row in additions(host)] == [("trixie", "non-free"), ("trixie-updates", "non-free")]
    assert render(missing_components(host, DEBIAN, ["non-free"])).count(key) == 2


def test_a_vendors_repository_is_not_extended(host):
    host.put("/etc/apt/sources.list", "deb http://a.example/debian trixie main\ndeb http://b.example/apt stable main")
    host.put("/etc/apt/sources.list.d/vendor.list", "deb [signed-by=/v.gpg] http://c.example/debian trixie main")
    host.put("/var/lib/apt/lists/b.example_apt_dists_stable_InRelease", "Origin: B\nComponents: main\n")

    assert [row[0] for row in additions(host)] == ["http://a.example/debian"]


def apply(host, build):
    plan = host.plan()
    build(plan)
    plan.apply()
    return plan


def test_a_login_stays_private_and_our_file_goes_once_the_owner_has_the_components(host):
    def build(plan):
        repositories.plan_driver_sources(plan, DEBIAN, Offer("distribution", 550, "open"), Settings())

    host.put("/etc/apt/sources.list", "deb http://me:hunter2@mirror.example/debian trixie main")
    assert "hunter2" not in str(apply(host, build).diff())
    assert host.path(repositories.COMPONENTS_FILE).stat().st_mode & 0o77 == 0
    assert apply(host, build).steps == []

    host.put("/etc/apt/sources.list", "deb http://mirror.example/debian trixie main contrib non-free non-free-firmware")
    apply(host, build)
    assert not host.exists(repositories.COMPONENTS_FILE)


@pytest.fixture
def toolkit(host, tmp_path):
    """Plans and applies the toolkit's source, from a folder with a synthetic key."""
    body = f"Version: 1\n\n{base64.encodebytes(KEY).decode()}=abcd\n"
    armored = f"-----BEGIN PGP PUBLIC KEY BLOCK-----\n{body}-----END PGP PUBLIC KEY BLOCK-----\n"
    (tmp_path / "gpgkey").write_bytes(armored.replace("\n", "\r\n").encode())

    def run(**options):
        settings = Settings(toolkit_mirror=tmp_path.as_uri(), **options)
        return apply(host, lambda plan: repositories.plan_toolkit_source(plan, DEBIAN, settings)).steps

    return run


def test_the_key_is_fetched_once_and_again_if_it_is_damaged(host, toolkit):
    toolkit()
    assert toolkit() == []

    host.put(repositories.TOOLKIT_KEY, "damaged")
    assert len(toolkit()) == 1
    assert host.read_bytes(repositories.TOOLKIT_KEY) == KEY


def test_a_wrong_key_adds_no_source(host, toolkit, tmp_path):
    with pytest.raises(FleetError, match="was not used"):
        toolkit(toolkit_key_sha256="0" * 64)
    (tmp_path / "gpgkey").write_text("<html>Please log in</html>")
    with pytest.raises(FleetError, match="no OpenPGP key"):
        toolkit()

    assert not host.exists("/etc/apt") and not host.exists(repositories.TOOLKIT_KEY)


def test_the_owners_toolkit_source_is_not_repeated(host, toolkit, tmp_path):
    host.put("/etc/apt/sources.list.d/toolkit.list", f"deb [signed-by=/k] {tmp_path.as_uri()}/stable/deb/$(ARCH) /")

    assert toolkit() == []


def test_dnf_takes_the_key_that_the_repository_file_names_from_the_mirror(host, tmp_path):
    folder = tmp_path / "rhel10/x86_64"
    folder.mkdir(parents=True)
    (folder / "cuda-rhel10.repo").write_text("[cuda]\ngpgkey=https://upstream.example/rhel10/x86_64/KEY.pub\n")
    (folder / "KEY.pub").write_bytes(KEY)
    system, settings = Distribution("rhel", "10.0", machine="x86_64"), Settings(cuda_mirror=tmp_path.as_uri())

    apply(host, lambda plan: repositories.plan_driver_sources(plan, system, Offer("nvidia", 580, "open"), settings))

    key = host.read("/etc/yum.repos.d/gpufleet-cuda.repo").rpartition("gpgkey=file://")[2]
    assert host.read_bytes(key) == KEY

"""Plans the package sources. Each is a file of our own, and a source that the owner already has is not repeated."""

import base64
import binascii
import hashlib
import re
import tempfile
from collections.abc import Callable
from pathlib import Path

from ....base.errors import FleetError
from ...engine.distribution import Distribution
from ...engine.download import fetch
from ...engine.plan import Plan
from ...engine.system import Host
from ...engine.systemd import HEADER
from .apt_sources import OWN_PREFIX, Source, location, missing_components, read_sources, render
from .offers import Offer, cuda_folder
from .settings import NVIDIA, Settings

COMPONENTS_FILE = f"{OWN_PREFIX}components.sources"
CUDA_KEYRING_PACKAGE = "cuda-keyring_1.1-1_all.deb"
# The paths of NVIDIA's own instructions. An owner who follows those later would otherwise give apt two keys for one
# repository, which stops it altogether.
CUDA_KEY = "/usr/share/keyrings/cuda-archive-keyring.gpg"
TOOLKIT_KEY = "/usr/share/keyrings/nvidia-container-toolkit-keyring.gpg"
DNF_FOLDER = "/etc/yum.repos.d"
RPM_KEYS = "/etc/pki/rpm-gpg"
_CUDA_MIRROR = "nvidia_driver_cuda_mirror"
_TOOLKIT_MIRROR = "nvidia_driver_toolkit_mirror"


def owner_has_cuda(host: Host, system: Distribution) -> bool:
    folder = cuda_folder(system)
    return any(location(source.uri, system).endswith(f"/{folder}") for source in read_sources(host))


def has_epel(host: Host) -> bool:
    return any("epel" in name.lower() and name.endswith(".repo") for name in host.names(DNF_FOLDER))


def plan_driver_sources(plan: Plan, system: Distribution, offer: Offer, settings: Settings) -> None:
    if system.family != "rhel":
        _components(plan, system, offer)
    if offer.source != NVIDIA:
        return
    url, digest = f"{settings.cuda_mirror}/{cuda_folder(system)}", settings.cuda_key_sha256
    if system.family == "rhel":
        _dnf_source(plan, system, "cuda", url, "gpgcheck=1", digest, lambda: _rpm_key(url, digest))
    else:
        _apt_source(plan, system, "cuda", url, CUDA_KEY, digest, lambda: _packaged_key(plan.host, url, digest))


def plan_toolkit_source(plan: Plan, system: Distribution, settings: Settings) -> None:
    base, digest = settings.toolkit_mirror, settings.toolkit_key_sha256

    def key() -> bytes:
        return fetch(f"{base}/gpgkey", _TOOLKIT_MIRROR, digest)

    if system.family == "rhel":
        # NVIDIA signs this repository's index rather than each package.
        url = f"{base}/stable/rpm/{system.machine}"
        _dnf_source(plan, system, "container-toolkit", url, "repo_gpgcheck=1\ngpgcheck=0", digest, key)
    else:
        url = f"{base}/stable/deb/{system.architecture}"
        _apt_source(plan, system, "container-toolkit", url, TOOLKIT_KEY, digest, lambda: _dearmor(key()))


def _components(plan: Plan, system: Distribution, offer: Offer) -> None:
    wanted = {
        "debian": ["contrib"] if offer.source == NVIDIA else ["contrib", "non-free", "non-free-firmware"],
        "ubuntu": [] if offer.source == NVIDIA else ["restricted", "multiverse"],
    }
    sources = missing_components(plan.host, system, wanted[system.family])
    if not sources:
        plan.withdraw(COMPONENTS_FILE)
        return
    has_login = any(re.match(r"[^/]*//[^/]*@", source.uri) for source in sources)
    plan.file(COMPONENTS_FILE, render(sources), 0o600 if has_login else 0o644, secret=has_login)


def _apt_source(
    plan: Plan, system: Distribution, name: str, url: str, key_path: str, digest: str, key: Callable[[], bytes]
) -> None:
    path = f"{OWN_PREFIX}{name}.sources"
    if any(location(source.uri, system) == location(url, system) for source in read_sources(plan.host)):
        plan.withdraw(path)
        return
    _key(plan, key_path, f"{url} {digest}", key)
    plan.file(path, render([Source(f"{url}/", "/", options=(("signed-by", key_path),))]))


def _dnf_source(
    plan: Plan, system: Distribution, name: str, url: str, checks: str, digest: str, key: Callable[[], bytes]
) -> None:
    path, key_path = f"{DNF_FOLDER}/gpufleet-{name}.repo", f"{RPM_KEYS}/RPM-GPG-KEY-gpufleet-{name}"
    if url in _dnf_addresses(plan.host, system):
        plan.withdraw(path)
        return
    _key(plan, key_path, f"{url} {digest}", key)
    fields = f"name=NVIDIA {name}\nbaseurl={url}\nenabled=1\n{checks}\ngpgkey=file://{key_path}\n"
    plan.file(path, f"{HEADER}[gpufleet-{name}]\n{fields}")


def _dnf_addresses(host: Host, system: Distribution) -> list[str]:
    found = []
    for name in host.names(DNF_FOLDER):
        if name.endswith(".repo") and not name.startswith("gpufleet-"):
            for section in re.split(r"^\[", host.read(f"{DNF_FOLDER}/{name}") or "", flags=re.MULTILINE):
                if not re.search(r"^enabled\s*=\s*(0|no|false)", section, re.MULTILINE | re.IGNORECASE):
                    found += re.findall(r"^baseurl\s*=\s*(\S+)", section, re.MULTILINE)
    return [address.replace("$basearch", system.machine).rstrip("/") for address in found]


def _key(plan: Plan, path: str, origin: str, download: Callable[[], bytes]) -> None:
    """The manifest remembers what was fetched and from where, so that an unchanged key needs no network."""

    def stamp(content: bytes) -> str:
        return hashlib.sha256(origin.encode() + content).hexdigest()

    def apply() -> None:
        content = download()
        plan.manifest.set("inputs", path, stamp(content))
        plan.put(path, content)

    found = plan.host.read_bytes(path)
    owners = found is not None and path not in plan.manifest.section("paths")
    if not owners and plan.manifest.section("inputs").get(path) != stamp(found or b""):
        plan.add(f"download NVIDIA's signing key to {path}", apply)


def _packaged_key(host: Host, url: str, digest: str) -> bytes:
    """The package is unpacked, not installed: it would also add NVIDIA's own server, whatever the mirror."""
    with tempfile.TemporaryDirectory() as scratch:
        package = Path(scratch, CUDA_KEYRING_PACKAGE)
        package.write_bytes(fetch(f"{url}/{CUDA_KEYRING_PACKAGE}", _CUDA_MIRROR, digest))
        key = Path(scratch, "files", CUDA_KEY.lstrip("/"))
        if not host.run("dpkg-deb", "--extract", str(package), f"{scratch}/files").ok or not key.is_file():
            raise FleetError(f"{url}/{CUDA_KEYRING_PACKAGE} is not NVIDIA's keyring package. Check {_CUDA_MIRROR}.")
        return key.read_bytes()


def _rpm_key(url: str, digest: str) -> bytes:
    """The key's name differs between releases, and NVIDIA's repository file gives it."""
    listing = f"{url}/cuda-{url.split('/')[-2]}.repo"
    match = re.search(rb"^gpgkey\s*=\s*\S*/([\w.-]+)", fetch(listing, _CUDA_MIRROR), re.MULTILINE)
    if not match:
        raise FleetError(f"{listing} names no signing key. Check {_CUDA_MIRROR}.")
    return fetch(f"{url}/{match[1].decode()}", _CUDA_MIRROR, digest)


def _dearmor(text: bytes) -> bytes:
    """As `gpg --dearmor`, which a minimal system lacks."""
    blocks = re.findall(rb"-----BEGIN PGP PUBLIC KEY BLOCK-----(.*?)-----END", text, re.DOTALL)
    try:
        # Headers hold a colon, and the checksum starts with an equals sign.
        bodies = ([line for line in block.splitlines() if b":" not in line and line[:1] != b"="] for block in blocks)
        key = b"".join(base64.b64decode(b"".join(body) + b"==") for body in bodies)
    except binascii.Error:
        key = b""
    if not key:
        raise FleetError(f"The file `gpgkey` of the toolkit's repository is no OpenPGP key. Check {_TOOLKIT_MIRROR}.")
    return key

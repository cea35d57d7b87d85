"""What to gather: the systems and architectures, and the roles' own variables for versions and sources."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ...module_utils.base import safe_yaml
from ...module_utils.base.errors import Problem, Refused
from ...module_utils.base.k3s_version import PINNED, Version, parse_version
from ...module_utils.base.values import BadSetting, Checker, as_bool, as_choice, as_sha256, as_text, as_url
from ...module_utils.cluster.kubevirt import settings as kubevirt
from ...module_utils.host.components.driver import settings as driver
from ...module_utils.host.components.k3s.settings import MIRROR
from ...module_utils.host.components.runtime import settings as runtime
from ...module_utils.host.components.runtime.interpreter import STANDALONE_VERSION
from ...module_utils.host.engine import proxy
from ...module_utils.host.engine.distribution import Distribution
from ..settings import COLLECTION
from .folder import Source

MACHINES = {"amd64": "x86_64", "arm64": "aarch64"}


@dataclass(frozen=True)
class System:
    """`python` is None where the system's is too old. `glibc` is the minor version."""

    distribution: Distribution
    python: str | None
    glibc: int

    @property
    def runtime_python(self) -> str:
        return self.python or STANDALONE_VERSION.rpartition(".")[0]


SYSTEMS = {
    "debian12": System(Distribution("debian", "12"), "3.11", 36),
    "debian13": System(Distribution("debian", "13"), "3.13", 41),
    "ubuntu2204": System(Distribution("ubuntu", "22.04"), None, 35),
    "ubuntu2404": System(Distribution("ubuntu", "24.04"), "3.12", 39),
    "ubuntu2604": System(Distribution("ubuntu", "26.04"), "3.14", 43),
    "rhel9": System(Distribution("rhel", "9"), None, 34),
    "rhel10": System(Distribution("rhel", "10"), "3.12", 39),
}


@dataclass(frozen=True)
class Request:
    """`systems` has an entry for each system on each architecture. `given` is the variables as they were typed."""

    url: str
    systems: list[System]
    architectures: list[str]
    pythons: list[str]
    given: Mapping[str, Any]
    proxy: proxy.Proxy
    k3s: Source
    k3s_version: Version
    k3s_sha256: str
    runtime: runtime.Settings
    driver: driver.Settings
    kubevirt: kubevirt.Settings | None
    chart: Source | None
    chart_version: str


def read_request(
    variables: Mapping[str, Any], url: str, systems: Sequence[str], architectures: Sequence[str], pythons: Sequence[str]
) -> Request:
    """Every problem is reported at once."""
    check = Checker()
    take = check.take

    def shared(role_name: str, name: str, default: object = None) -> Any:
        """A role's own variable wins over the shared one, as in the roles."""
        return variables.get(role_name, variables.get(f"gpufleet_{name}", default))

    def of_role(role: str) -> dict[str, Any]:
        defaults = safe_yaml.load((COLLECTION / "roles" / role / "defaults/main.yml").read_text(), role)
        plain = {name: value for name, value in defaults.items() if "{{" not in str(value)}
        chosen = {**plain, **{name: variables[name] for name in defaults if name in variables}}
        return {name.removeprefix(f"{role}_"): value for name, value in chosen.items()}

    names = _distinct(take("", _system, word) for word in _words(systems) or SYSTEMS)
    kinds = _distinct(take("", _architecture, word) for word in _words(architectures) or ["amd64"])
    way = proxy.Proxy(
        take("", proxy.parse_url, shared("runtime_proxy", "proxy")),
        take((), proxy.parse_bypass, shared("runtime_no_proxy", "no_proxy")),
    )
    runtime_settings, runtime_problems = runtime.read_settings(of_role("runtime"))
    driver_settings, driver_problems = driver.read_settings(of_role("nvidia_driver"))
    check.problems += runtime_problems + driver_problems
    vms, with_vms = None, shared("kubevirt_enabled", "kubevirt")
    if with_vms in (None, "") or take(False, as_bool, with_vms, "gpufleet_kubevirt"):
        try:
            vms = kubevirt.read({**of_role("kubevirt"), "state": "present"})
        except Refused as refusal:
            check.problems += refusal.problems
    backend, operator = shared("gpu_operator_backend", "gpu_backend", "guardian"), of_role("gpu_operator")
    chart = None
    if take("", as_choice, backend, "gpufleet_gpu_backend", ("guardian", "operator")) == "operator":
        setting = "gpu_operator_repository"
        chart = Source(take("", as_url, operator["repository"], setting), setting, way)
    mirror = take("", as_url, shared("k3s_mirror", "k3s_mirror", MIRROR), "gpufleet_k3s_mirror")
    request = Request(
        url=take("", _url, url),
        systems=[_on(SYSTEMS[name], kind) for name in names for kind in kinds],
        architectures=kinds,
        pythons=_distinct(take("", _python, word) for word in _words(pythons)),
        given=variables,
        proxy=way,
        k3s=Source(mirror, "gpufleet_k3s_mirror", way),
        k3s_version=take(None, parse_version, shared("k3s_version", "k3s_version")) or PINNED,
        k3s_sha256=take("", as_sha256, variables.get("k3s_sha256"), "k3s_sha256"),
        runtime=runtime_settings,
        driver=driver_settings,
        kubevirt=vms,
        chart=chart,
        chart_version="v" + take("", as_text, operator["version"], "gpu_operator_version").removeprefix("v"),
    )
    for name in ("k3s_sha256", "runtime_python_sha256"):
        if variables.get(name) and len(kinds) > 1:
            message = f"{name} is the digest of one architecture's file."
            check.problems.append(Problem("bad_setting", message, "Gather each architecture in a run of its own."))
    if chart and request.url.startswith("file:"):
        message = "The GPU Operator's chart is fetched by a pod, which cannot read a folder."
        check.problems.append(Problem("bad_setting", message, "Give the folder's web address with --url."))
    if check.problems:
        raise Refused(check.problems)
    return request


def _on(system: System, architecture: str) -> System:
    return replace(system, distribution=replace(system.distribution, machine=MACHINES[architecture]))


def _words(values: Sequence[str]) -> list[str]:
    return [word.strip() for value in values for word in value.split(",")]


def _distinct(words: Iterable[str]) -> list[str]:
    return [word for word in dict.fromkeys(words) if word]


def _system(word: str) -> str:
    return as_choice(re.sub(r"[-_. ]", "", word), "--system", list(SYSTEMS))


def _architecture(word: str) -> str:
    aliases = {machine: name for name, machine in MACHINES.items()}
    return as_choice(aliases.get(word.lower(), word), "--arch", list(MACHINES))


def _python(word: str) -> str:
    if not re.fullmatch(r"3\.(1[1-9]|[2-9][0-9])", word):
        raise BadSetting("--python", f"is {word!r}", "Give 3.11 or a later minor version, with two parts.")
    return word


def _url(text: str) -> str:
    url = as_url(text, "--url")
    if re.search(r"^[^/]*//[^/]*@|[?#{]", url):
        raise BadSetting("--url", "holds a login, a query or a brace", "Serve the folder at a plain address.")
    return url

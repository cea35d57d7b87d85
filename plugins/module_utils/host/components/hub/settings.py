"""The hub role's options, checked and cleaned."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from ....base.errors import Refused
from ....base.values import BadSetting, Checker, as_bool, as_count, as_text, as_url, as_words
from ....nodes.access.hub_settings import Settings
from ..k3s.address import Address, parse_address

ROLE = "hub"
# The settings that a machine with no inventory takes from the hub. It takes no others, whatever a hub says.
MIRRORS = (
    "k3s_mirror",
    "k3s_selinux_mirror",
    "runtime_index_url",
    "runtime_python_mirror",
    "runtime_wheelhouse",
    "nvidia_driver_cuda_mirror",
    "nvidia_driver_toolkit_mirror",
)
NETWORK = ("flannel_backend", "cluster_cidr", "service_cidr")
SHARED_VARIABLES = (*MIRRORS, *(f"gpufleet_{name}" for name in NETWORK))


def read_port(value: object, k3s_port: int) -> int:
    port = as_count(value, "gpufleet_hub_port", 1, 65535)
    if port in (k3s_port, k3s_port + 1):
        raise BadSetting("gpufleet_hub_port", f"is {port}, where k3s listens", "Choose another port.")
    return port


def read_settings(options: Mapping[str, Any], k3s: Address, earlier: Sequence[str]) -> Settings:
    """`k3s` is where the cluster is joined, and `earlier` the addresses that the hub has had so far."""
    check = Checker()
    port = check.take(1, read_port, options["port"], k3s.port)
    settings = Settings(
        first=options["first"],
        port=port,
        addresses=check.take([], _addresses, options, k3s, port, earlier),
        certificate=options["tls_certificate"] or "",
        key=options["tls_key"] or "",
        allow_new_key=check.take(False, as_bool, options["allow_new_key"], "hub_allow_new_key"),
        join_minutes=check.take(1, as_count, options["join_minutes"], "hub_join_minutes", 1, 120),
        mirrors={name: check.take("", as_text, options["mirrors"].get(name), name) for name in MIRRORS},
        timeout=check.take(1, as_count, options["timeout"], "hub_timeout", 5, 3600),
        lent_accounts=check.take([], _accounts, options["lent_accounts"]),
        bucket=check.take({}, _bucket, options),
        allow_bucket_change=check.take(False, as_bool, options.get("s3_allow_change", False), "hub_s3_allow_change"),
    )
    if check.problems:
        raise Refused(check.problems)
    return settings


def _bucket(options: Mapping[str, Any]) -> dict[str, str]:
    """Empty for the servers' disks. No key is ever echoed."""

    def text(key: str) -> str:
        if key.endswith("_key") and not isinstance(options.get(f"s3_{key}"), (str, type(None))):
            raise BadSetting(f"hub_s3_{key}", "was not read as text", "Put the value in quotes.")
        return as_text(options.get(f"s3_{key}"), f"hub_s3_{key}")

    found = {key: text(key) for key in ("bucket", "endpoint", "region", "access_key", "secret_key")}
    found["ca_certificate"] = (options.get("s3_ca_certificate") or "").lstrip("\ufeff").replace("\r", "").strip()
    if not any(found.values()):
        return {}
    for key in ("bucket", "access_key", "secret_key"):
        if not found[key]:
            raise BadSetting(f"hub_s3_{key}", "is not set", "Give a bucket and both its keys, or no hub_s3 variable.")
    name, slash, folder = re.sub(r"(?i)^s3://", "", found["bucket"]).rstrip("/").partition("/")
    found["bucket"], found["region"] = name.lower() + slash + folder, found["region"].lower()
    if not re.fullmatch(r"[a-z0-9][a-z0-9.-]{1,61}[a-z0-9](/\w[\w.-]*)*", found["bucket"], re.ASCII):
        raise BadSetting("hub_s3_bucket", "is no bucket's name", "Give one such as lab-jobs, or lab-jobs/folder.")
    if not re.fullmatch(r"[a-z0-9_-]*", found["region"]):
        raise BadSetting("hub_s3_region", f"is {found['region'][:80]!r}", "Give one such as eu-west-1.")
    if found["endpoint"]:
        scheme, _, rest = as_url(found["endpoint"], "hub_s3_endpoint").partition("://")
        if not re.fullmatch(r"[\w.:\[\]-]+", rest, re.ASCII):
            raise BadSetting("hub_s3_endpoint", "has more than a host", "Give one such as https://s3.example.org:9000.")
        found["endpoint"] = f"{scheme}://{rest}".lower()
    if found["ca_certificate"] and "-----BEGIN CERTIFICATE-----" not in found["ca_certificate"]:
        raise BadSetting("hub_s3_ca_certificate", "holds no certificate", "Give its PEM text, not a file's name.")
    return found


def _accounts(value: object) -> list[str]:
    setting = "hub_lent_accounts"
    words = [word.lower() for word in as_words(value, setting)]
    for word in words:
        if not re.fullmatch(r"[a-z0-9][a-z0-9-]{0,62}/[a-z0-9][a-z0-9.-]{0,252}", word):
            fix = "Name each ServiceAccount with its namespace, such as monitoring/node-exporter."
            raise BadSetting(setting, f"has {word[:80]!r}", fix)
    return words


def _addresses(options: Mapping[str, Any], k3s: Address, port: int, earlier: Sequence[str]) -> list[str]:
    typed = as_words(options["addresses"], "hub_addresses", ",")
    given = [parse_address(word, "hub_addresses", port) for word in typed]
    if any(given):
        return list(dict.fromkeys(address.authority for address in given if address))
    # Behind one name, the servers' own addresses are nobody's business.
    further = [] if options["named"] else options["further_servers"]
    others = {Address(host, port).authority for host in further if host}
    # A server that this run did not reach is still there.
    if not all(further):
        others.update(address for address in earlier[1:] if address.endswith(f":{port}"))
    return list(dict.fromkeys([Address(k3s.host, port).authority, *sorted(others)]))


def is_private(mirror: str) -> bool:
    return bool(re.match(r"[a-z]+://[^/]*@", mirror, re.IGNORECASE))


def weak_points(servers: int, addresses: Sequence[str], named: bool) -> list[str]:
    """What keeps further servers from making the fleet any safer."""
    found = []
    if servers == 2:
        found.append("With two servers, the loss of either stops the cluster. Add a third.")
    if named and len(addresses) == 1 < servers:
        found.append(
            f"Nodes reach the hub only at {addresses[0]}, so each has a tunnel to one of the {servers} servers. "
            "List an address for each server in hub_addresses."
        )
    return found

"""Which roles each host runs, once all hosts' surveys are laid side by side."""

from collections.abc import Mapping, Sequence
from typing import Any

from ..module_utils.host.components.k3s.address import host_of
from ..module_utils.nodes.site_roles import with_followers
from .compare import compare

Survey = Mapping[str, Any]
# A server that runs the first may change what the second tells every machine.
_FROM_SERVERS = {"hub": "node_registration", "tunnel": "tunnel"}


def roles_to_run(
    surveys: Mapping[str, Survey], servers: Sequence[str], max_skew: int, sharing: Survey
) -> dict[str, list[str]]:
    """`sharing` is the survey of that role for the whole run. It has no `work` if no server gave it."""
    work = {host: with_followers(survey["work"]) for host, survey in surveys.items()}
    if _hub_lacks_a_server([surveys[host]["found"] for host in servers if host in surveys]):
        work[next(host for host in servers if host in surveys)].add("hub")
    on_servers = {role for host in servers for role in work.get(host, ())}
    for_all = {theirs for role, theirs in _FROM_SERVERS.items() if role in on_servers}
    first = work.get(servers[0], set()) if servers else set()
    for_all |= first & {"k3s"}
    if _needs_preflight(surveys, max_skew):
        for_all.add("preflight")
    if sharing.get("work", True):
        for_all.add("gpu_sharing")
    work = {host: with_followers(roles | for_all) for host, roles in work.items()}

    # These make one request for all hosts.
    anywhere = {role for roles in work.values() for role in roles}
    together = anywhere & {"gpu_operator", "gpu_sharing"}
    # The first server describes the cluster as it is by then.
    if servers and servers[0] in work and anywhere & {"k3s", "hub", "node_registration"}:
        work[servers[0]].add("hub")
    unasked = set() if sharing.get("work", True) or sharing["found"] else {"gpu_sharing"}
    return {host: sorted((roles | together) - unasked) for host, roles in work.items()}


def _needs_preflight(surveys: Mapping[str, Survey], max_skew: int) -> bool:
    """The role lays all hosts side by side, so all run it or none does."""
    found = {host: survey["found"].get("preflight_info") for host, survey in surveys.items()}
    if not all(found.values()):
        return any("preflight" in survey["work"] for survey in surveys.values())
    # A survey leaves the driver to its own role, which would refuse only after the runtime had changed.
    if any("nvidia_driver" in survey["work"] for survey in surveys.values()):
        return True
    return any(each["founds_unasked"] for each in found.values()) or any(compare(found, max_skew).values())


def _hub_lacks_a_server(found: Sequence[Survey]) -> bool:
    """A hub that goes by its server's own address lists the others' too, which its survey could not know."""
    if not found or not all("hub" in each and "preflight_info" in each for each in found):
        return False
    listed = [host_of(address) for address in found[0]["hub"]["hub"]["addresses"]]
    addresses = [each["preflight_info"]["address"] for each in found]
    return listed[:1] == addresses[:1] and not set(addresses) <= set(listed)

"""The doctor's check of the tunnel."""

from ....base.errors import Problem
from ..diagnosis import Facts, Finding, NotNeeded, judge
from . import status as tunnel_status


def tunnel(facts: Facts) -> Finding:
    facts.k3s()
    if (found := tunnel_status.read(facts.host)) is None:
        raise NotNeeded("This machine has no tunnel.")
    fix = "Run `sudo systemctl restart gpufleet-tunnel`, and check that the servers' tunnel port can be reached."
    if found["state"] == tunnel_status.DOWN:
        return judge("", [Problem("tunnel_down", f"The tunnel is down: {found['reason']}.", fix)])
    partly = [Problem("tunnel_partly_down", f"A server has no tunnel: {found['reason']}.", fix)]
    return judge(f"It is up to {', '.join(found['servers'])}.", warnings=partly if found["reason"] else [])

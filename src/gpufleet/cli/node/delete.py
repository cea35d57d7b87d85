"""`gpufleet node delete`."""

from typing import Annotated

import typer
from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import Denied, FleetError
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.registration import volumes
from ansible_collections.gpufleet.core.plugins.module_utils.service import registrations, removal

from ..common import prompts
from ..common.access import KubeconfigOption, connect
from ..common.options import DryRunOption, YesOption
from ..common.output import say


def delete(
    name: Annotated[str, typer.Argument(metavar="NAME", help="The node's name.")],
    release: Annotated[bool, typer.Option("--release", help="For admins: let any owner take the name.")] = False,
    dry_run: DryRunOption = False,
    yes: YesOption = False,
    kubeconfig: KubeconfigOption = None,
) -> None:
    """Make the cluster forget a machine that is gone.

    It changes nothing on the machine. On one that still runs, use `sudo gpufleet node uninstall` instead.
    """
    name = name.strip().lower()
    prompts.need_terminal_or_consent(dry_run or yes)
    session = connect(kubeconfig)
    try:
        held = removal.list_volumes(session, name)
    except Denied as refusal:
        # The deletion itself says what is wrong with the name.
        if refusal.code != "not_found":
            raise
        held = []
    if held:
        say("The data of these claims stays on its disk, out of reach until it joins again under this name:")
        say("".join(f"- {volumes.describe(volume)}\n" for volume in held) + "Each claim is marked, to tell its tenant.")
    if dry_run or not yes:
        owner = next((each["owner"] for each in registrations.listing(session) if each["name"] == name), "")
        say(f"{name} is {owner}'s." if owner else f"{name} has no registration that you may see.")
        say("The cluster will drop its Node, password, registration and tunnel key. Work that runs there is lost.")
        if release:
            say("Any owner may then take the name, and the old machine's certificate would fit their node.")
        if dry_run:
            say("Nothing was changed.")
            return
        prompts.confirm()
    if not removal.remove_node(session, name, release)["changed"]:
        raise FleetError(f"The cluster has nothing of a node {name} to delete. See `gpufleet node list`.")
    say(f"{name} is deleted, and its name is {'free' if release else 'kept for its owner'}.")

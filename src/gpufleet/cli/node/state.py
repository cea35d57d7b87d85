"""The options of `gpufleet node status`, `list`, `pause` and `resume`. None of them runs Ansible.

argparse reads them, since typer loads pydantic to convert its first option, which would double their time.
"""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable, Sequence
from pathlib import Path

import typer
from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import FleetError

from ... import durations
from ..common.output import Format

EVICTION_SECONDS = 300


def _status_options(parser: ArgumentParser) -> None:
    _add_name(parser)
    parser.add_argument("--watch", "-w", action="store_true", help="Show it again whenever it changes, until Ctrl-C.")


def status(parser: ArgumentParser, given: Namespace) -> None:
    """Show a node's status, holds, cards, work and tunnel.

    On the node itself it also shows the local services, even when the hub cannot be reached.
    """
    from . import status as node_status

    (node_status.watch if given.watch else node_status.run)(given.name, given.kubeconfig, given.output)


def list_(parser: ArgumentParser, given: Namespace) -> None:
    """List the nodes that you may see."""
    from . import status as node_status

    node_status.run_list(given.kubeconfig, given.output)


def _pause_options(parser: ArgumentParser) -> None:
    _add_name(parser)
    parser.add_argument("--reason", metavar="TEXT", default="", help="Why. Every node of the cluster can read it.")
    parser.add_argument("--wait", action="store_true", help="Show what is left until the node is empty.")
    parser.add_argument("--evict", action="store_true", help="Evict the work, honouring disruption budgets.")
    parser.add_argument("--stop-vms", action="store_true", help="With --evict, shut down VMs that cannot migrate.")
    explained = "Give up after 90s, 10m, 2h... Default: 5m for --evict, never for --wait."
    parser.add_argument("--timeout", metavar="TIME", type=_seconds, help=explained)
    _add_dry_run(parser)


def pause(parser: ArgumentParser, given: Namespace) -> None:
    """Keep new work off a node, and let running work finish."""
    if given.timeout and not (given.wait or given.evict):
        parser.error("--timeout needs --wait or --evict.")
    if given.stop_vms and not given.evict:
        parser.error("--stop-vms needs --evict.")
    from . import holds

    holds.pause(
        given.name,
        given.kubeconfig,
        given.output,
        reason=given.reason,
        wait=given.wait,
        evict=given.evict,
        stop_vms=given.stop_vms,
        seconds=given.timeout or (EVICTION_SECONDS if given.evict else None),
        dry_run=given.dry_run,
    )


def _resume_options(parser: ArgumentParser) -> None:
    _add_name(parser)
    parser.add_argument("--hold", metavar="HOLDER", help="For admins: lift this hold, as `node status` names it.")
    _add_dry_run(parser)


def resume(parser: ArgumentParser, given: Namespace) -> None:
    """Lift your hold on a node.

    It takes work again once no hold is left.
    """
    from . import holds

    holds.resume(given.name, given.kubeconfig, given.output, holder=given.hold, dry_run=given.dry_run)


COMMANDS: dict[str, Callable[[ArgumentParser, Namespace], None]] = {
    "status": status,
    "list": list_,
    "pause": pause,
    "resume": resume,
}
_OPTIONS = {"status": _status_options, "pause": _pause_options, "resume": _resume_options}


def parser_of(name: str) -> ArgumentParser:
    parser = ArgumentParser(f"gpufleet node {name}", description=COMMANDS[name].__doc__, allow_abbrev=False)
    if name in _OPTIONS:
        _OPTIONS[name](parser)
    parser.add_argument("--kubeconfig", metavar="FILE", type=Path, help="Use this kubeconfig instead of your login.")
    forms = [form.value for form in Format]
    parser.add_argument(
        "-o", "--output", type=str.lower, choices=forms, default="table", help="How to print the result."
    )
    return parser


def run(name: str, arguments: Sequence[str]) -> None:
    parser = parser_of(name)
    given = parser.parse_args(arguments)
    given.output = Format(given.output)
    try:
        COMMANDS[name](parser, given)
    except KeyboardInterrupt:
        raise FleetError("Interrupted.") from None


def add_to(app: typer.Typer) -> None:
    """So that typer's help lists these commands, and suggests them after a typo."""

    def forward(context: typer.Context) -> None:
        run(str(context.info_name), context.args)

    untouched = {"allow_extra_args": True, "ignore_unknown_options": True}
    for name, command in COMMANDS.items():
        app.command(name, help=command.__doc__, add_help_option=False, context_settings=untouched)(forward)


def _add_name(parser: ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", nargs="?", help="The node. Default: this machine.")


def _add_dry_run(parser: ArgumentParser) -> None:
    parser.add_argument("--dry-run", action="store_true", help="Show what would change, and change nothing.")


def _seconds(text: str) -> int:
    try:
        seconds = durations.timeout(text)
    except ValueError as error:
        raise ArgumentTypeError(str(error)) from None
    if not seconds:
        raise ArgumentTypeError("It must be longer than 0.")
    return seconds

"""`gpufleet vm create`, `list`, `status`, `stop`, `start`, `extend` and `delete`."""

from pathlib import Path
from typing import Annotated

import typer
from ansible_collections.gpufleet.core.plugins.module_utils.base.durations import span
from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils.base.text import decode
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.vms import guest, record, ssh
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.vms.options import (
    IMAGES,
    USUAL_HOURS,
    Options,
    vm_name,
)
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.vms.views import VmView, how_to_extend, size
from ansible_collections.gpufleet.core.plugins.module_utils.service.core import Session
from ansible_collections.gpufleet.core.plugins.module_utils.service.work import finding, job_runs, vm_runs, vms

from ..common import prompts
from ..common.access import KubeconfigOption, connect
from ..common.options import DryRunOption, YesOption, text_option
from ..common.output import Format, FormatOption, emit, say, show, table
from ..work.common import PoolOption
from .common import Name, Narrator, Wait, find, place, when, write_entry

_OWNERS = "whose owner can read its disk and memory, and can take the card back. --no-lent avoids that."
_ON_LENT = {
    "maybe": f"It may get a lent machine, {_OWNERS}",
    "only": "Only lent machines can run it. Their owners can read its disk and memory, and can take the card back.",
}


def create(
    gpu: Annotated[str | None, text_option("--gpu", "COUNT", "How many whole cards. Default: 1.")] = None,
    hours: Annotated[str, typer.Option(metavar="HOURS", help="How long it runs, such as 8 or 90m.")] = USUAL_HOURS,
    model: Annotated[str | None, text_option("--model", "NAME", "The model of card, such as a100.")] = None,
    cpu: Annotated[str | None, text_option("--cpu", "COUNT", "Default: 4 for each card.")] = None,
    memory: Annotated[str | None, text_option("--memory", "SIZE", "Default: 8G for each card.")] = None,
    disk: Annotated[str | None, text_option("--disk", "SIZE", "Of the root disk. Default: 64G.")] = None,
    image: Annotated[
        str | None, text_option("--image", "NAME|URL", f"{' (default), '.join(IMAGES)}, or a qcow2 cloud image.")
    ] = None,
    image_sha256: Annotated[str | None, text_option("--image-sha256", "DIGEST", "Check the image against it.")] = None,
    ssh_key: Annotated[
        list[Path] | None, text_option("--ssh-key", "FILE", "A public key. Repeatable. Default: your usual ones.")
    ] = None,
    startup_script: Annotated[
        Path | None, text_option("--startup-script", "FILE", "Run as root at the first boot.")
    ] = None,
    cloud_init: Annotated[Path | None, text_option("--cloud-init", "FILE", "A #cloud-config of your own.")] = None,
    driver: Annotated[
        bool | None,
        typer.Option("--driver/--no-driver", help="Install NVIDIA's driver. Default: yes."),
    ] = None,
    lent: Annotated[
        bool | None,
        typer.Option("--lent/--no-lent", help="Allow lent machines, whose owners can read it."),
    ] = None,
    name: Annotated[str | None, text_option("--name", "NAME", "Default: vm and a random ending.")] = None,
    wait: Annotated[bool, typer.Option(help="Until its sshd answers.")] = True,
    dry_run: DryRunOption = False,
    pool: PoolOption = None,
    kubeconfig: KubeconfigOption = None,
    output: FormatOption = Format.TABLE,
) -> None:
    """Rent a VM with whole cards. It waits in the jobs' queue, and its hours count from its boot."""
    script, config = _text(startup_script, "--startup-script"), _text(cloud_init, "--cloud-init")
    session = connect(kubeconfig, timeout=120)
    options = {
        "gpu": gpu,
        "model": model,
        "cpu": cpu,
        "memory": memory,
        "disk": disk,
        "image": image,
        "image_sha256": image_sha256,
        "ssh_keys": [_text(file, "--ssh-key") for file in ssh_key] if ssh_key else ssh.usual_keys(),
        "driver": driver,
        "lent": lent,
    }
    pool, name = finding.own_pool(session, pool), vm_name(name) if name is not None else job_runs.fresh_name("vm")
    done = vm_runs.create(session, pool, name, options, hours, script, config, dry_run)
    vm = done["vm"]
    if not done["changed"]:
        say(f"This very VM exists already, and is {vm['state']}. {_same_rental(vm)}")
    else:
        queued = "would be queued" if dry_run else "is queued"
        say(f"{name} {queued} in {pool}, for {span(vm['rental_seconds'])}: {_shape(vm)}.")
    if note := _ON_LENT.get(done["on_lent"]):
        say(note)
    if not dry_run:
        write_entry(vm, kubeconfig)
        vm = _await_sshd(session, vm) if wait else vm
        if wait and done["changed"] and (first := _first_boot(vm, bool(script or config))):
            say(f"{first} `gpufleet vm ssh {name} -- cloud-init status --wait` waits for that.")
    emit(vm, output, lambda: say("Nothing was changed.") if dry_run else show(vm["name"]))


def list_vms(pool: PoolOption = None, kubeconfig: KubeconfigOption = None, output: FormatOption = Format.TABLE) -> None:
    """List your pools' VMs. It says when each rental ends, or each kept disk goes."""
    found = vms.listing(connect(kubeconfig), (pool or "").strip().lower())
    headings = ("NAME", "POOL", "USER", "STATE", "GPUS", "NODE", "UNTIL", "NOTE")

    def row(vm: VmView) -> list[str]:
        until = vm["ends"] or vm["kept_until"]
        state = f"{vm['state']} ({vm['place']})" if vm["place"] else vm["state"]
        cells = [vm["name"], vm["pool"], vm["user"], state, vm["gpus"], place(vm), until and when(until)]
        return [*(cell or "-" for cell in cells), vm["message"]]

    def for_people() -> None:
        table(headings, map(row, found)) if found else say("No VMs. `gpufleet vm create` makes one.")

    emit({"vms": found}, output, for_people)


def status(
    name: Name = None, pool: PoolOption = None, kubeconfig: KubeconfigOption = None, output: FormatOption = Format.TABLE
) -> None:
    """Show a VM."""
    _, vm = find(kubeconfig, name, pool)
    facts = {
        "Name": vm["name"],
        "State": f"{vm['state']}, in place {vm['place']}" if vm["place"] else vm["state"],
        "Note": vm["message"],
        "Pool": vm["pool"],
        "User": vm["user"],
        "Node": place(vm),
        "Size": _shape(vm),
        "Image": vm["image"],
        "Rental": span(vm["rental_seconds"]),
        "Ends": vm["ends"] and when(vm["ends"]),
        "Kept until": vm["kept_until"] and when(vm["kept_until"]),
        "Host key": vm["host_key"],
    }
    emit(vm, output, lambda: table(("", ""), [(f"{key}:", value) for key, value in facts.items() if value]))


def stop(name: Name = None, wait: Wait = True, pool: PoolOption = None, kubeconfig: KubeconfigOption = None) -> None:
    """Shut a VM down, which ends its rental and frees its cards. Its disk is kept."""
    session, vm = find(kubeconfig, name, pool)
    vm = vms.stop(session, vm["pool"], vm["name"])["vm"]
    with prompts.on_interrupt("It is being stopped all the same."):
        vm = vm_runs.await_stop(session, vm) if wait else vm
    kept = vm["kept_until"] and f" It is kept until {when(vm['kept_until'])}, and then deleted with its disk."
    say(f"{vm['name']} is {vm['state']}.{kept}")


def start(
    name: Name = None,
    hours: Annotated[str | None, text_option("--hours", "HOURS", "Default: as long as its last rental.")] = None,
    wait: Annotated[bool, typer.Option(help="Until its sshd answers.")] = True,
    pool: PoolOption = None,
    kubeconfig: KubeconfigOption = None,
) -> None:
    """Start a stopped VM for a new rental. It waits in the queue, for the node that has its disk."""
    session, vm = find(kubeconfig, name, pool, stopped=True)
    done = vms.start(session, vm["pool"], vm["name"], hours)
    vm = done["vm"]
    if done["changed"]:
        say(f"{vm['name']} is queued, for {span(vm['rental_seconds'])}.")
    else:
        say(f"{vm['name']} is {vm['state']} already. {_same_rental(vm)}")
    if wait:
        _await_sshd(session, vm)


def extend(
    hours: Annotated[str, text_option("--hours", "HOURS", "How many to add, such as 2 or 30m.")],
    name: Name = None,
    pool: PoolOption = None,
    kubeconfig: KubeconfigOption = None,
) -> None:
    """Make a VM's rental longer."""
    session, vm = find(kubeconfig, name, pool)
    vm = vms.extend(session, vm["pool"], vm["name"], hours)["vm"]
    outcome = f"ends at {when(vm['ends'])}" if vm["ends"] else f"is {span(vm['rental_seconds'])} from its boot"
    say(f"The rental of {vm['name']} now {outcome}.")


def delete(
    names: Annotated[list[str], typer.Argument(metavar="VM...", show_default=False)],
    yes: YesOption = False,
    wait: Wait = True,
    pool: PoolOption = None,
    kubeconfig: KubeconfigOption = None,
) -> None:
    """Shut VMs down, and delete them with their disks."""
    session = connect(kubeconfig, timeout=120)
    found = {(vm["pool"], vm["name"]): vm for vm in (vm_runs.find(session, name, pool) for name in names)}
    if not yes:
        prompts.need_terminal_or_consent(yes, has_plan=False)
        whose = (f"{vm['name']} ({', '.join(filter(None, [vm['user'], vm['state']]))})" for vm in found.values())
        say(f"This deletes for good the disk of {', '.join(whose)}.")
        prompts.confirm()
    for vm in found.values():
        vms.delete(session, vm["pool"], vm["name"])
        ssh.Entry(vm).remove()
    for vm in found.values():
        with prompts.on_interrupt("It is being deleted all the same."):
            if wait:
                vm_runs.await_deletion(session, vm)
        say(f"{vm['name']} is {'deleted' if wait else 'being deleted'}.")


def _await_sshd(session: Session, vm: VmView) -> VmView:
    with prompts.on_interrupt(f"{vm['name']} goes on without you. See `gpufleet vm status {vm['name']}`."):
        vm = vm_runs.await_sshd(session, vm, Narrator())
    say(f"{vm['name']} runs on {place(vm)} until {when(vm['ends'])}. `gpufleet vm ssh {vm['name']}` logs in.")
    return vm


def _same_rental(vm: VmView) -> str:
    """The hours that were asked for now have had no effect."""
    if vm["state"] in record.OFF:
        return f"`gpufleet vm start {vm['name']}` begins another rental."
    return f"Its rental stays at {span(vm['rental_seconds'])}. {how_to_extend(vm['name'])}"


def _first_boot(vm: VmView, has_setup: bool) -> str:
    has_driver = Options.read(vm["options"]).driver and vm["gpus"] != "0"
    steps = ["installs NVIDIA's driver"] * has_driver + ["runs your setup"] * has_setup
    return f"Its first boot now {' and '.join(steps)}." * bool(steps)


def _shape(vm: VmView) -> str:
    cards = {"0": "no card", "1": "1 card"}.get(vm["gpus"]) or f"{vm['gpus']}{' cards' * vm['gpus'].isdecimal()}"
    cpus = f"{vm['cpus']} CPU{'s' * (vm['cpus'] > 1)}"
    return f"{cards}, {cpus}, {size(vm['memory_mib'])} of memory and a disk of {size(vm['disk_mib'])}"


def _text(file: Path | None, option: str) -> str:
    """Of a file that is too large, enough to be refused for that."""
    try:
        with (file or Path("/dev/null")).expanduser().open("rb") as stream:
            content = stream.read(4 * guest.MOST_BYTES)
    except OSError as error:
        raise FleetError(f"The file given to {option} cannot be read: {error.strerror}. Give a file's path.") from None
    is_cut = len(content) == 4 * guest.MOST_BYTES
    return decode(content, f"The file given to {option}", "replace" if is_cut else "strict")

"""`gpufleet job run` and `shell`."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import typer
from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.workloads import job_file, record
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.workloads.options import Options
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.workloads.views import JobView
from ansible_collections.gpufleet.core.plugins.module_utils.service.core import Session
from ansible_collections.gpufleet.core.plugins.module_utils.service.work import finding, job_runs, jobs

from ..common.access import KubeconfigOption, connect
from ..common.options import DryRunOption
from ..common.output import Format, FormatOption, emit, say, show
from ..common.prompts import on_interrupt
from . import follow, terminal
from .common import OverwriteOption, PoolOption, bar

_LOGIN_SHELL = ["/bin/sh", "-c", "command -v bash >/dev/null && exec bash; exec sh"]


def _option(metavar: str, explained: str, *flags: str) -> Any:
    return typer.Option(*flags, metavar=metavar, help=explained, show_default=False)


Image = Annotated[str | None, _option("IMAGE", "The container image.")]
Gpu = Annotated[str | None, _option("COUNT", "How many cards, or slices. Default: 1.")]
Slice = Annotated[str | None, _option("KIND", "`shared`, or a MIG profile such as 1g.5gb.", "--slice")]
Model = Annotated[str | None, _option("NAME", "The model of card, such as a100.")]
GpuMemory = Annotated[str | None, _option("SIZE", "The least memory of each card, such as 24G.")]
Reservation = Annotated[str | None, _option("NAME", "Claim the cards of this reservation.")]
Cpu = Annotated[str | None, _option("COUNT", "CPUs to set aside. Default: a share that follows from the cards.")]
Memory = Annotated[str | None, _option("SIZE", "Memory to set aside. Default: a share that follows from the cards.")]
Env = Annotated[list[str] | None, _option("NAME=VALUE", "Set a variable. Repeatable.", "--env", "-e")]
Secret = Annotated[list[str] | None, _option("NAME", "Pass on your variable of this name as a secret. Repeatable.")]
PullSecret = Annotated[str | None, _option("NAME", "The pool's Secret with the registry's login.")]
Volumes = Annotated[list[str] | None, _option("CLAIM:PATH[:rw]", "Mount a volume of the pool. Repeatable.", "--volume")]
TimeLimit = Annotated[str | None, _option("TIME", "End it after running for so long, such as 8h.")]
Lent = Annotated[bool | None, typer.Option("--lent/--no-lent", help="Allow lent machines, whose owners can read it.")]
JobName = Annotated[str | None, _option("NAME", "Default: the folder's name and a random ending.")]
File = Annotated[
    Path | None, _option("FILE", f"A file of options. Default: {job_file.NAME} in the folder.", "--file", "-f")
]
Folder = Annotated[Path, typer.Option(metavar="FOLDER", help="What to upload, and where the results go.")]
Upload = Annotated[bool, typer.Option(help="Send the folder.")]


app = typer.Typer()


# What follows the program's name is the program's, also without `--`: a script has a --model or a --name too.
@app.command(context_settings={"allow_interspersed_args": False})
def run(
    command: Annotated[list[str] | None, typer.Argument(metavar="-- COMMAND...", show_default=False)] = None,
    image: Image = None,
    gpu: Gpu = None,
    slice_: Slice = None,
    model: Model = None,
    gpu_memory: GpuMemory = None,
    reservation: Reservation = None,
    cpu: Cpu = None,
    memory: Memory = None,
    env: Env = None,
    secret: Secret = None,
    pull_secret: PullSecret = None,
    volumes: Volumes = None,
    time_limit: TimeLimit = None,
    array: Annotated[
        str | None, _option("INDICES", "Run it once for each, such as 0-9, with GPUFLEET_INDEX set.")
    ] = None,
    checkpoint: Annotated[str | None, _option("FOLDER", "What survives a move. Default: checkpoints.")] = None,
    checkpoint_interval: Annotated[str | None, _option("TIME", "How often that is saved. Default: 5m.")] = None,
    results: Annotated[list[str] | None, _option("PATH", "Bring back only this. Repeatable.")] = None,
    lent: Lent = None,
    rerun: Annotated[
        bool | None,
        typer.Option("--rerun/--no-rerun", help="Run it again if interrupted. Default: unless it writes to a volume."),
    ] = None,
    node_wait: Annotated[str | None, _option("TIME", "How long to wait for a silent node. Default: 3m.")] = None,
    name: JobName = None,
    file: File = None,
    folder: Folder = Path(),
    upload: Upload = True,
    detach: Annotated[bool, typer.Option("--detach", "-d", help="Print the job's name, and do not wait.")] = False,
    overwrite: OverwriteOption = False,
    dry_run: DryRunOption = False,
    pool: PoolOption = None,
    kubeconfig: KubeconfigOption = None,
    output: FormatOption = Format.TABLE,
) -> None:
    """Run this folder on a GPU.

    It uploads the folder, follows the log, fetches the results, and passes on the command's exit code. Ctrl-C detaches.
    """
    options = {
        "image": image,
        "command": command[0] if command and len(command) == 1 and " " in command[0] else command,
        "gpu": gpu,
        "slice": slice_,
        "model": model,
        "gpu_memory": gpu_memory,
        "reservation": reservation,
        "cpu": cpu,
        "memory": memory,
        "env": env,
        "secrets": secret,
        "lent": lent,
        "pull_secret": pull_secret,
        "volumes": volumes,
        "time_limit": time_limit,
        "array": array,
        "rerun": rerun,
        "checkpoint": checkpoint,
        "checkpoint_interval": checkpoint_interval,
        "results": results,
        "node_wait": node_wait,
        "name": name,
        "pool": pool,
    }
    session = connect(kubeconfig, timeout=120)
    job = _submit(session, job_file.overlaid(job_file.read(file, folder), options), folder, upload, dry_run)
    if dry_run:
        emit(job, output, lambda: say(f"{job['name']} would be queued in {job['pool']}. Nothing was changed."))
    elif detach:
        emit(job, output, lambda: show(job["name"]))
    else:
        say(f"{job['name']} is queued in {job['pool']}.")
        follow.see_through(session, job, folder, overwrite)


def shell(
    image: Image = None,
    gpu: Gpu = None,
    slice_: Slice = None,
    model: Model = None,
    gpu_memory: GpuMemory = None,
    reservation: Reservation = None,
    cpu: Cpu = None,
    memory: Memory = None,
    env: Env = None,
    secret: Secret = None,
    pull_secret: PullSecret = None,
    volumes: Volumes = None,
    time_limit: TimeLimit = None,
    idle: Annotated[str, typer.Option(metavar="TIME", help="End it after so long without keys or load.")] = "30m",
    lent: Lent = None,
    name: JobName = None,
    file: File = None,
    folder: Folder = Path(),
    upload: Upload = True,
    keep: Annotated[bool, typer.Option("--keep", help="Leave it running when you exit, until it is idle.")] = False,
    overwrite: OverwriteOption = False,
    pool: PoolOption = None,
    kubeconfig: KubeconfigOption = None,
) -> None:
    """Open a shell on a GPU, with this folder. What you change there comes back when you exit."""
    options = {
        "image": image,
        "gpu": gpu,
        "slice": slice_,
        "model": model,
        "gpu_memory": gpu_memory,
        "idle": idle,
        "reservation": reservation,
        "cpu": cpu,
        "memory": memory,
        "env": env,
        "secrets": secret,
        "lent": lent,
        "pull_secret": pull_secret,
        "volumes": volumes,
        "time_limit": time_limit,
        "name": name,
        "pool": pool,
    }
    filed = job_file.read(file, folder)
    filed = {key: value for key, value in filed.items() if key not in ("command", "array", "name", "results")}
    session = connect(kubeconfig, timeout=120)
    job = _submit(session, job_file.overlaid(filed, options), folder, upload, False)
    say(f"{job['name']} is queued in {job['pool']}.")
    back = f"{job['name']} goes on until it has been idle for {idle}. `gpufleet job exec {job['name']}` returns to it."
    with on_interrupt(back):
        narrator = follow.Narrator()
        for now in job_runs.watch(session, job):
            narrator.before_output(job := now)
            if job["state"] == record.RUNNING:
                break
        else:
            raise FleetError(job["message"])
        try:
            code = enter(session, job, [])
        except FleetError as error:
            job = jobs.read(session, job["pool"], job["name"])
            raise FleetError(f"{error} {job['message'] if job['state'] in record.FINISHED else back}") from None
        if keep:
            say(back)
        else:
            job = job_runs.await_end(session, jobs.cancel(session, job["pool"], job["name"])["job"])
            say(job["message"] if job["state"] == record.FAILED else f"{job['name']} has ended.")
            follow.fetch(session, job, folder, overwrite)
    raise typer.Exit(code)


def enter(session: Session, job: JobView, command: list[str]) -> int:
    """Without a command, a shell. It has a terminal if this command has one."""
    tty = sys.stdin.isatty() and sys.stdout.isatty()
    return terminal.connect(jobs.execute(session, job["pool"], job["name"], command or _LOGIN_SHELL, True, tty), tty)


def _submit(session: Session, given: Mapping[str, Any], folder: Path, upload: bool, dry_run: bool) -> JobView:
    options = {key: value for key, value in given.items() if key not in ("name", "pool")}
    secrets = {name: os.environ.get(name, "") for name in Options.read(options).secrets}
    pool = finding.own_pool(session, given.get("pool"))
    name = given.get("name") or job_runs.fresh_name(folder.resolve().name)
    with on_interrupt("Run it again, and the upload resumes."), bar("Uploading") as progress:
        done = job_runs.run(session, pool, name, options, folder if upload else None, secrets, progress, dry_run)
    if not done["changed"]:
        say(f"This very job has been submitted before, as {done['job']['name']}. To run it anew, give another name.")
    return done["job"]

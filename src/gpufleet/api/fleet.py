"""The entry point of the API."""

import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Self, TypedDict, Unpack

from ansible_collections.gpufleet.core.plugins.module_utils.base.errors import FleetError

from . import inputs
from .drift import CENSUS, Drift, compare
from .events import Event
from .inputs import StrPath
from .job import Job
from .results import Result
from .run import Run


class RunOptions(TypedDict, total=False):
    """The keyword arguments of `Fleet.start`, which every method that runs a playbook takes."""

    limit: str | Sequence[str] | None
    check: bool
    diff: bool
    variables: Mapping[str, object] | None
    timeout: float | None
    on_event: Callable[[Event], object] | None
    verbosity: int


class Fleet:
    """Hosts and their settings. It holds no state of any run, so threads may share one.

    `inventory` is a file or folder, several of them, or a mapping in the shape of Ansible's YAML inventory.
    `variables` win over the inventory's. Text in either mapping is data: it is never evaluated as a template.
    `environment` is added to this process's own for Ansible, as in `{"ANSIBLE_FORKS": "20"}`.
    `artifacts` is a folder in which each run leaves its output and result; without it nothing is kept.
    """

    def __init__(
        self,
        inventory: StrPath | Sequence[StrPath] | Mapping[str, object],
        *,
        variables: Mapping[str, object] | None = None,
        environment: Mapping[str, str] | None = None,
        artifacts: StrPath | None = None,
    ) -> None:
        self._inventory: dict[str, object] | tuple[Path, ...] = (
            inputs.inventory_data(inventory) if isinstance(inventory, Mapping) else inputs.inventory_paths(inventory)
        )
        self._variables = inputs.variables_data(variables)
        self._environment = dict(environment or {})
        self._artifacts = None if artifacts is None else inputs.absolute(artifacts)
        self._isolated = False

    @classmethod
    def local(
        cls,
        *,
        server: bool = False,
        variables: Mapping[str, object] | None = None,
        environment: Mapping[str, str] | None = None,
        artifacts: StrPath | None = None,
    ) -> Self:
        """This machine, named `localhost`, as a GPU node; with `server`, as its own server too.

        It usually runs as root, so it ignores any ansible.cfg and ANSIBLE_* variables that it finds around it.
        """
        host = {"localhost": {"ansible_connection": "local", "ansible_python_interpreter": sys.executable}}
        groups = {"gpufleet_nodes": {"hosts": host}, "gpufleet_servers": {"hosts": host if server else {}}}
        fleet = cls(groups, variables=variables, environment=environment, artifacts=artifacts)
        fleet._isolated = True
        return fleet

    def site(self, **options: Unpack[RunOptions]) -> Result:
        """Take the hosts from bare machines to a cluster that runs GPU pods."""
        return self.run("site", **options)

    def install(self, token: str | None = None, **options: Unpack[RunOptions]) -> Result:
        """Join the GPU nodes to a hub that exists.

        With servers in the inventory, each node gets a token from the first. Without, give the one machine's `token`.
        """
        return self._run_with("install", options, gpufleet_token=token)

    def prepare(self, **options: Unpack[RunOptions]) -> Result:
        """Give the GPU nodes their driver, without joining them to a cluster."""
        return self.run("prepare", **options)

    def uninstall(
        self,
        *,
        force: bool = False,
        purge_driver: bool = False,
        delete_cluster: bool = False,
        delete_volumes: bool = False,
        **options: Unpack[RunOptions],
    ) -> Result:
        """Take gpufleet off the GPU nodes. `force` evicts their work; `delete_cluster` includes the last server.

        Tenants' volumes stay on the machines, unless `delete_volumes` is given.
        """
        given = _of(
            "uninstall",
            force=force,
            purge_driver=purge_driver,
            delete_cluster=delete_cluster,
            delete_volumes=delete_volumes,
        )
        return self._run_with("uninstall", options, **{name: on for name, on in given.items() if on is not False})

    def kubeconfig(self, destination: StrPath, **options: Unpack[RunOptions]) -> Result:
        """Write the cluster's admin kubeconfig to a file on this machine."""
        # The role's own variable, since an inventory that sets it would win over the shared one.
        return self._run_with("kubeconfig", options, k3s_kubeconfig_dest=inputs.absolute(destination))

    def pause(
        self,
        *,
        reason: str | None = None,
        wait: bool | None = None,
        evict: bool | None = None,
        stop_vms: bool | None = None,
        deadline: int | None = None,
        **options: Unpack[RunOptions],
    ) -> Result:
        """Keep new work off the GPU nodes. `wait` and `evict` also empty them, within `deadline` seconds."""
        given = _of("node_drain", reason=reason, wait=wait, evict=evict, stop_vms=stop_vms, timeout=deadline)
        return self._run_with("pause", options, **given)

    def gpu_mode(
        self,
        mode: str,
        gpus: Sequence[str | int] | None = None,
        *,
        wait: bool | None = None,
        evict: bool | None = None,
        deadline: int | None = None,
        allow_display: bool | None = None,
        **options: Unpack[RunOptions],
    ) -> Result:
        """Give the GPU nodes' cards to VMs with `vfio`, to containers with `nvidia`, or to either with `auto`."""
        given = _of("vfio_mode", state=mode, gpus=gpus, wait=wait, evict=evict, timeout=deadline)
        return self._run_with("gpu_mode", options, **given, vfio_mode_allow_display=allow_display)

    def resume(self, *, hold: str | None = None, **options: Unpack[RunOptions]) -> Result:
        """Lift the admin's hold on the GPU nodes, or the one that `hold` names. Other holds stay."""
        return self._run_with("resume", options, node_drain_holder=hold)

    def reprovision(
        self,
        *,
        deadline: int | None = None,
        stop_vms: bool | None = None,
        allow_reboot: bool | None = None,
        **options: Unpack[RunOptions],
    ) -> Result:
        """Drain the GPU nodes within `deadline` seconds, apply their recorded settings again, and verify them."""
        given = _of("reprovision", timeout=deadline, stop_vms=stop_vms, allow_reboot=allow_reboot)
        return self._run_with("reprovision", options, **given)

    def upgrade(
        self,
        *,
        k3s: str | None = None,
        driver: str | int | None = None,
        kubevirt: str | None = None,
        max_unavailable: int | str | None = None,
        max_failures: int | None = None,
        job_timeout: int | None = None,
        deadline: int | None = None,
        stop_vms: bool | None = None,
        allow_reboot: bool | None = None,
        **options: Unpack[RunOptions],
    ) -> Result:
        """Roll the hosts to this gpufleet, and to the versions given here or in the inventory. See `Result.rollout`.

        `driver` is a branch or a whole version. `job_timeout` is the seconds that a node's jobs get to end, and
        `deadline` those that its drain may then take.
        """
        given = _limits(max_unavailable, max_failures, job_timeout, deadline, stop_vms)
        # The roles' own variables, since an inventory that sets one would win over a shared one.
        given.update(k3s_version=k3s, kubevirt_version=kubevirt, nvidia_driver_allow_reboot=allow_reboot)
        if driver is not None:
            branch, version = (driver, "") if str(driver).strip().isdecimal() else ("auto", driver)
            given |= _of("nvidia_driver", branch=branch, version=version)
        return self._run_with("upgrade", options, **given)

    def maintain(
        self,
        *,
        packages: str | Sequence[str] | None = None,
        tasks: StrPath | None = None,
        name: str | None = None,
        reboot: str | None = None,
        allow_reboot: bool | None = None,
        max_unavailable: int | str | None = None,
        max_failures: int | None = None,
        job_timeout: int | None = None,
        deadline: int | None = None,
        stop_vms: bool | None = None,
        **options: Unpack[RunOptions],
    ) -> Result:
        """Roll out upgrades of `packages`, or a file of `tasks`, within the limits that `upgrade` has too."""
        file = tasks and inputs.absolute(tasks)
        work = _of("maintain", packages=packages, tasks=file, name=name, reboot=reboot, allow_reboot=allow_reboot)
        limits = _limits(max_unavailable, max_failures, job_timeout, deadline, stop_vms)
        return self._run_with("maintain", options, **work, **limits)

    def backup(
        self,
        destination: StrPath,
        *,
        passphrase: str | None = None,
        recipients: str | Sequence[str] | None = None,
        key_file: StrPath | None = None,
        **options: Unpack[RunOptions],
    ) -> Result:
        """Save the cluster's state and the hub's keys on this machine. A closing slash means a folder.

        It is encrypted to `passphrase`, to `recipients`, or else to the key in `key_file`, which is made if need be.
        """
        dest = f"{inputs.absolute(destination)}{'/' * str(destination).endswith('/')}"
        given = _of("backup", dest=dest, passphrase=passphrase, recipients=recipients)
        return self._run_with("backup", options, **given, backup_key_file=key_file and inputs.absolute(key_file))

    def restore(
        self,
        source: StrPath,
        *,
        overwrite: bool | None = None,
        passphrase: str | None = None,
        key_file: StrPath | None = None,
        **options: Unpack[RunOptions],
    ) -> Result:
        """Bring the cluster back to what `backup` saved. Servers that hold a cluster need `overwrite`."""
        given = _of("restore", src=inputs.absolute(source), allow_overwrite=overwrite, passphrase=passphrase)
        return self._run_with("restore", options, **given, restore_key_file=key_file and inputs.absolute(key_file))

    def sharing(self, **options: Unpack[RunOptions]) -> Result:
        """Slice, partition, reserve and pool the cards, as the `gpu_sharing_` variables say."""
        return self.run("sharing", **options)

    def prune(self, kinds: Sequence[str] | None = None, **options: Unpack[RunOptions]) -> Result:
        """Delete the `users`, `pools` or `reservations` that the inventory does not declare, if `kinds` names them."""
        return self._run_with("prune", options, gpufleet_prune=kinds)

    def status(self, **options: Unpack[RunOptions]) -> Result:
        """Read the status of the servers and GPU nodes into each host's `node`."""
        return self.run("status", **options)

    def check(
        self,
        *,
        limit: str | Sequence[str] | None = None,
        diff: bool = False,
        strict: bool = False,
        ignore_nodes: Sequence[str] = (),
        timeout: float | None = None,
        on_event: Callable[[Event], object] | None = None,
        verbosity: int = 0,
    ) -> Drift:
        """Find what differs from the inventory, and change nothing. `timeout` is for each of its two runs.

        With `strict`, hosts that are off count as a problem, and so does all that is not declared. `ignore_nodes` has
        shell patterns for nodes that the inventory may lack, such as those that their owners joined.
        """
        options = RunOptions(
            check=True, limit=limit, diff=diff, timeout=timeout, on_event=on_event, verbosity=verbosity
        )
        site = self.site(**options)
        # A faulty inventory has no hosts to compare.
        for host in site.hosts.values():
            if host.task == "Check the inventory":
                raise FleetError(host.message)
        return compare(site, self.run(CENSUS, **options), whole=limit is None, strict=strict, ignore_nodes=ignore_nodes)

    def run(self, playbook: StrPath, **options: Unpack[RunOptions]) -> Result:
        """Run a playbook to its end. A failed host is a result; a run that reaches no host raises FleetError."""
        with self.start(playbook, **options) as run:
            return run.wait()

    def start(
        self,
        playbook: StrPath,
        *,
        limit: str | Sequence[str] | None = None,
        check: bool = False,
        diff: bool = False,
        variables: Mapping[str, object] | None = None,
        timeout: float | None = None,
        on_event: Callable[[Event], object] | None = None,
        verbosity: int = 0,
    ) -> Run:
        """Start one of the collection's playbooks by name, or any other by path, and return at once.

        `limit` takes Ansible's host patterns, each of which must match. `check` reports changes without making them.
        `variables` win over the fleet's. `timeout` is in seconds, for the whole run. `on_event` is called in order
        from the run's thread; if it raises, the run is cancelled and `wait` raises that exception.
        """
        inputs.check_timeout(timeout)
        job = Job(
            playbook=inputs.playbook_argument(playbook),
            inventory=self._inventory,
            variables={**self._variables, **inputs.variables_data(variables)},
            limit=None if limit is None else inputs.limit_pattern(limit),
            check=check,
            diff=diff,
            verbosity=verbosity,
            environment=self._environment,
            isolated=self._isolated,
        )
        return Run(job, timeout, on_event, self._artifacts)

    def _run_with(self, playbook: str, options: RunOptions, **variables: object) -> Result:
        """A variable that is None is left to the inventory."""
        given = {name: value for name, value in variables.items() if value is not None}
        options["variables"] = {**(options.get("variables") or {}), **given}
        return self.run(playbook, **options)


def _limits(
    max_unavailable: object, max_failures: object, job_timeout: object, deadline: object, stop_vms: object
) -> dict[str, object]:
    """Those of any rollout."""
    return _of(
        "upgrade",
        max_unavailable=max_unavailable,
        max_failures=max_failures,
        job_timeout=job_timeout,
        drain_timeout=deadline,
        stop_vms=stop_vms,
    )


def _of(role: str, **variables: object) -> dict[str, object]:
    return {f"{role}_{name}": value for name, value in variables.items()}

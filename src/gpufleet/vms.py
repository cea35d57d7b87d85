"""VMs from Python, as `gpufleet vm` rents them."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ansible_collections.gpufleet.core.plugins.module_utils.cluster.vms import ssh
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.vms.options import USUAL_HOURS
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.vms.views import VmView
from ansible_collections.gpufleet.core.plugins.module_utils.kube.streams import Stream
from ansible_collections.gpufleet.core.plugins.module_utils.service.work import finding, job_runs, vm_runs, vms

from .cli.common.access import connect
from .cli.vm.common import write_entry


class Vms:
    """Acts with your login, or with `kubeconfig`. `pool` is needed only if you have several.

    A VM is the dictionary that `gpufleet vm status -o json` prints. Every refusal is a FleetError.
    """

    def __init__(self, pool: str | None = None, *, kubeconfig: str | os.PathLike[str] | None = None) -> None:
        self._kubeconfig = Path(kubeconfig) if kubeconfig else None
        self._session, self._pool = connect(self._kubeconfig, timeout=120), pool

    def create(
        self,
        name: str | None = None,
        *,
        hours: float | str = USUAL_HOURS,
        startup_script: str = "",
        cloud_init: str = "",
        **options: Any,
    ) -> VmView:
        """Queue a VM. `ssh_keys` are lines of public keys, by default your usual ones. It does not wait."""
        options = {**options, "ssh_keys": options.get("ssh_keys") or ssh.usual_keys()}
        pool, name = finding.own_pool(self._session, self._pool), name or job_runs.fresh_name("vm")
        return vm_runs.create(self._session, pool, name, options, hours, startup_script, cloud_init)["vm"]

    def status(self, name: str) -> VmView:
        return vm_runs.find(self._session, name, self._pool)

    def wait(self, name: str) -> VmView:
        """The VM once its sshd answers."""
        return vm_runs.await_sshd(self._session, self.status(name))

    def ssh_command(self, name: str) -> Sequence[str]:
        """The words of an `ssh` that logs in, to which you can add a command."""
        entry = write_entry(self.status(name), self._kubeconfig)
        return ["ssh", "-F", str(entry.config), entry.host]

    def console(self, name: str) -> Stream:
        """The serial port, with `read(timeout)`, `write(data)` and `close()`."""
        return vms.console(self._session, *self._place(name))

    def stop(self, name: str) -> VmView:
        """The VM once it has stopped."""
        return vm_runs.await_stop(self._session, vms.stop(self._session, *self._place(name))["vm"])

    def start(self, name: str, hours: float | str | None = None) -> VmView:
        """It does not wait."""
        return vms.start(self._session, *self._place(name), hours)["vm"]

    def extend(self, name: str, hours: float | str) -> VmView:
        return vms.extend(self._session, *self._place(name), hours)["vm"]

    def delete(self, name: str) -> None:
        """It returns once the VM and its disk have gone."""
        vm = self.status(name)
        vms.delete(self._session, vm["pool"], vm["name"])
        ssh.Entry(vm).remove()
        vm_runs.await_deletion(self._session, vm)

    def list(self) -> Sequence[VmView]:
        """Newest first."""
        return vms.listing(self._session, self._pool or "")

    def _place(self, name: str) -> tuple[str, str]:
        vm = self.status(name)
        return vm["pool"], vm["name"]

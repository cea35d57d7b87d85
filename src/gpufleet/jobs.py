"""Jobs from Python, as `gpufleet job` runs them."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from subprocess import CompletedProcess
from typing import Any

from ansible_collections.gpufleet.core.plugins.module_utils.cluster.data.downloads import Downloaded
from ansible_collections.gpufleet.core.plugins.module_utils.cluster.workloads.views import JobView
from ansible_collections.gpufleet.core.plugins.module_utils.kube import streams
from ansible_collections.gpufleet.core.plugins.module_utils.service.work import finding, job_copies, job_runs, jobs

from .cli.common.access import connect

_Path = str | os.PathLike[str]


class Jobs:
    """Acts with your login, or with `kubeconfig`. `pool` is needed only if you have several.

    A job is the dictionary that `gpufleet job status -o json` prints. Every refusal is a FleetError.
    """

    def __init__(self, pool: str | None = None, *, kubeconfig: _Path | None = None) -> None:
        self._session, self._pool = connect(Path(kubeconfig) if kubeconfig else None, timeout=120), pool

    def run(
        self,
        command: str | Sequence[str],
        *,
        image: str,
        folder: _Path | None = ".",
        name: str | None = None,
        secrets: Mapping[str, str] | None = None,
        **options: Any,
    ) -> JobView:
        """Upload the folder and queue the job. `options` are those of a job's file. It does not wait."""
        given = {**options, "image": image, "command": command if isinstance(command, str) else [*command]}
        source = None if folder is None else Path(folder)
        name = name or job_runs.fresh_name(source.resolve().name if source else "")
        pool, values = finding.own_pool(self._session, self._pool), secrets or {}
        return job_runs.run(self._session, pool, name, {**given, "secrets": sorted(values)}, source, values)["job"]

    def status(self, name: str) -> JobView:
        return job_runs.find(self._session, name, self._pool)

    def wait(self, name: str) -> JobView:
        """The job once it has finished."""
        return job_runs.await_end(self._session, self.status(name))

    def logs(self, name: str, *, follow: bool = False) -> Iterator[bytes]:
        return (output for output, _ in job_runs.follow(self._session, self.status(name), wait=follow) if output)

    def results(self, name: str, folder: _Path = ".", *, overwrite: bool = False) -> Downloaded:
        """The paths that were `written`, were the `same`, were `kept` as they are here, or were `skipped`."""
        return job_runs.fetch(self._session, self.status(name), Path(folder), overwrite)

    def cancel(self, name: str) -> JobView:
        """It does not wait for the end."""
        job = self.status(name)
        return jobs.cancel(self._session, job["pool"], job["name"])["job"]

    def delete(self, name: str) -> None:
        job = self.status(name)
        jobs.delete(self._session, job["pool"], job["name"])

    def exec(self, name: str, command: Sequence[str]) -> CompletedProcess[bytes]:
        """Run a program in the job, with no input."""
        job, said = self.status(name), {streams.OUTPUT: b"", streams.ERRORS: b"", streams.STATUS: b""}
        with closing(jobs.execute(self._session, job["pool"], job["name"], [*command])) as stream:
            while not said[streams.STATUS] and (message := stream.receive()):
                said[message[0]] = said.get(message[0], b"") + message[1]
        code = streams.exit_code(said[streams.STATUS])
        return CompletedProcess(command, code, said[streams.OUTPUT], said[streams.ERRORS])

    def copy_in(self, name: str, source: _Path, folder: str = ".") -> None:
        job_copies.copy_in(self._session, self.status(name), Path(source), folder)

    def copy_out(self, name: str, path: str, folder: _Path = ".", *, overwrite: bool = False) -> Downloaded:
        return job_copies.copy_out(self._session, self.status(name), path, Path(folder), overwrite)

    def list(self, array: str = "") -> Sequence[JobView]:
        """Newest first. With `array`, that array's tasks."""
        return jobs.listing(self._session, self._pool or "", array)

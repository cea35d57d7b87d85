"""`k3s etcd-snapshot`. Real k3s has the running server do the work; here that server only vouches for the token."""

import argparse
import json
import os
import time
from datetime import UTC, datetime
from pathlib import Path

from . import config, flags, log, tokens
from .join import JoinError, Session
from .log import FatalError, NotCoveredError
from .members import EtcdError, etcdctl
from .settings import Node


def run(arguments: list[str]) -> None:
    options = _parse(arguments)
    settings = config.load(flags.SERVER, [], os.environ)
    if settings.switch("etcd-s3"):
        raise NotCoveredError("--etcd-s3")
    etcd = _ask_server(options.etcd_server, settings.data / "server/token")
    usual = settings.data / "server/db/snapshots"
    folder = Path(options.dir or settings.text("etcd-snapshot-dir") or usual)
    if folder == usual:
        folder.mkdir(mode=0o700, exist_ok=True)
    if not folder.is_dir():
        raise FatalError(f"see server log for details: failed to get etcd-snapshot-dir: stat {folder}: no such file")

    if options.operation == "save":
        if options.names:
            raise FatalError("this command does not take any arguments")
        if settings.switch("etcd-snapshot-compress") if options.compress is None else options.compress == "true":
            raise NotCoveredError("--etcd-snapshot-compress")
        _save(etcd, settings.data, folder / f"{options.name}-{Node.of(settings).name}-{round(time.time())}")
    elif options.operation == "delete":
        _delete(folder, options.names)
    else:
        print("Name Location Size Created")
        for path in sorted(folder.iterdir(), key=os.path.getmtime):
            created = datetime.fromtimestamp(path.stat().st_mtime, UTC)
            print(f"{path.name} file://{path} {path.stat().st_size} {created:%Y-%m-%dT%H:%M:%SZ}")


def _parse(arguments: list[str]) -> argparse.Namespace:
    if arguments[:1] not in (["save"], ["delete"], ["ls"], ["list"]):
        raise NotCoveredError(" ".join(["k3s etcd-snapshot", *arguments[:1]]))
    parser = argparse.ArgumentParser(prog=f"k3s etcd-snapshot {arguments[0]}", allow_abbrev=False)
    parser.set_defaults(operation=arguments[0])
    parser.add_argument("names", nargs="*")
    parser.add_argument("--name", default="on-demand")
    parser.add_argument("--dir", "--etcd-snapshot-dir")
    # The port that the server is configured with makes no difference to this default.
    parser.add_argument("--etcd-server", "-s", default="https://127.0.0.1:6443")
    compress = ("--snapshot-compress", "--etcd-snapshot-compress")
    parser.add_argument(*compress, dest="compress", nargs="?", const="true", choices=("true", "false"))
    return parser.parse_args(arguments[1:])


def _ask_server(url: str, token_file: Path) -> str:
    """The address of its etcd."""
    try:
        answer = json.loads(Session(url, token_file.read_text().strip(), "server").request("server-bootstrap"))
    except (OSError, JoinError, tokens.TokenError) as error:
        raise FatalError(str(error)) from error
    if not answer["etcd"]:
        raise FatalError("see server log for details: etcd datastore disabled")
    return str(answer["etcd"])


def _save(etcd: str, data: Path, path: Path) -> None:
    # k3s only records a failed save in the cluster: its command then names no snapshot, and still succeeds.
    try:
        etcdctl(etcd, data / "server/tls", "snapshot", "save", str(path))
    except EtcdError:
        return
    log.info(f"Snapshot {path.name} saved.")


def _delete(folder: Path, names: list[str]) -> None:
    if not names:
        raise FatalError("no snapshots given for removal")
    for name in names:
        if (folder / name).is_file():
            (folder / name).unlink()
            log.info(f"Snapshot {name} deleted.")
        else:
            log.warning(f"Snapshot {name} not found.")

"""The `k3s` command. Subcommands import what they need, so that `--version` and `kubectl` start quickly."""

import os
from pathlib import Path

from . import log, paths
from .log import FatalError, NotCoveredError

_TOOLS = ("kubectl", "ctr", "crictl")
_NOT_COVERED = ("crictl", "check-config", "secrets-encrypt", "certificate", "completion")
_USAGE = (
    "The gpufleet lab's stand-in for k3s.\n\n"
    "Usage: k3s [--version] server|agent|kubectl|ctr|token|etcd-snapshot [OPTIONS]"
)


def main(version: str, argv: list[str]) -> int:
    called = Path(argv[0]).name
    command, *arguments = [called, *argv[1:]] if called in _TOOLS else argv[1:] or ["--help"]
    try:
        if command in ("--version", "-v"):
            print(f"{called} version {version} (stand-in)\ngo version none")
        elif command in ("--help", "-h", "help"):
            print(_USAGE)
        elif command in ("server", "agent"):
            _serve(version, command, arguments)
        elif command == "kubectl":
            if paths.ADMIN_KUBECONFIG.exists():
                os.environ.setdefault("KUBECONFIG", str(paths.ADMIN_KUBECONFIG))
            os.execv(paths.KUBERNETES / "kubectl", ["kubectl", *arguments])
        elif command == "ctr":
            os.environ.setdefault("CONTAINERD_ADDRESS", str(paths.CONTAINERD_SOCKET))
            os.environ.setdefault("CONTAINERD_NAMESPACE", "k8s.io")
            os.execv(paths.CTR, ["ctr", *arguments])
        elif command == "token":
            from . import token_command

            token_command.run(arguments)
        elif command == "etcd-snapshot":
            from . import snapshots

            snapshots.run(arguments)
        elif command in _NOT_COVERED:
            raise NotCoveredError(f"k3s {command}")
        else:
            raise FatalError(f"No help topic for '{command}'")
    except FatalError as error:
        log.write("fatal", str(error))
        return 1
    return 0


def _serve(version: str, role: str, arguments: list[str]) -> None:
    from . import agent, config, containerd, flags, processes, reset, server

    settings = config.load(flags.SERVER if role == "server" else flags.AGENT, arguments, os.environ)
    if not paths.LAB_DISK.is_dir():
        raise FatalError("the k3s stand-in runs on lab hosts only")
    if os.geteuid() != 0:
        raise FatalError(f"{role} must be run as root")
    log.info(f"Starting k3s {'agent ' if role == 'agent' else ''}{version} (stand-in)")
    if settings.switch("cluster-reset") or settings.text("cluster-reset-restore-path"):
        reset.run(settings)
        return
    Path("/proc/self/comm").write_text(f"k3s-{role}")
    containerd.unpack(settings.data, version)
    (settings.data / "agent").mkdir(mode=0o700, exist_ok=True)
    notifier = processes.Notifier()
    run = server.run if role == "server" else agent.run
    processes.serve(lambda: run(settings, notifier), after_stop=containerd.end_pods_at_shutdown)

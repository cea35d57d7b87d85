"""Upstream Kubernetes, etcd and CoreDNS, from conda-forge."""

from pathlib import Path

from lab import conda

VERSION = "1.34.3"
SPECS = (*(f"kubernetes-{part} =={VERSION}" for part in ("server", "node", "client")), "etcd")
COREDNS = "coredns ==1.8.4"


def ensure() -> Path:
    """The folder that holds the programs."""
    return conda.programs("kubernetes", f"Kubernetes {VERSION} and etcd", SPECS)


def coredns() -> Path:
    """The program, which is linked statically."""
    return conda.programs("coredns", "CoreDNS", [COREDNS]) / "coredns"

"""A Kubernetes client from a kubeconfig file."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

import httpx2
import yaml
from lightkube import Client, ConfigError, KubeConfig

from ..base import safe_yaml
from ..base.errors import FleetError


def connect(kubeconfig: Path, field_manager: str = "gpufleet") -> Client:
    """The certificate is read now: connect again after it has been replaced. Proxy variables are ignored."""
    try:
        file = Path(kubeconfig).expanduser()
        config = KubeConfig.from_dict(safe_yaml.load(file.read_bytes()), file)
        return Client(config, field_manager=field_manager, trust_env=False)
    except safe_yaml.Excessive as error:
        raise FleetError(error.about(kubeconfig)) from None
    except (ConfigError, OSError) as error:
        raise FleetError(f"the kubeconfig {kubeconfig} cannot be used: {error}") from None
    except (yaml.YAMLError, AttributeError, KeyError, TypeError, ValueError, AssertionError):
        # A parser's message would quote the file, which may hold a key.
        raise FleetError(f"{kubeconfig} is not a complete kubeconfig") from None


def log_reader(kubeconfig: Path, namespace: str) -> Callable[[str], str]:
    """Gives the end of a pod's log."""
    client = connect(kubeconfig)

    def read(pod: str) -> str:
        try:
            return "".join(client.log(pod, namespace=namespace, tail_lines=200))
        except httpx2.HTTPError as error:
            raise FleetError(str(error)) from None

    return read

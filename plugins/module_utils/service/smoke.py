"""The smoke test. The hub may not run pods, so this needs a kubeconfig."""

from ..cluster.smoke.probes import Settings
from ..cluster.smoke.run import Smoke
from .core import Context, use_case


@use_case("nodes.operate")
def prepare(ctx: Context, settings: Settings) -> Smoke:
    return Smoke(ctx.api, settings)

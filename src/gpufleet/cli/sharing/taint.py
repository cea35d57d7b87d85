"""`gpufleet taint`."""

import typer
from ansible_collections.gpufleet.core.plugins.module_utils.service import taint

from ..common.access import KubeconfigOption, connect
from ..common.options import DryRunOption
from ..common.outcomes import tell
from ..common.output import Format, FormatOption, emit, show

app = typer.Typer(help="Keep pods that ask for no GPU off GPU nodes.")


@app.command("on", help="Taint the GPU nodes, and those that join later. Pods that run there stay.")
@app.command("off", help="Take gpufleet's taint off the GPU nodes.")
def switch(
    context: typer.Context,
    dry_run: DryRunOption = False,
    kubeconfig: KubeconfigOption = None,
    output: FormatOption = Format.TABLE,
) -> None:
    outcome = taint.switch(connect(kubeconfig), context.info_name == "on", dry_run)
    tell(outcome, dry_run, output, f"The taint is already {context.info_name}.")


@app.command("show")
def show_(kubeconfig: KubeconfigOption = None, output: FormatOption = Format.TABLE) -> None:
    """Say whether the taint is on, and which nodes have it."""
    found = taint.describe(connect(kubeconfig))
    nodes = ", ".join(found["nodes"]) or "none"
    emit(found, output, lambda: show(f"The taint is {'on' if found['enabled'] else 'off'}. Tainted nodes: {nodes}."))

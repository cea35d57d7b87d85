"""`gpufleet taint`."""

import typer

from ..common.access import KubeconfigOption
from ..common.outcomes import DryRun, tell, wide_access
from ..common.output import Format, FormatOption, emit, show

app = typer.Typer(help="Keep pods that ask for no GPU off GPU nodes.", no_args_is_help=True, rich_markup_mode=None)


@app.command("on", help="Taint the GPU nodes, and those that join later. Pods that run there stay.")
@app.command("off", help="Take gpufleet's taint off the GPU nodes.")
def switch(
    context: typer.Context,
    dry_run: DryRun = False,
    kubeconfig: KubeconfigOption = None,
    output: FormatOption = Format.TABLE,
) -> None:
    from ansible_collections.gpufleet.core.plugins.module_utils.cluster.pools import taint

    outcome = taint.switch(*wide_access(kubeconfig), context.info_name == "on", dry_run=dry_run)
    tell(outcome, dry_run, output, f"The taint is already {context.info_name}.")


@app.command("show")
def show_(kubeconfig: KubeconfigOption = None, output: FormatOption = Format.TABLE) -> None:
    """Say whether the taint is on, and which nodes have it."""
    from ansible_collections.gpufleet.core.plugins.module_utils.cluster.pools import taint

    found = taint.describe(wide_access(kubeconfig)[0])
    nodes = ", ".join(found["nodes"]) or "none"
    emit(found, output, lambda: show(f"The taint is {'on' if found['enabled'] else 'off'}. Tainted nodes: {nodes}."))

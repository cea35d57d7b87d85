"""`gpufleet fleet`. Each of its commands has a module of its own."""

import typer

from . import check, gather, smoke, upgrade

app = typer.Typer(help="Upgrade, check and test a whole fleet.", no_args_is_help=True, rich_markup_mode=None)
for _part in (upgrade, check, smoke, gather):
    app.add_typer(_part.app)

"""`gpufleet fleet`. Each of its commands has a module of its own."""

import typer

from . import fleet_check, fleet_gather, fleet_smoke, fleet_upgrade

app = typer.Typer(help="Upgrade, check and test a whole fleet.", no_args_is_help=True, rich_markup_mode=None)
for _part in (fleet_upgrade, fleet_check, fleet_smoke, fleet_gather):
    app.add_typer(_part.app)

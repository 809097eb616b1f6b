"""`clinigate doctor`."""

from typing import Annotated

import typer

from clinigate import sdk
from clinigate.cli.options import Device, option
from clinigate.cli.output import AsJson, print_json, print_table, say

app = typer.Typer()


@app.command()
def doctor(
    model: Annotated[
        list[str] | None, option("NAME[@VERSION]", "By default, those in service. Repeatable.")
    ] = None,
    device: Annotated[
        Device | None, typer.Option(help="By default, as for serve. With cuda, no working GPU is a failure.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Check this host's GPU, models, store and permissions."""
    found = sdk.doctor(model or (), device=device)
    if as_json:
        print_json(found)
    else:
        print_table(["", "", ""], [(check.status, check.name, check.detail) for check in found.checks])
        say("\nThis host is ready." if found.ok else "\nMend what failed before serving.", "bold")
    if not found.ok:
        raise typer.Exit(sdk.Refused.exit_status)

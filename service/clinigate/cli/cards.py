from pathlib import Path
from typing import Annotated

import typer

from clinigate import sdk
from clinigate.cli.options import Newest
from clinigate.cli.output import AsJson, print_json, say

app = typer.Typer()


@app.command()
def card(
    model: Newest,
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="By default NAME-VERSION-card.html; with --json, no file."),
    ] = None,
    bedside: Annotated[
        bool, typer.Option("--bedside", help="For a score: one page to print, and add up by hand.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Write a model card, with local results and the TRIPOD+AI items."""
    if as_json:
        print_json(sdk.model_card(model, out, bedside=bedside))
        return
    out = out or Path()
    written = sdk.model_card(model, out, bedside=bedside)
    if bedside:
        say(f"Wrote the bedside card of {written.title} to {written.path(out, bedside)}")
        return
    left = sum(bool(item.owner) for item in written.tripod_ai)
    say(f"Wrote the card of {written.title} to {written.path(out)}")
    say(f"Protected inputs: {', '.join(written.protected_inputs) or 'none declared'}")
    say(f"The owner must complete {left} of its {len(written.tripod_ai)} TRIPOD+AI items.")

"""`clinigate score`."""

from pathlib import Path
from typing import Annotated

import typer

from clinigate import sdk
from clinigate.cli.output import AsJson, print_json, print_table, progress, say

app = typer.Typer()


@app.command()
def score(
    model: Annotated[str, typer.Argument(metavar="NAME[@VERSION]", help="Without a version, the live one.")],
    file: Annotated[Path, typer.Argument(help="A table with a column for each of the model's inputs.")],
    out: Annotated[
        Path, typer.Option(metavar="FILE", help="CSV, TSV, Parquet or JSON Lines, by its suffix.")
    ],
    plan: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Maps the site's columns, codes and units.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Copy a file, adding each row's risk. A bad row gets its own error."""
    with progress("Scoring, percent") as advance:
        result = sdk.score(
            model, file, out, plan=plan, progress=lambda share: advance(round(100 * share), 100)
        )
    if as_json:
        print_json(result)
        return
    version = f"{result.model}@{result.version}"
    say(
        f"{version} scored {result.scored:,} of {result.rows:,} rows into {result.file}.",
        "bold",
    )
    if result.threshold is not None:
        say(f"{result.flagged:,} are flagged, with a risk of {result.threshold:g} or more.")
    if result.errors:
        rows = [(f"{count:,}", reason) for reason, count in result.errors.items()]
        print_table(["", ""], rows, "Rows with no risk (see the column `error`)")
    for note in result.notes:
        say(f"Note: {note}")

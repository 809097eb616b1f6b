"""`clinigate score`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from clinigate import sdk
from clinigate.cli.options import Cluster
from clinigate.cli.output import AsJson, print_json, print_table, progress, say

if TYPE_CHECKING:
    from clinigate.sdk.scoring import ScoredFile

app = typer.Typer()


@app.command()
def score(
    model: Annotated[str, typer.Argument(metavar="NAME[@VERSION]", help="Without a version, the live one.")],
    file: Annotated[
        Path, typer.Argument(metavar="FILE", help="A table of the model's inputs, or of films' paths.")
    ],
    out: Annotated[
        Path, typer.Option(metavar="FILE", help="CSV, TSV, Parquet or JSON Lines, by its suffix.")
    ],
    plan: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Maps the site's columns, codes and units.")
    ] = None,
    cluster: Cluster = None,
    as_json: AsJson = False,
) -> None:
    """Copy a file, adding each row's risk or value. A bad row gets its own error."""
    run = sdk.score_findings if sdk.family_members(model) else sdk.score
    with progress("Scoring, percent") as advance:
        result = run(
            model,
            file,
            out,
            plan=plan,
            cluster=cluster,
            progress=lambda share: advance(round(100 * share), 100),
        )
    if as_json:
        print_json(result)
        return
    for part in getattr(result, "findings", {model: result}).values():
        _describe(part)


def _describe(result: "ScoredFile") -> None:
    version = f"{result.model}@{result.version}"
    say(
        f"{version} scored {result.scored:,} of {result.rows:,} rows into {result.file}.",
        "bold",
    )
    if result.threshold is not None:
        least = f"{result.threshold:g} {result.unit}" if result.unit else f"a risk of {result.threshold:g}"
        say(f"{result.flagged:,} are flagged, with {least} or more.")
    elif result.unit:
        say(f"The column `value` is in {result.unit}.")
    if result.errors:
        rows = [(f"{count:,}", reason) for reason, count in result.errors.items()]
        print_table(["", ""], rows, "Rows with no result (see the column `error`)")
    for note in result.notes:
        say(f"Note: {note}")

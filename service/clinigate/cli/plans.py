from pathlib import Path
from typing import Annotated

import typer

from clinigate import sdk
from clinigate.cli.options import Sheet
from clinigate.cli.output import AsJson, print_json, say

app = typer.Typer()


@app.command()
def init(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="An extract of past patients.")],
    model: Annotated[
        str | None, typer.Option(metavar="NAME[@VERSION]", help="Map the columns to this model's inputs.")
    ] = None,
    out: Annotated[Path, typer.Option(metavar="FILE", help="A new file for the plan.")] = Path("plan.toml"),
    sheet: Sheet = None,
    as_json: AsJson = False,
) -> None:
    """Draft a plan from a file's columns, for you to check and edit."""
    draft = sdk.draft_plan(file, model, out, sheet=sheet)
    to_settle = [line for line in draft.text.splitlines() if "# CHOOSE" in line or "# CHECK" in line]
    if as_json:
        plan = draft.plan.model_dump(exclude_unset=True)
        return print_json({"file": out, "plan": plan, "to_settle": to_settle})
    say(f"Wrote {out}. Its columns are guesses: read it through.")
    if to_settle:
        say(f"Lines marked CHOOSE or CHECK need a decision ({len(to_settle)}).")
    say(f"Then give it to `clinigate validate` with --plan {out}")
    return None

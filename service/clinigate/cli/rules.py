"""`clinigate models add`."""

from typing import Annotated

import typer

from clinigate import sdk
from clinigate.cli.options import Rename
from clinigate.cli.output import (
    AsJson,
    print_json,
    print_next_step,
    print_table,
    print_warnings,
    say,
)
from clinigate.cli.points import print_score

app = typer.Typer()


@app.command()
def add(
    rule: Annotated[
        str | None, typer.Argument(metavar="RULE", help="Leave it out to list the rules.")
    ] = None,
    name: Rename = None,
    threshold: Annotated[
        float | None, typer.Option(metavar="POINTS", help="In place of a score's usual threshold.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Register a published rule, such as SONA, LACE or an eGFR equation."""
    if rule is None:
        _list(as_json)
        return
    version = sdk.add_rule(rule, name=name, threshold=threshold)
    if as_json:
        print_json(version)
        return
    manifest = sdk.show_model(str(version)).manifest
    assert manifest.rule
    say(f"Registered {version}: {manifest.rule.title} ({manifest.rule.source}).", "bold")
    print_score(manifest, manifest.threshold)
    print_warnings(manifest.warnings)
    print_next_step(version)


def _list(as_json: bool) -> None:
    rules = sdk.list_rules()
    if as_json:
        print_json({"rules": rules})
        return
    rows = [
        (
            one.name,
            one.outcome,
            ", ".join(one.inputs),
            "; ".join(["superseded"] * bool(one.rule.superseded_by) + ["uses race"] * one.rule.uses_race),
        )
        for one in rules
    ]
    print_table(["Rule", "For", "Inputs", "Note"], rows)
    say("\nRegister one with: clinigate models add RULE")

"""Writes docs/commands.md from the real commands: `python -m tests.journeys.command_reference`."""

import inspect
from pathlib import Path

import typer

from clinigate import sdk
from clinigate.cli.main import app

PAGE = Path(__file__).parents[2] / "docs" / "commands.md"
HEAD = """# Commands

Every command that reports something takes `--json`, and then prints only JSON on standard output.

| Exit status | Meaning | Python |
|---|---|---|
| 0 | Done | |
| 1 | The store cannot be used, or another fault | `sdk.ClinigateError` |
| 2 | Bad input | `sdk.BadInput` |
| 3 | Refused by a gate, or `--check` without a pass | `sdk.Refused` |

This page is written by `python -m tests.journeys.command_reference`.
"""
PYTHON = """
## Python

`from clinigate import sdk`. Tables may be paths or DataFrames, and `help(sdk.validate)` gives the arguments.

| Function | What it does |
|---|---|
"""


def commands(group, path):
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from commands(command, f"{path} {name}")
        else:
            yield f"{path} {name}", command


def section(path, command):
    context = typer.Context(command, info_name=path)
    records = [
        parameter.get_help_record(context) for parameter in command.params if parameter.name != "as_json"
    ]
    rows = [
        "| `{}` | {} |".format(*(" ".join(cell.split()).replace("|", "\\|") for cell in record))
        for record in records
        if record
    ]
    table = "\n".join(["\n| | |\n|---|---|", *rows, ""]) if rows else ""
    return f"\n## {path}\n\n{' '.join(command.help.split())}\n{table}"


def reference():
    sections = [section(*found) for found in commands(typer.main.get_command(app), "clinigate")]
    functions = [(name, getattr(sdk, name)) for name in dir(sdk) if name.islower()]
    rows = [f"| `{name}` | {inspect.getdoc(function).splitlines()[0]} |\n" for name, function in functions]
    return "".join([HEAD, *sections, PYTHON, *rows])


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")

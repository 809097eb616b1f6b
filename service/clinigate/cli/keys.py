"""`clinigate keys`."""

from typing import Annotated, Literal

import typer

from clinigate import sdk
from clinigate.cli.output import AsJson, messages, print_json, print_table, say, when

app = typer.Typer()
Name = Annotated[str, typer.Argument(help="Who holds the key, such as ehr-production.")]


@app.command()
def create(
    name: Name,
    role: Annotated[Literal["predict", "analyst", "admin"], typer.Option(help="What the key may do.")],
    as_json: AsJson = False,
) -> None:
    """Make a key and print it, this once."""
    key = sdk.create_key(name, role)
    if as_json:
        print_json(key)
        return
    # The key stands alone on standard output, so that a shell can capture it.
    messages.print(f"Created {key.name}, with the role {key.role}. Store it now: it cannot be shown again.")
    say(key.key)


@app.command("list")
def list_(as_json: AsJson = False) -> None:
    """Show names, roles and dates. The keys themselves are not stored."""
    keys = sdk.list_keys()
    if as_json:
        print_json({"keys": keys})
    elif keys:
        rows = [
            (key.name, key.role, when(key.created_at), key.revoked_at and when(key.revoked_at))
            for key in keys
        ]
        print_table(["Name", "Role", "Created", "Revoked"], rows)
    else:
        say("No keys yet. Make one with `clinigate keys create NAME --role predict`.")


@app.command()
def link(
    name: Name,
    address: Annotated[
        str, typer.Option(metavar="URL", help="The server, as browsers reach it.")
    ] = "http://127.0.0.1:8000",
    as_json: AsJson = False,
) -> None:
    """Print a link that logs a key's holder in to the dashboard, once."""
    made = sdk.login_link(name, address)
    if as_json:
        print_json(made)
        return
    messages.print(f"Whoever opens this first, by {when(made.expires_at)}, is logged in as {made.name}.")
    say(made.url)


@app.command()
def revoke(name: Name, as_json: AsJson = False) -> None:
    """Stop a key. A running server refuses it within a second."""
    key = sdk.revoke_key(name)
    if as_json:
        print_json(key)
    else:
        say(f"Revoked {key.name}.")

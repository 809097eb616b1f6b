"""API keys, and links that log their holders in to the dashboard."""

import re
from dataclasses import dataclass
from datetime import datetime

from clinigate.contracts.errors import BadInput
from clinigate.sdk.site import Home, open_registry
from clinigate.store import keys, sessions
from clinigate.store.keys import Key, NewKey, Role


@dataclass(frozen=True)
class LoginLink:
    name: str
    url: str
    expires_at: datetime


def create_key(name: str, role: Role, *, home: Home = None) -> NewKey:
    """Make a key. Only its hash is kept, so this is the one time that it can be read."""
    return keys.create_key(open_registry(home).store, name, role)


def list_keys(*, home: Home = None) -> list[Key]:
    """Every key's name, role and dates, revoked ones included."""
    return keys.list_keys(open_registry(home).store)


def revoke_key(name: str, *, home: Home = None) -> Key:
    """Stop a key. A running server refuses it within a second."""
    return keys.revoke_key(open_registry(home).store, name)


def login_link(name: str, address: str = "http://127.0.0.1:8000", *, home: Home = None) -> LoginLink:
    """A link that logs a key's holder in to the dashboard at `address`, once, within 15 minutes."""
    server = re.fullmatch(r"(https?://[\w.:\[\]-]+)(/|/dashboard/?)?", address.strip())
    if server is None:
        raise BadInput(
            "Give the server's address as browsers reach it, such as https://clinigate.example.org."
        )
    secret, expires_at = sessions.create_link(open_registry(home).store, name)
    return LoginLink(name, f"{server[1]}/dashboard/link/{secret}", expires_at)

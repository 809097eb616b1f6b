"""API keys."""

from clinigate.sdk.site import Home, open_registry
from clinigate.store import keys
from clinigate.store.keys import Key, NewKey, Role


def create_key(name: str, role: Role, *, home: Home = None) -> NewKey:
    """Make a key. Only its hash is kept, so this is the one time that it can be read."""
    return keys.create_key(open_registry(home).store, name, role)


def list_keys(*, home: Home = None) -> list[Key]:
    """Every key's name, role and dates, revoked ones included."""
    return keys.list_keys(open_registry(home).store)


def revoke_key(name: str, *, home: Home = None) -> Key:
    """Stop a key. A running server refuses it within a second."""
    return keys.revoke_key(open_registry(home).store, name)

"""API keys. Only a key's hash is stored; 256 random bits need no salt or slow hash."""

import hashlib
import re
import secrets
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Literal, get_args

from sqlalchemy import select

from clinigate.contracts.errors import BadInput, NotFound
from clinigate.store import audit
from clinigate.store.database import Store
from clinigate.store.tables import api_keys

Role = Literal["predict", "analyst", "admin"]
_KEYS = select(*(column for column in api_keys.c if column.name != "sha256")).order_by(api_keys.c.id)
_ACTIVE = api_keys.c.revoked_at.is_(None)


@dataclass(frozen=True)
class Key:
    id: int
    name: str
    role: Role
    created_at: datetime
    revoked_at: datetime | None


@dataclass(frozen=True)
class NewKey:
    name: str
    role: Role
    key: str


def key_hash(key: bytes) -> str:
    return hashlib.sha256(key).hexdigest()


def create_key(store: Store, name: str, role: Role) -> NewKey:
    if not re.fullmatch(r"\w[\w. -]{0,63}", name):
        raise BadInput("A key's name is up to 64 letters, digits, spaces, dots, dashes and underscores.")
    if role not in get_args(Role):
        raise BadInput(f"A key's role is one of: {', '.join(get_args(Role))}.")
    key = f"cg_{secrets.token_urlsafe(32)}"
    with store.transaction() as connection:
        if connection.execute(_KEYS.where(_ACTIVE, api_keys.c.name == name)).first():
            raise BadInput(f"A key named {name} is in use. Choose another name, or revoke that key first.")
        connection.execute(
            api_keys.insert().values(
                name=name, role=role, sha256=key_hash(key.encode()), created_at=datetime.now(UTC)
            )
        )
        audit.record(connection, store.actor, "create key", name, role=role)
    return NewKey(name, role, key)


def revoke_key(store: Store, name: str) -> Key:
    with store.transaction() as connection:
        row = connection.execute(_KEYS.where(_ACTIVE, api_keys.c.name == name)).mappings().first()
        if row is None:
            raise NotFound(f"No key named {name} is in use. See `clinigate keys list`.")
        key = replace(Key(**row), revoked_at=datetime.now(UTC))
        connection.execute(api_keys.update().where(api_keys.c.id == key.id).values(revoked_at=key.revoked_at))
        audit.record(connection, store.actor, "revoke key", name)
    return key


def list_keys(store: Store) -> list[Key]:
    with store.connect() as connection:
        return [Key(**row) for row in connection.execute(_KEYS).mappings()]


def active_keys(store: Store) -> dict[str, Key]:
    """By hash."""
    with store.connect() as connection:
        rows = connection.execute(_KEYS.add_columns(api_keys.c.sha256).where(_ACTIVE))
        return {row[-1]: Key(*row[:-1]) for row in rows}

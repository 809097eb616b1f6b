"""Who did what, and when. Entries hold no patient data, and each holds the hash of the one before."""

import hashlib
import json
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal, get_args

from sqlalchemy import Connection, select

from clinigate.contracts.errors import Refused
from clinigate.store.database import Store
from clinigate.store.sql import pages
from clinigate.store.tables import audit

Read = Literal["read prediction", "read outcomes", "read outcomes due"]
READS: tuple[Read, ...] = get_args(Read)
"""What systems do all day, and would bury every other entry."""
_link_json = json.JSONEncoder(sort_keys=True).encode


@dataclass(frozen=True)
class AuditEntry:
    id: int
    at: datetime
    actor: str
    action: str
    subject: str
    details: dict[str, Any]
    sha256: str


@dataclass(frozen=True)
class Chain:
    entries: int
    sha256: str
    """The newest entry's. Kept somewhere else, it shows later that nothing up to here was rewritten."""


def record(connection: Connection, actor: str, action: str, subject: str, /, **details: Any) -> None:
    """Call inside the transaction that makes the change, so that neither exists without the other."""
    before = connection.scalar(select(audit.c.sha256).order_by(audit.c.id.desc()).limit(1)) or ""
    at, details = datetime.now(UTC), json.loads(json.dumps(details))  # as they will be read back
    entry = {"at": at, "actor": actor, "action": action, "subject": subject, "details": details}
    connection.execute(
        audit.insert(), entry | {"sha256": _link(before, at.timestamp(), actor, action, subject, details)}
    )


def note(store: Store, action: str, subject: str, /, **details: Any) -> None:
    """For what changes nothing else, such as a read of patient data. Call it before showing the data."""
    with store.transaction() as connection:
        record(connection, store.actor, action, subject, **details)


def verify(store: Store, expected: str | None = None) -> Chain:
    """Raises `Refused` at the first broken link, or if no entry has the hash `expected`."""
    entries, link, found = 0, "", expected is None
    with store.connect() as connection:
        for page in pages(connection, audit, audit.c.keys(), size=10_000):
            for number, *said, details, sha256 in page:
                if sha256 != (link := _link(link, *said, json.loads(details))):
                    raise Refused(
                        f"The audit trail breaks at entry {number}: it was changed, or the one before "
                        "it was removed. Keep a copy of the store, and compare it with a backup."
                    )
                entries, found = entries + 1, found or link == expected
    if not found:
        raise Refused(
            "No entry of the audit trail has that hash, so the trail was cut short or rewritten, or the "
            "site was restored from an earlier backup. Check that the hash is whole and is this site's."
        )
    return Chain(entries, link)


def _link(before: str, *entry: Any) -> str:
    return hashlib.sha256(_link_json([before, *entry]).encode()).hexdigest()


def _about(model: str) -> Any:
    """Entries for a whole model. A key may have the same name."""
    return (audit.c.subject == model) & (audit.c.action.contains("outcomes") | audit.c.action.in_(READS))


def read_trail(
    store: Store,
    model: str | None = None,
    *,
    action: str | None = None,
    before: int | None = None,
    newest: int | None = None,
    reads: bool = True,
) -> list[AuditEntry]:
    """Oldest first. `before` is an entry's id, and `newest` keeps only so many. `reads` keeps READS."""
    query = select(audit).order_by(audit.c.id.desc()).limit(newest)
    if model:
        query = query.where(audit.c.subject.startswith(f"{model}@", autoescape=True) | _about(model))
    if action:
        query = query.where(audit.c.action == action)
    if not reads:
        query = query.where(audit.c.action.not_in(READS))
    if before is not None:
        query = query.where(audit.c.id < before)
    with store.connect() as connection:
        return [AuditEntry(*row) for row in connection.execute(query)][::-1]


def actions(store: Store) -> list[str]:
    with store.connect() as connection:
        return sorted(connection.scalars(select(audit.c.action).distinct()))

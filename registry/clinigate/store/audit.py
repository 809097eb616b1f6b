"""Who did what, and when. Entries hold no patient data, and the database refuses to change one."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import Connection, select

from clinigate.store.database import Store
from clinigate.store.tables import audit


@dataclass(frozen=True)
class AuditEntry:
    id: int
    at: datetime
    actor: str
    action: str
    subject: str
    details: dict[str, Any]


def record(connection: Connection, actor: str, action: str, subject: str, /, **details: Any) -> None:
    """Call inside the transaction that makes the change, so that neither exists without the other."""
    connection.execute(
        audit.insert().values(
            at=datetime.now(UTC), actor=actor, action=action, subject=subject, details=details
        )
    )


def _about(model: str) -> Any:
    """Entries for a whole model. A key may have the same name."""
    return (audit.c.subject == model) & audit.c.action.startswith("outcomes")


def read_trail(
    store: Store,
    model: str | None = None,
    *,
    action: str | None = None,
    before: int | None = None,
    newest: int | None = None,
) -> list[AuditEntry]:
    """Oldest first. `before` is an entry's id, and `newest` keeps only so many."""
    query = select(audit).order_by(audit.c.id.desc()).limit(newest)
    if model:
        query = query.where(audit.c.subject.startswith(f"{model}@", autoescape=True) | _about(model))
    if action:
        query = query.where(audit.c.action == action)
    if before is not None:
        query = query.where(audit.c.id < before)
    with store.connect() as connection:
        return [AuditEntry(**row) for row in connection.execute(query).mappings()][::-1]


def actions(store: Store) -> list[str]:
    with store.connect() as connection:
        return sorted(connection.scalars(select(audit.c.action).distinct()))

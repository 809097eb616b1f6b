"""The record of each test of a version at this site."""

from dataclasses import dataclass, fields
from datetime import datetime
from typing import Any

from sqlalchemy import Connection, select

from clinigate.store.tables import validations


@dataclass(frozen=True)
class Validation:
    """What the gate needs of a validation. Its full result is read apart."""

    id: int
    at: datetime
    verdict: str
    caveats: list[str]
    """Why even a pass would need an override."""
    threshold: float | None
    eligibility: list[dict[str, Any]]


def read_validations(connection: Connection, model: str, version: int) -> list[Validation]:
    """Oldest first."""
    query = select(*(validations.c[field.name] for field in fields(Validation))).order_by(validations.c.id)
    rows = connection.execute(query.where(validations.c.model == model, validations.c.version == version))
    return [Validation(*row) for row in rows]


def latest_verdicts(connection: Connection) -> dict[tuple[str, int], str]:
    """By model and version."""
    query = select(*validations.c["model", "version", "verdict"]).order_by(validations.c.id)
    return {(model, version): verdict for model, version, verdict in connection.execute(query)}

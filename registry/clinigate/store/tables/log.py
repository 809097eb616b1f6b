"""Predictions and what came of them. These hold patient data."""

from sqlalchemy import (
    JSON,
    Boolean,
    Column,
    Double,
    Integer,
    LargeBinary,
    Table,
    Text,
)

from clinigate.store.tables.base import Instant, metadata

# One row for each version that scored a request, so that each version can be monitored alone.
predictions = Table(
    "predictions",
    metadata,
    Column("prediction_id", Text, primary_key=True),
    Column("version", Integer, primary_key=True),
    Column("model", Text, nullable=False),
    Column("stage", Text, nullable=False),
    Column("promotion_id", Integer, nullable=False),
    Column("at", Instant, nullable=False),
    Column("key_id", Integer, nullable=False),
    Column("patient_id", Text),
    Column("encounter_id", Text),
    Column("as_of", Instant),
    Column("inputs", JSON, nullable=False),
    Column("attributes", JSON),
    Column("encoded", LargeBinary),
    Column("risk", Double),
    Column("flagged", Boolean),
    Column("warnings", JSON),
    Column("error", Text),
)

answers = Table(
    "answers",
    metadata,
    Column("key_id", Integer, primary_key=True),
    Column("idempotency_key", Text, primary_key=True),
    Column("request_sha256", Text, nullable=False),
    Column("at", Instant, nullable=False),
    Column("body", LargeBinary, nullable=False),
)

"""Validations asked for over HTTP."""

from sqlalchemy import JSON, Column, ForeignKey, Integer, Table, Text

from clinigate.store.tables.base import Instant, metadata

jobs = Table(
    "jobs",
    metadata,
    Column("id", Text, primary_key=True),
    Column("created_at", Instant, nullable=False, index=True),
    Column("updated_at", Instant, nullable=False),
    Column("key_id", Integer, ForeignKey("api_keys.id"), nullable=False),
    Column("created_by", Text, nullable=False),
    Column("file_name", Text, nullable=False),
    Column("state", Text, nullable=False, index=True),
    Column("step", Text),
    Column("model", Text),
    Column("plan", JSON(none_as_null=True)),
    Column("confirmed_by", Text),
    Column("run", Integer, nullable=False),
    Column("interruptions", Integer, nullable=False),
    Column("message", Text),
    Column("verdict", Text),
    Column("validation_id", Integer, ForeignKey("validations.id")),
)

"""Validations asked for over HTTP."""

from sqlalchemy import Column, ForeignKey, Table, Text

from clinigate.store.tables.base import Instant, Json, Whole, metadata

jobs = Table(
    "jobs",
    metadata,
    Column("id", Text, primary_key=True),
    Column("created_at", Instant, nullable=False, index=True),
    Column("updated_at", Instant, nullable=False),
    Column("key_id", Whole, ForeignKey("api_keys.id"), nullable=False),
    Column("created_by", Text, nullable=False),
    Column("file_name", Text, nullable=False),
    Column("other_files", Json, nullable=False),
    Column("state", Text, nullable=False, index=True),
    Column("step", Text),
    Column("model", Text),
    Column("plan", Json),
    Column("confirmed_by", Text),
    Column("run", Whole, nullable=False),
    Column("interruptions", Whole, nullable=False),
    Column("message", Text),
    Column("verdict", Text),
    Column("validation_id", Whole, ForeignKey("validations.id")),
)

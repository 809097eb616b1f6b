"""The schema. A change here needs a migration; a test compares the two."""

from datetime import UTC, datetime

from sqlalchemy import (
    JSON,
    Boolean,
    Column,
    Dialect,
    Double,
    ForeignKey,
    ForeignKeyConstraint,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    TypeDecorator,
)

REVISION = "0001"


class Instant(TypeDecorator[datetime]):
    """Seconds since 1970, which no database or session time zone can reinterpret."""

    impl = Double
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> float | None:
        return value.timestamp() if value else None

    def process_result_value(self, value: float | None, dialect: Dialect) -> datetime | None:
        return None if value is None else datetime.fromtimestamp(value, UTC)


metadata = MetaData()

versions = Table(
    "versions",
    metadata,
    Column("model", Text, primary_key=True),
    Column("version", Integer, primary_key=True),
    Column("sha256", Text, nullable=False),
    Column("origin", Text, nullable=False),
    Column("registered_at", Instant, nullable=False),
    Column("stage", Text, nullable=False),
    Column("promotion_id", Integer),
)
Index(
    "one_live_version",
    versions.c.model,
    unique=True,
    sqlite_where=versions.c.stage == "live",
    postgresql_where=versions.c.stage == "live",
)

# Keyed by cohort, not version, so that a recalibrated, renamed or re-imported version inherits them.
fitted_patients = Table(
    "fitted_patients",
    metadata,
    Column("cohort_sha256", Text, primary_key=True),
    Column("patient_id", Text, primary_key=True),
    sqlite_with_rowid=False,
)

validations = Table(
    "validations",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("model", Text, nullable=False),
    Column("version", Integer, nullable=False),
    Column("at", Instant, nullable=False),
    Column("verdict", Text, nullable=False),
    Column("caveats", JSON, nullable=False),
    Column("threshold", Double),
    Column("eligibility", JSON, nullable=False),
    Column("result", JSON, nullable=False),
    Column("reference", JSON, nullable=False),
    ForeignKeyConstraint(["model", "version"], ["versions.model", "versions.version"]),
)

promotions = Table(
    "promotions",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("model", Text, nullable=False),
    Column("version", Integer, nullable=False),
    Column("at", Instant, nullable=False),
    Column("stage", Text, nullable=False),
    Column("validation_id", Integer, ForeignKey("validations.id")),
    Column("threshold", Double),
    Column("eligibility", JSON, nullable=False),
    Column("override", Text),
    Column("replaces", Integer, ForeignKey("promotions.id")),
    ForeignKeyConstraint(["model", "version"], ["versions.model", "versions.version"]),
)

api_keys = Table(
    "api_keys",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("name", Text, nullable=False),
    Column("role", Text, nullable=False),
    Column("sha256", Text, nullable=False, unique=True),
    Column("created_at", Instant, nullable=False),
    Column("revoked_at", Instant),
)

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

audit = Table(
    "audit",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("at", Instant, nullable=False),
    Column("actor", Text, nullable=False),
    Column("action", Text, nullable=False),
    Column("subject", Text, nullable=False),
    Column("details", JSON, nullable=False),
)

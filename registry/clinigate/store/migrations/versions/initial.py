"""The first schema."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

WHOLE = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
ID = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
TRIGGERS = {
    "sqlite": [
        f"CREATE TRIGGER audit_refuses_{change.lower()} BEFORE {change} ON audit "
        "BEGIN SELECT RAISE(ABORT, 'the audit trail is append-only'); END"
        for change in ("UPDATE", "DELETE")
    ],
    "postgresql": [
        "CREATE FUNCTION audit_refuses() RETURNS trigger LANGUAGE plpgsql AS "
        "$$ BEGIN RAISE EXCEPTION 'the audit trail is append-only'; END $$",
        "CREATE TRIGGER audit_refuses BEFORE UPDATE OR DELETE OR TRUNCATE ON audit "
        "EXECUTE FUNCTION audit_refuses()",
        # It fires before any id is drawn, so whoever takes the lock alone knows that no lower id is to come.
        "CREATE FUNCTION share_log() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN "
        "PERFORM pg_advisory_xact_lock_shared(hashtext(TG_TABLE_SCHEMA), hashtext('log')); "
        "RETURN NULL; END $$",
        "CREATE TRIGGER share_log BEFORE INSERT ON predictions EXECUTE FUNCTION share_log()",
    ],
}


def upgrade() -> None:
    op.create_table(
        "alerts",
        sa.Column("id", WHOLE, nullable=False),
        sa.Column("model", sa.Text(), nullable=False),
        sa.Column("version", WHOLE, nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("subject", sa.Text(), nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("opened_at", sa.Double(), nullable=False),
        sa.Column("acknowledged_at", sa.Double(), nullable=True),
        sa.Column("acknowledged_by", sa.Text(), nullable=True),
        sa.Column("acknowledged_note", sa.Text(), nullable=True),
        sa.Column("resolved_at", sa.Double(), nullable=True),
        sa.Column("resolved_by", sa.Text(), nullable=True),
        sa.Column("resolved_note", sa.Text(), nullable=True),
        sa.Column("holds", sa.Boolean(), nullable=False),
        sa.Column("finding", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("alerts_by_version", "alerts", ["model", "version"], unique=False)
    op.create_index(
        "one_alert_a_problem",
        "alerts",
        ["model", "version", "kind", "subject"],
        unique=True,
        sqlite_where=sa.text("state != 'resolved'"),
        postgresql_where=sa.text("state != 'resolved'"),
    )
    op.create_table(
        "answers",
        sa.Column("key_id", WHOLE, nullable=False),
        sa.Column("idempotency_key", sa.Text(), nullable=False),
        sa.Column("request_sha256", sa.Text(), nullable=False),
        sa.Column("at", sa.Double(), nullable=False),
        sa.Column("body", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("key_id", "idempotency_key"),
    )
    op.create_index("answers_by_time", "answers", ["at"], unique=False)
    op.create_table(
        "api_keys",
        sa.Column("id", WHOLE, nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("role", sa.Text(), nullable=False),
        sa.Column("sha256", sa.Text(), nullable=True),
        sa.Column("subject", sa.Text(), nullable=True),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("revoked_at", sa.Double(), nullable=True),
        sa.Column("expires_at", sa.Double(), nullable=True),
        sa.Column("models", sa.Text(), nullable=True),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("sha256"),
        sa.UniqueConstraint("subject"),
    )
    op.create_table(
        "audit",
        sa.Column("id", WHOLE, nullable=False),
        sa.Column("at", sa.Double(), nullable=False),
        sa.Column("actor", sa.Text(), nullable=False),
        sa.Column("action", sa.Text(), nullable=False),
        sa.Column("subject", sa.Text(), nullable=False),
        sa.Column("details", sa.Text(), nullable=False),
        sa.Column("sha256", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("audit_by_action", "audit", ["action", "id"], unique=False)
    op.create_table(
        "batches",
        sa.Column("first_id", ID, nullable=False),
        sa.Column("piece", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("first_id"),
    )
    op.create_table(
        "card_feedback",
        sa.Column("prediction_id", sa.Text(), nullable=False),
        sa.Column("at", sa.Double(), nullable=False),
        sa.Column("outcome", sa.Text(), nullable=False),
        sa.Column("reason", sa.Text(), nullable=True),
        sa.Column("comment", sa.Text(), nullable=True),
        sa.PrimaryKeyConstraint("prediction_id", "at", "outcome"),
    )
    op.create_table(
        "cards",
        sa.Column("prediction_id", sa.Text(), nullable=False),
        sa.Column("model", sa.Text(), nullable=False),
        sa.Column("version", WHOLE, nullable=False),
        sa.Column("issuer", sa.Text(), nullable=False),
        sa.Column("shown_at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("prediction_id"),
    )
    op.create_index("cards_by_time", "cards", ["model", "version", "shown_at"], unique=False)
    op.create_table(
        "checks",
        sa.Column("model", sa.Text(), nullable=False),
        sa.Column("version", WHOLE, nullable=False),
        sa.Column("promotion_id", WHOLE, nullable=True),
        sa.Column("attempted_at", sa.Double(), nullable=False),
        sa.Column("running", sa.Boolean(), nullable=False),
        sa.Column("error", sa.Text(), nullable=True),
        sa.Column("mark", WHOLE, nullable=False),
        sa.Column("settled", sa.Boolean(), nullable=True),
        sa.Column("checked_at", sa.Double(), nullable=True),
        sa.Column("state", sa.Text(), nullable=True),
        sa.Column("summary", sa.Text(), nullable=True),
        sa.Column("result", sa.Text(), nullable=True),
        sa.PrimaryKeyConstraint("model", "version"),
    )
    op.create_table(
        "declarations",
        sa.Column("id", WHOLE, nullable=False),
        sa.Column("model", sa.Text(), nullable=False),
        sa.Column("since", sa.Double(), nullable=True),
        sa.Column("through", sa.Double(), nullable=False),
        sa.Column("by_prediction", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_table(
        "fitted_events",
        sa.Column("id", WHOLE, nullable=False),
        sa.Column("cohort_sha256", sa.Text(), nullable=False),
        sa.Column("fingerprints", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_table(
        "fitted_patients",
        sa.Column("cohort_sha256", sa.Text(), nullable=False),
        sa.Column("patient_id", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("cohort_sha256", "patient_id"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "followed",
        sa.Column("id", WHOLE, nullable=False),
        sa.Column("model", sa.Text(), nullable=False),
        sa.Column("version", WHOLE, nullable=False),
        sa.Column("as_of", sa.Double(), nullable=False),
        sa.Column("encounter", ID, nullable=False),
        sa.Column("patient", ID, nullable=False),
        sa.Column("counts", sa.Boolean(), nullable=False),
        sa.Column("outcome", sa.Double(), nullable=True),
        sa.Column("attributes", sa.Text(), nullable=True),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index(
        "followed_by_encounter",
        "followed",
        ["encounter", "model", "counts", "patient", "as_of"],
        unique=False,
    )
    op.create_index("followed_by_time", "followed", ["version", "model", "as_of"], unique=False)
    op.create_table(
        "marks",
        sa.Column("mark", WHOLE, nullable=False),
        sa.Column("prediction", WHOLE, nullable=False),
        sa.Column("outcome", WHOLE, nullable=False),
        sa.PrimaryKeyConstraint("mark"),
    )
    op.create_table(
        "outbox",
        sa.Column("id", WHOLE, nullable=False),
        sa.Column("topic", sa.Text(), nullable=False),
        sa.Column("at", sa.Double(), nullable=False),
        sa.Column("due_at", sa.Double(), nullable=False),
        sa.Column("attempts", WHOLE, nullable=False),
        sa.Column("body", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
        sqlite_autoincrement=True,
    )
    op.create_index(op.f("ix_outbox_topic"), "outbox", ["topic"], unique=False)
    op.create_table(
        "outcome_files",
        sa.Column("model", sa.Text(), nullable=False),
        sa.Column("sha256", sa.Text(), nullable=False),
        sa.Column("at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("model", "sha256"),
    )
    op.create_table(
        "outcome_rules",
        sa.Column("model", sa.Text(), nullable=False),
        sa.Column("version", WHOLE, nullable=False),
        sa.Column("counts", sa.Text(), nullable=False),
        sa.Column("horizon_days", sa.Double(), nullable=True),
        sa.Column("quantity", sa.Text(), nullable=True),
        sa.Column("measurement", sa.Text(), nullable=True),
        sa.PrimaryKeyConstraint("model", "version"),
    )
    op.create_table(
        "outcomes",
        sa.Column("id", WHOLE, nullable=False),
        sa.Column("model", sa.Text(), nullable=False),
        sa.Column("prediction_id", ID, nullable=False),
        sa.Column("encounter", ID, nullable=False),
        sa.Column("patient", ID, nullable=False),
        sa.Column("event", sa.Boolean(), nullable=False),
        sa.Column("occurred_at", sa.Double(), nullable=True),
        sa.Column("recorded_at", sa.Double(), nullable=True),
        sa.Column("listed", sa.Boolean(), nullable=False),
        sa.Column("attributes", sa.Text(), nullable=True),
        sa.Column("at", sa.Double(), nullable=False),
        sa.Column("key_id", WHOLE, nullable=True),
        sa.Column("matched", sa.Boolean(), nullable=False),
        sa.Column("value", sa.Double(), nullable=True),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("outcomes_by_encounter", "outcomes", ["encounter", "model", "patient"], unique=False)
    op.create_index("outcomes_by_prediction", "outcomes", ["prediction_id", "model"], unique=False)
    op.create_table(
        "predictions",
        sa.Column("id", WHOLE, nullable=False),
        sa.Column("prediction_id", ID, nullable=False),
        sa.Column("version", WHOLE, nullable=False),
        sa.Column("model", sa.Text(), nullable=False),
        sa.Column("stage", sa.Text(), nullable=False),
        sa.Column("promotion_id", WHOLE, nullable=False),
        sa.Column("at", sa.Double(), nullable=False),
        sa.Column("key_id", WHOLE, nullable=True),
        sa.Column("patient_id", sa.Text(), nullable=True),
        sa.Column("encounter_id", sa.Text(), nullable=True),
        sa.Column("as_of", sa.Double(), nullable=False),
        sa.Column("inputs", sa.Text(), nullable=False),
        sa.Column("attributes", sa.Text(), nullable=True),
        sa.Column("encoded", sa.LargeBinary(), nullable=True),
        sa.Column("risk", sa.Double(), nullable=True),
        sa.Column("flagged", sa.Boolean(), nullable=True),
        sa.Column("warnings", sa.Text(), nullable=True),
        sa.Column("error", sa.Text(), nullable=True),
        sa.Column("device", sa.Text(), nullable=True),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("prediction_id", "version"),
    )
    op.create_table(
        "refusals",
        sa.Column("model", sa.Text(), nullable=False),
        sa.Column("hour", WHOLE, nullable=False),
        sa.Column("input", sa.Text(), nullable=False),
        sa.Column("count", WHOLE, nullable=False),
        sa.PrimaryKeyConstraint("model", "hour", "input"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "reporting_lags",
        sa.Column("model", sa.Text(), nullable=False),
        sa.Column("days", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("model"),
    )
    op.create_table(
        "retention",
        sa.Column("id", WHOLE, nullable=False),
        sa.Column("days", WHOLE, nullable=True),
        sa.Column("removed_before", sa.Double(), nullable=True),
        sa.Column("applied_at", sa.Double(), nullable=True),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_table(
        "seen",
        sa.Column("sha256", sa.Text(), nullable=False),
        sa.Column("expires_at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("sha256"),
    )
    op.create_index("seen_by_expiry", "seen", ["expires_at"], unique=False)
    op.create_table("site", sa.Column("id", sa.Text(), nullable=False), sa.PrimaryKeyConstraint("id"))
    op.create_table(
        "touched_hours",
        sa.Column("model", sa.Text(), nullable=False),
        sa.Column("version", WHOLE, nullable=False),
        sa.Column("hour", WHOLE, nullable=False),
        sa.Column("mark", WHOLE, nullable=False),
        sa.PrimaryKeyConstraint("model", "version", "hour"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "versions",
        sa.Column("model", sa.Text(), nullable=False),
        sa.Column("version", WHOLE, nullable=False),
        sa.Column("sha256", sa.Text(), nullable=False),
        sa.Column("origin", sa.Text(), nullable=False),
        sa.Column("registered_at", sa.Double(), nullable=False),
        sa.Column("stage", sa.Text(), nullable=False),
        sa.Column("promotion_id", WHOLE, nullable=True),
        sa.PrimaryKeyConstraint("model", "version"),
    )
    op.create_index(
        "one_live_version",
        "versions",
        ["model"],
        unique=True,
        sqlite_where=sa.text("stage = 'live'"),
        postgresql_where=sa.text("stage = 'live'"),
    )
    op.create_table(
        "window_summaries",
        sa.Column("model", sa.Text(), nullable=False),
        sa.Column("version", WHOLE, nullable=False),
        sa.Column("start", sa.Date(), nullable=False),
        sa.Column("basis", sa.Text(), nullable=False),
        sa.Column("summary", sa.Text(), nullable=True),
        sa.PrimaryKeyConstraint("model", "version", "start"),
    )
    op.create_table(
        "sessions",
        sa.Column("sha256", sa.Text(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("key_id", WHOLE, nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("expires_at", sa.Double(), nullable=False),
        sa.ForeignKeyConstraint(
            ["key_id"],
            ["api_keys.id"],
        ),
        sa.PrimaryKeyConstraint("sha256"),
    )
    op.create_table(
        "validations",
        sa.Column("id", WHOLE, nullable=False),
        sa.Column("model", sa.Text(), nullable=False),
        sa.Column("version", WHOLE, nullable=False),
        sa.Column("at", sa.Double(), nullable=False),
        sa.Column("verdict", sa.Text(), nullable=False),
        sa.Column("caveats", sa.Text(), nullable=False),
        sa.Column("threshold", sa.Double(), nullable=True),
        sa.Column("eligibility", sa.Text(), nullable=False),
        sa.Column("result", sa.Text(), nullable=False),
        sa.Column("reference", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(
            ["model", "version"],
            ["versions.model", "versions.version"],
        ),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_table(
        "jobs",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("updated_at", sa.Double(), nullable=False),
        sa.Column("key_id", WHOLE, nullable=False),
        sa.Column("created_by", sa.Text(), nullable=False),
        sa.Column("file_name", sa.Text(), nullable=False),
        sa.Column("other_files", sa.Text(), nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("step", sa.Text(), nullable=True),
        sa.Column("model", sa.Text(), nullable=True),
        sa.Column("plan", sa.Text(), nullable=True),
        sa.Column("confirmed_by", sa.Text(), nullable=True),
        sa.Column("run", WHOLE, nullable=False),
        sa.Column("interruptions", WHOLE, nullable=False),
        sa.Column("message", sa.Text(), nullable=True),
        sa.Column("verdict", sa.Text(), nullable=True),
        sa.Column("validation_id", WHOLE, nullable=True),
        sa.ForeignKeyConstraint(
            ["key_id"],
            ["api_keys.id"],
        ),
        sa.ForeignKeyConstraint(
            ["validation_id"],
            ["validations.id"],
        ),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index(op.f("ix_jobs_created_at"), "jobs", ["created_at"], unique=False)
    op.create_index(op.f("ix_jobs_state"), "jobs", ["state"], unique=False)
    op.create_table(
        "promotions",
        sa.Column("id", WHOLE, nullable=False),
        sa.Column("model", sa.Text(), nullable=False),
        sa.Column("version", WHOLE, nullable=False),
        sa.Column("at", sa.Double(), nullable=False),
        sa.Column("stage", sa.Text(), nullable=False),
        sa.Column("validation_id", WHOLE, nullable=True),
        sa.Column("threshold", sa.Double(), nullable=True),
        sa.Column("eligibility", sa.Text(), nullable=False),
        sa.Column("override", sa.Text(), nullable=True),
        sa.Column("replaces", WHOLE, nullable=True),
        sa.ForeignKeyConstraint(
            ["model", "version"],
            ["versions.model", "versions.version"],
        ),
        sa.ForeignKeyConstraint(
            ["replaces"],
            ["promotions.id"],
        ),
        sa.ForeignKeyConstraint(
            ["validation_id"],
            ["validations.id"],
        ),
        sa.PrimaryKeyConstraint("id"),
    )
    for statement in TRIGGERS[op.get_bind().dialect.name]:
        op.execute(statement)

"""What every table is declared with."""

from datetime import UTC, datetime

from sqlalchemy import (
    Dialect,
    Double,
    MetaData,
    TypeDecorator,
)


class Instant(TypeDecorator[datetime]):
    """Seconds since 1970, which no database or session time zone can reinterpret."""

    impl = Double
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> float | None:
        return value.timestamp() if value else None

    def process_result_value(self, value: float | None, dialect: Dialect) -> datetime | None:
        return None if value is None else datetime.fromtimestamp(value, UTC)


metadata = MetaData()

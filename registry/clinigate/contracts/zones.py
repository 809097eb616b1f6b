"""The name of a time zone, in a plan or a setting."""

from typing import Annotated
from zoneinfo import ZoneInfo

from pydantic import AfterValidator


def _known(zone: str) -> str:
    try:
        return zone and ZoneInfo(zone).key
    except (KeyError, ValueError, OSError):
        raise ValueError(
            f"{zone!r} is not a time zone. Use a name from the time zone database, such as America/New_York"
        ) from None


ZoneName = Annotated[str, AfterValidator(_known)]

"""The cards that clinicians were shown, and what they did with them."""

from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Literal, NamedTuple

from sqlalchemy import func, select

from clinigate.store.database import Store
from clinigate.store.tables import card_feedback, cards

HOOK, LATE_HOOK = -1, -2
"""What the log has for a key where a hook called, with a signed token.

A chart that is first opened some time after a discharge is often opened because the patient came back. Such
predictions would overstate the rate of events, so they are logged and never judged.
"""
OVERRIDE_REASONS = {
    "already-addressed": "Already addressed",
    "disagree": "I disagree with this estimate",
    "wrong-data": "The chart's data are wrong or out of date",
    "not-applicable": "Does not apply to this patient",
    "patient-declined": "The patient declined",
}
Response = tuple[str | None, str | None]
"""A card's outcome and reason. Both are None where nobody has responded."""


class Feedback(NamedTuple):
    prediction_id: str
    at: datetime
    outcome: Literal["accepted", "overridden"]
    reason: str | None
    comment: str | None


def note_shown(store: Store, prediction_id: str, model: str, version: int, issuer: str) -> None:
    known = select(cards.c.model).where(cards.c.prediction_id == prediction_id)
    with store.transaction(synced=False) as connection:  # the next opening of the chart would put it back
        if connection.scalar(known) is None:
            card = {"prediction_id": prediction_id, "model": model, "version": version, "issuer": issuer}
            connection.execute(cards.insert(), card | {"shown_at": datetime.now(UTC)})


def add_feedback(store: Store, model: str, issuer: str, sent: Sequence[Feedback]) -> int:
    """Keep each once, and say how many were of cards that this issuer was not given."""
    ids, said = {one.prediction_id for one in sent}, card_feedback.c
    own = cards.c.prediction_id.in_(ids), cards.c.model == model, cards.c.issuer == issuer
    with store.transaction() as connection:
        shown = set(connection.scalars(select(cards.c.prediction_id).where(*own)))
        earlier = select(*said["prediction_id", "at", "outcome"]).where(said.prediction_id.in_(shown))
        kept = {tuple(row) for row in connection.execute(earlier)}
        new = {one[:3]: one._asdict() for one in sent if one.prediction_id in shown and one[:3] not in kept}
        if new:
            connection.execute(card_feedback.insert(), list(new.values()))
    return sum(one.prediction_id not in shown for one in sent)


def count_responses(
    store: Store, model: str, version: int, since: datetime | None = None, before: datetime | None = None
) -> Counter[Response]:
    """Each card that was first shown in this span counts once, under the latest that was said of it."""
    where = [cards.c.model == model, cards.c.version == version]
    where += [cards.c.shown_at >= since] if since else []
    where += [cards.c.shown_at < before] if before else []
    said = card_feedback.c
    latest_first = said.at.desc(), said.outcome.desc()
    place = func.row_number().over(partition_by=cards.c.prediction_id, order_by=latest_first)
    joined = cards.outerjoin(card_feedback, said.prediction_id == cards.c.prediction_id)
    ranked = (
        select(said.outcome, said.reason, place.label("place")).select_from(joined).where(*where).subquery()
    )
    response = ranked.c.outcome, ranked.c.reason
    with store.connect() as connection:
        rows = connection.execute(
            select(*response, func.count()).where(ranked.c.place == 1).group_by(*response)
        )
        return Counter({(outcome, reason): count for outcome, reason, count in rows})

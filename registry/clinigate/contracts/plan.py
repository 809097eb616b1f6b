"""A validation plan: columns, subgroups, thresholds and limits, fixed before anyone sees a result."""

import hashlib
import json
from typing import Annotated, Literal

from pydantic import Field

from clinigate.contracts.documents import Document
from clinigate.contracts.eligibility import Eligibility, Label

Scale = Literal["probability", "percent", "points"]


class Source(Document):
    """Where a model input or subgroup is in this site's file, and how it is written there."""

    column: str | None = None
    unit: str | None = None
    codes: dict[str, Label] = {}
    """From the site's code to the model's level or value. An empty one means missing."""


class Limits(Document):
    auc: float | None = Field(None, ge=0.5, lt=1)
    """The lowest acceptable AUC. By default it follows from the development AUC."""
    oe: tuple[float, float] = (0.80, 1.25)
    slope: tuple[float, float] = (0.80, 1.25)
    subgroup_auc: float = Field(0.60, ge=0.5, lt=1)


class Plan(Document):
    site: str | None = None
    title: str | None = None
    """What to call a model that is known only by its scores."""
    development_auc: float | None = Field(None, gt=0.5, le=1)

    sheet: str | None = None
    date_order: Literal["dmy", "mdy"] | None = None
    decimal: Literal[".", ","] | None = None

    patient: str | None = None
    encounter: str | None = None
    time: str | None = None
    outcome: str | None = None
    positive: Label | None = None
    score: str | None = None
    scale: Scale | None = None
    compare: str | None = None
    compare_scale: Scale | None = None
    columns: dict[str, Source] = {}
    eligibility: tuple[Eligibility, ...] = ()

    subgroups: tuple[str, ...] | None = None
    """Left out, these are the manifest's."""
    bands: dict[str, tuple[float, ...]] = {}
    intersections: tuple[tuple[str, str], ...] = ()
    period: Literal["week", "month", "quarter", "year"] | None = None
    min_cell: int = Field(11, ge=0)

    thresholds: tuple[float, ...] = ()
    """The first is the chosen one: the verdict judges it and promotion serves it."""
    sensitivities: tuple[Annotated[float, Field(gt=0, le=1)], ...] = ()
    alert_budgets: tuple[Annotated[float, Field(gt=0, le=100)], ...] = ()
    """Alerts per 100 patients."""
    limits: Limits = Field(default_factory=Limits)

    onset: str | None = None
    horizons: tuple[Annotated[float, Field(gt=0)], ...] = (4, 8, 12, 24)
    silence_hours: float = Field(8, gt=0)

    @property
    def sha256(self) -> str:
        """The same for the same choices, whatever the file's comments and layout."""
        choices = json.dumps(self.model_dump(mode="json", exclude_defaults=True), sort_keys=True)
        return hashlib.sha256(choices.encode()).hexdigest()

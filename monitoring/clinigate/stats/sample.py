"""Scores, outcomes and patients, sorted once for every statistic."""

from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from clinigate.stats.patients import Flags, Floats, Indexes, Patients

CLIP = 1e-6
NOT_RISKS = "the scores are not risks"


def logit(risks: Floats) -> Floats:
    """Risks are first kept `CLIP` away from 0 and 1."""
    odds: Floats = risks.clip(CLIP, 1 - CLIP)
    odds /= 1 - odds
    np.log(odds, out=odds)
    return odds


class Sample:
    """Rows in order of score. Build one with `Sample.of`; its subsets need no sorting."""

    def __init__(
        self, scores: Floats, outcomes: Flags, rows: Indexes, patients: Patients | None, not_risks: str | None
    ) -> None:
        self.scores = scores
        self.outcomes = outcomes
        self.rows = rows
        """Where each row was in the arrays given to `Sample.of`."""
        self.patients = patients
        self.not_risks = not_risks
        """Why calibration and net benefit do not apply, or None for risks."""
        self.n = len(scores)
        self.events = int(np.count_nonzero(outcomes))
        self.non_events = self.n - self.events

    @classmethod
    def of(
        cls,
        scores: ArrayLike,
        outcomes: ArrayLike,
        patients: ArrayLike | None = None,
        *,
        not_risks: str | None = None,
    ) -> Self:
        """Outcomes are 0/1 or boolean, and patients are integer codes. Nothing may be missing.

        Scores are risks unless `not_risks` gives a reason (`NOT_RISKS` will do), which the measures that
        need risks then carry. Such scores may be -inf, which ranks lowest and is never flagged.
        """
        given, labels = np.asarray(scores, dtype=np.float64), np.asarray(outcomes)
        who = None if patients is None else Patients.of(patients)
        if given.ndim != 1 or labels.shape != given.shape or (who and who.slots.shape != given.shape):
            raise ValueError("scores, outcomes and patients must be equally long")
        if labels.dtype != bool and not ((labels == 0) | (labels == 1)).all():
            raise ValueError("outcomes must be 0 or 1")
        if not (given < np.inf if not_risks else (given >= 0) & (given <= 1)).all():
            raise ValueError("scores must be numbers, and risks must lie between 0 and 1")
        order = np.argsort(given)
        who = who and who.take(order).packed()
        return cls(given[order], labels.astype(bool)[order], order, who, not_risks)

    def subset(self, members: ArrayLike) -> "Sample":
        """`members` is a boolean mask over the arrays given to `Sample.of`, in their order."""
        part = self.take(np.flatnonzero(self.in_order(members)))
        if part.patients and part.n < part.patients.size / 2:
            part.patients = part.patients.packed()
        return part

    def in_order(self, members: ArrayLike) -> Flags:
        return np.asarray(members, dtype=bool).take(self.rows)

    def take(self, places: Indexes) -> "Sample":
        """The rows at these rising places in the order of score."""
        patients = self.patients and self.patients.take(places)
        scores, outcomes, rows = self.scores.take(places), self.outcomes.take(places), self.rows.take(places)
        return Sample(scores, outcomes, rows, patients, self.not_risks)

    def by_patient(self, values: Floats) -> Floats:
        return self.patients.sums(values) if self.patients else values

    @cached_property
    def event_places(self) -> Indexes:
        return np.flatnonzero(self.outcomes)

    @cached_property
    def patient_count(self) -> int:
        """Without patient codes, every row is a patient."""
        return self.patients.count() if self.patients else self.n

    @cached_property
    def patients_with_event(self) -> int:
        return self.patients.count(self.event_places) if self.patients else self.events

    @cached_property
    def patients_with_non_event(self) -> int:
        return self.patients.count(~self.outcomes) if self.patients else self.non_events

    @cached_property
    def tallies(self) -> tuple[Floats, ...]:
        """Each patient's events and rows, which every threshold needs."""
        return (self.patients.sums(1.0, self.event_places), self.patients.sums(1.0)) if self.patients else ()

    @cached_property
    def logits(self) -> Floats:
        return logit(self.scores)

    @property
    def empty(self) -> str | None:
        return None if self.n else "there are no patients"

    @property
    def one_class(self) -> str | None:
        """Why nothing that compares events with non-events exists, if so."""
        if self.events and self.non_events:
            return None
        return self.empty or ("every patient had the event" if self.events else "there are no events")

    @property
    def too_few_patients(self) -> str | None:
        """Why the spread among events, or among non-events, cannot be estimated, if so."""
        if min(self.patients_with_event, self.patients_with_non_event) >= 2:
            return None
        return "an interval needs at least two patients with the event and two without"

    def no_overlap(self, values: Floats) -> str | None:
        """Why no curve of finite slope can be fitted along rising `values`, if so."""
        if self.one_class:
            return self.one_class
        if values[0] == values[-1]:
            return "every patient has the same score"
        events = values[self.event_places[[0, -1]]]
        others = values[[self.outcomes.argmin(), self.n - 1 - self.outcomes[::-1].argmin()]]
        if events[0] < others[1] and others[0] < events[1]:
            return None
        return "the scores of events and non-events do not overlap"

"""The Conditions that were present, and known of, at a moment."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from clinigate.contracts import fhir
from clinigate.ehr.charts import charlson
from clinigate.ehr.charts.chart import Chart, Json, codes, tokens
from clinigate.ehr.charts.findings import Found, Incomplete, Moment, NotFound
from clinigate.ehr.charts.stays import Encounters
from clinigate.ehr.charts.times import DAY, Span, Zone, optional_span

_SNOMED = ("http://snomed.info/sct", "urn:oid:2.16.840.1.113883.6.96")
_ICD10 = (
    "http://hl7.org/fhir/sid/icd-10",  # and its national editions, such as icd-10-cm
    "http://fhir.de/CodeSystem/bfarm/icd-10-gm",
    "urn:oid:2.16.840.1.113883.6.90|",
    "urn:oid:2.16.840.1.113883.6.3|",
)
_RULED_OUT = {"refuted", "entered-in-error", "differential"}
_OVER = {"inactive", "resolved", "remission"}
_ABATEMENTS = frozenset(f"abatement{kind}" for kind in ("DateTime", "Age", "Period", "Range", "String"))
UNREAD = "no SNOMED CT, ICD-10 or site code"
UNLISTED = "only a SNOMED CT concept that is on no list"


class Coded(NamedTuple):
    """What a Condition's codings tell."""

    snomed: tuple[str, ...]
    icd10: tuple[str, ...]
    """Without the dot."""
    other: bool
    """Whether the site says that it is none of the diseases asked about."""
    groups: frozenset[str]
    placed: bool
    """Whether it is known to be in those groups, and in no more."""

    def rules_out(self, source: fhir.Condition) -> bool:
        """If it does not match, whether it is therefore another disease."""
        comparable = (self.snomed and source.snomed) or (self.icd10 and source.icd10) or self.other
        return bool(comparable or not (source.snomed or source.icd10)) and (
            self.placed or not source.charlson
        )


class Diagnosis(NamedTuple):
    reference: str
    coded: Coded
    known: Span | None
    ended: Span | None
    over: bool


@lru_cache(maxsize=50_000)
def _coded(codes: tuple[str, ...]) -> Coded:
    snomed = tuple(code for code in map(_plain, codes) if code.isdigit())
    icd10 = tuple(code for code in map(_plain, codes) if code[:1].isalpha() and code[1:2].isdigit())
    groups = frozenset(
        name
        for name, group in charlson.GROUPS.items()
        if any(code in group.snomed or code.startswith(group.icd10) for code in (*snomed, *icd10))
    )
    other = "other" in codes
    return Coded(
        snomed, icd10, other, groups, bool(groups or icd10 or other or charlson.IN_NO_GROUP & {*snomed})
    )


def _plain(code: str) -> str:
    return code.replace(".", "").strip().upper()


class Diagnoses:
    def __init__(self, chart: Chart, site: fhir.SiteCodes, encounters: Encounters, zone: Zone) -> None:
        self._chart, self._local, self._encounters, self._zone = chart, site.conditions, encounters, zone
        self.doubts: Counter[str] = Counter()
        """How many Conditions have each thing that could make an input wrong."""
        self._skip_unread = site.unread_conditions == "skip"
        found, self.gap = chart.read("Condition", self._diagnosis)
        self._all = sorted(found)
        self._unplaced = [one for one in self._all if not one.coded.placed]
        self._by_group = defaultdict(list)
        for one in self._all:
            for group in one.coded.groups:
                self._by_group[group].append(one)
        self.unlisted = {code for one in self._unplaced for code in one.coded.snomed}
        if found and self.doubts["unread"] == len(found):
            self.gap = self.gap or "no Condition has a SNOMED CT or ICD-10 code; add the site's own codes"

    def _diagnosis(self, reference: str, resource: Json) -> Iterator[Diagnosis]:
        if codes(resource.get("verificationStatus")) & _RULED_OUT:
            return
        understood = (
            self._local.get(token) or token.rpartition("|")[2]
            for token in tokens(resource.get("code"))
            if token in self._local or token.startswith(_SNOMED + _ICD10)
        )
        ended = resource.get("abatementDateTime") or resource.get("abatementPeriod", {}).get("end")
        over = not _ABATEMENTS.isdisjoint(resource) or bool(codes(resource.get("clinicalStatus")) & _OVER)
        coded = _coded(tuple(understood))
        if not coded.placed:
            self.doubts["unlisted" if coded.snomed else "unread"] += 1
        self.doubts["unrecorded"] += "recordedDate" not in resource
        self.doubts["unended"] += over and not ended
        yield Diagnosis(reference, coded, self._known(resource), optional_span(ended, self._zone), over)

    def _known(self, resource: Json) -> Span | None:
        """An onset is often written down long after, so it is the last resort."""
        if recorded := optional_span(resource.get("recordedDate"), self._zone):
            return recorded
        began = resource.get("onsetDateTime") or resource.get("onsetPeriod", {}).get("start")
        onset = optional_span(began, self._zone)
        visit = self._encounters.by_reference.get(self._chart.resolve(resource.get("encounter")) or "")
        return max(visit.start, onset or visit.start) if visit else onset

    def present(self, source: fhir.Condition, moment: Moment) -> Found:
        prefixes = tuple(map(_plain, source.icd10))
        matching = [one for name in source.charlson for one in self._by_group.get(name, ())]
        if source.snomed or prefixes:
            matching += [
                one
                for one in self._all
                if any(code in source.snomed for code in one.coded.snomed)
                or any(code.startswith(prefixes) for code in one.coded.icd10)
            ]
        if basis := _current(matching, moment, source.ever):
            return Found(True, basis)
        if self.gap:
            raise Incomplete(self.gap)
        if source.absent == "missing":
            raise NotFound("no Condition records it, and the mapping does not read that as no")
        self._check_read([one for one in self._all if not one.coded.rules_out(source)], moment, source.ever)
        return Found(False)

    def charlson(self, source: fhir.Charlson, moment: Moment) -> Found:
        if self.gap:
            raise Incomplete(self.gap)
        self._check_read(self._unplaced, moment, ever=True)
        present = {}
        for name in filter(self._by_group.__contains__, charlson.GROUPS):
            if basis := _current(self._by_group[name], moment, name in charlson.HISTORY):
                present[name] = basis
        for severe, mild in charlson.MILDER.items():
            if severe in present:
                present.pop(mild, None)
        total = sum(charlson.GROUPS[name].weight for name in present) if source.weighted else len(present)
        return Found(total, tuple(reference for basis in present.values() for reference in basis))

    def _check_read(self, doubtful: list[Diagnosis], moment: Moment, ever: bool) -> None:
        if doubtful and not self._skip_unread and (unread := _current(doubtful, moment, ever)):
            coded = next(one.coded for one in doubtful if one.reference == unread[0])
            known = " and ".join((*coded.snomed, *coded.icd10))[:64]
            has = f"the code {known}, which the mapping cannot place" if known else UNREAD
            raise NotFound(
                f"{unread[0]} has {has}, so it could be this; add its code to the site's codes, or "
                'set unread_conditions = "skip" there'
            )


def _current(diagnoses: Sequence[Diagnosis], moment: Moment, ever: bool) -> tuple[str, ...]:
    current, undated = [], None
    for found in diagnoses:
        if not ever and (moment.knew(found.ended) if found.ended else found.over):
            continue
        # What is in the chart today is known today. For an earlier moment, that could be the future.
        if moment.knew(found.known) if found.known else moment.now - moment.at < DAY:
            current.append(found.reference)
        elif not found.known:
            undated = found.reference
    if undated and not current:
        raise NotFound(f"{undated} has no recordedDate, onset or encounter to show that it was known by then")
    return tuple(dict.fromkeys(current))

"""How a model's inputs come from a FHIR R4 chart, and a site's own codes for the standard ones."""

import re
from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, field_validator, model_validator

from clinigate.contracts.documents import Document

LOINC = "http://loinc.org"
Loinc = Annotated[str, Field(pattern=r"^\d{1,7}-\d$")]
Snomed = Annotated[str, Field(pattern=r"^\d{6,18}$")]
Icd10 = Annotated[str, Field(pattern=r"^[A-Z]\d[0-9A-Z](\.?[0-9A-Z]{1,4})?$")]
Token = Annotated[str, Field(pattern=r"^[^|\s]+\|[^|]+$")]
"""`system|code`, as in a FHIR search."""
Days = Annotated[float, Field(gt=0, le=36_525)]
Value = bool | int | float | str
CharlsonGroup = Literal[
    "myocardial_infarction",
    "heart_failure",
    "peripheral_vascular",
    "cerebrovascular",
    "dementia",
    "chronic_pulmonary",
    "rheumatic",
    "peptic_ulcer",
    "mild_liver",
    "diabetes",
    "diabetes_with_complications",
    "paralysis",
    "renal",
    "cancer",
    "severe_liver",
    "metastatic_cancer",
    "hiv",
]
EncounterClass = Literal["inpatient", "emergency", "outpatient"]


class Source(Document):
    fills: ClassVar[tuple[str, ...]] = ("number", "integer")
    """The types of input that it can give."""
    units: ClassVar[tuple[str, ...]] = ()
    """Spellings of the one unit that it gives, where it converts to no other."""
    reads: ClassVar[tuple[str, ...]] = ()
    """The types of resource that it needs, besides the Patient."""


class Age(Source):
    """In completed years."""

    units = ("years", "year", "yr", "y", "a")
    source: Literal["age"]


class Sex(Source):
    fills = ("category", "boolean", "integer", "number")
    source: Literal["sex"]
    values: dict[Literal["female", "male", "other", "unknown"], Value] = {"female": "female", "male": "male"}
    """The input's value for each `Patient.gender`. Any other is missing."""


class Observation(Source):
    """The latest final result."""

    fills = ("number", "integer", "boolean", "category")
    reads = ("Observation",)
    source: Literal["observation"]
    loinc: tuple[Loinc, ...] = ()
    codes: tuple[Token, ...] = ()
    """For what LOINC has no code for."""
    max_age_days: Days
    values: dict[str, Value] = {}
    """The input's value for each coded answer."""

    @model_validator(mode="after")
    def _has_a_code(self) -> Self:
        if not self.tokens:
            raise ValueError('give `loinc`, such as ["718-7"], or `codes`')
        return self

    @property
    def tokens(self) -> tuple[str, ...]:
        return (*(f"{LOINC}|{code}" for code in self.loinc), *self.codes)


class BodyMassIndex(Source):
    """As recorded, or from weight and height where the weight is later."""

    fills = ("number",)
    reads = ("Observation",)
    units = ("kg/m2", "kg/m\N{SUPERSCRIPT TWO}", "kg/m^2")
    source: Literal["bmi"]
    max_age_days: Days


class Condition(Source):
    fills = ("boolean",)
    reads = ("Condition", "Encounter")  # one with no date takes its encounter's
    source: Literal["condition"]
    snomed: tuple[Snomed, ...] = ()
    icd10: tuple[Icd10, ...] = ()
    """Each also matches the codes below it."""
    charlson: tuple[CharlsonGroup, ...] = ()
    ever: bool = False
    """Whether one that has resolved still counts."""
    absent: Literal["no", "missing"] = "missing"
    """What it means when a complete search finds none."""

    @model_validator(mode="after")
    def _has_a_code(self) -> Self:
        if not (self.snomed or self.icd10 or self.charlson):
            raise ValueError("give `snomed`, `icd10` or `charlson`")
        return self


class Charlson(Source):
    reads = ("Condition", "Encounter")
    source: Literal["charlson"]
    weighted: bool = False
    """The index, with the weights of 1987, in place of the number of groups."""


class LengthOfStay(Source):
    reads = ("Encounter",)
    units = ("days", "day", "d", "nights")
    source: Literal["length_of_stay"]
    nights: bool = False
    """Midnights passed, in place of days elapsed. An integer input always takes these."""


class AcuteAdmission(Source):
    fills = ("boolean",)
    reads = ("Encounter",)
    source: Literal["acute_admission"]


class Encounters(Source):
    """How many there were before this stay or, for a model that is not tied to one, before the moment."""

    reads = ("Encounter",)
    source: Literal["encounters"]
    kind: EncounterClass
    days: Days


FhirSource = Annotated[
    Age
    | Sex
    | Observation
    | BodyMassIndex
    | Condition
    | Charlson
    | LengthOfStay
    | AcuteAdmission
    | Encounters,
    Field(discriminator="source"),
]


OF_A_STAY = (LengthOfStay, AcuteAdmission)


class FhirUse(Document):
    """What a chart must tell of the model as a whole."""

    moment: Literal["discharge", "result", "any"] = "any"
    """The end of an inpatient stay, the latest specimen for a required Observation, or now."""
    outcome: Literal["readmission", "unplanned_readmission_or_death"] | None = None
    """An outcome that `cohort from-fhir` can derive."""
    loinc: Loinc | None = None
    """Of the Observation that carries a quantity."""
    ucum: str | None = None
    """The quantity's unit, as UCUM writes it."""

    @model_validator(mode="after")
    def _readmission_follows_discharge(self) -> Self:
        if self.outcome and self.moment != "discharge":
            raise ValueError('a readmission needs `moment = "discharge"`')
        return self


class SiteCodes(Document):
    """From each of the site's own codes to the standard one that means the same."""

    observations: dict[Token, Loinc | Token] = {}
    conditions: dict[Token, Snomed | Icd10 | Literal["other"]] = {}
    """`other` is none of the diseases that any model asks about."""
    encounters: dict[Token, EncounterClass | Literal["other"]] = {}
    units: dict[str, str] = {}
    unread_conditions: Literal["missing", "skip"] = "missing"
    """One with only text, or a code on no list, could be any disease, so by default it leaves no "no"."""

    @field_validator("observations", "conditions", "encounters", mode="before")
    @classmethod
    def _system_and_code(cls, table: object) -> object:
        for key in table if isinstance(table, dict) else ():
            if not re.fullmatch(r"[^|\s]+\|[^|]+", key):
                raise ValueError(f'write {key!r} in quotes with its system, like "urn:oid:1.2.3|HGB"')
        return table

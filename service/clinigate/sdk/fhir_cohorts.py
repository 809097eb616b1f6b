"""A cohort file from FHIR."""

import hashlib
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing
from datetime import date
from itertools import chain, islice
from pathlib import Path

from clinigate.cohorts import write_table
from clinigate.contracts import fhir
from clinigate.contracts.errors import BadInput
from clinigate.contracts.manifest import Specification
from clinigate.contracts.progress import Progress, quietly
from clinigate.ehr.charts.diagnoses import UNLISTED
from clinigate.ehr.charts.extraction import Extractor
from clinigate.ehr.charts.times import DAY, span, written
from clinigate.ehr.exports.cohort import FhirCohort, Rows
from clinigate.ehr.exports.files import export_files
from clinigate.ehr.exports.sorting import Export
from clinigate.registry import Registry
from clinigate.registry.site_codes import configured_codes, record_extraction
from clinigate.sdk.site import Home, as_day, open_registry

ROWS_AT_ONCE = 5000
FEWEST_PATIENTS, MOST_CODES = 11, 50
"""For a diagnosis to be named: a rare one could tell who has it."""
_DOUBTS = {
    "unread": "Conditions with no SNOMED CT, ICD-10 or site code were not read: {}. List their codes in "
    "fhir-codes.toml, or set `unread_conditions` there.",
    "unrecorded": "Conditions with no recordedDate: {}. Their encounter or onset dates them, so some may be "
    "hindsight, which flatters a model. A silent run has none.",
    "unended": "Conditions that are over, with no date: {}. They are read as over at every earlier moment.",
}


def cohort_from_fhir(
    source: Path | str,
    model: str,
    out: Path | str,
    *,
    complete_through: date | str | None = None,
    progress: Progress = quietly,
    home: Home = None,
) -> FhirCohort:
    """Write a row for each stay, or each patient, of a Bulk Data export or a folder of Bundles.

    `model` is `NAME[@VERSION]` or, before there is one, a recipe or a published rule. `complete_through` is
    the last day whose admissions are all in the export. `progress` is given the files read and their number.
    """
    registry, out, now = open_registry(home), Path(out), int(time.time())
    paths = export_files(Path(source))
    if out.exists():
        raise BadInput(f"{out} exists. Move it, or name another file.")
    title, mapping = _mapping(registry, model)
    extractor = Extractor(mapping, configured_codes(registry.store), registry.store.settings.zone)
    declared = complete_through and span(as_day(complete_through).isoformat(), extractor.zone).last
    try:
        with write_table(out) as writer, closing(Export(extractor, now)) as export:
            export.read(paths, progress)
            _check_types(export, mapping, source)
            through = _through(export, declared or None, mapping, now)
            rows = Rows(extractor, through, min(export.made or now, now))
            every = chain.from_iterable(map(rows.of, export.charts()))
            while some := list(islice(every, ROWS_AT_ONCE)):
                writer.write(None, rows.columns(some))
            if not rows.counts["rows"]:
                reasons = "; ".join(f"{reason}: {count:,}" for reason, count in rows.excluded.items())
                raise BadInput(f"{source} gives no rows ({reasons or 'it has no inpatient stay'}).")
    except sqlite3.OperationalError as error:
        raise BadInput(f"Cannot sort the export ({error}). Set TMPDIR to a folder with room.") from None
    with out.open("rb") as file:
        record_extraction(
            registry.store, title, hashlib.file_digest(file, "sha256").hexdigest(), extractor.codes
        )
    return FhirCohort(
        file=str(out),
        mapping=title,
        complete_through=written(through, extractor.zone),
        resources=dict(sorted(export.resources.items())),
        patients=rows.counts["patients"],
        rows=rows.counts["rows"],
        events=rows.counts["events"] if mapping.fhir.outcome else None,
        died=rows.counts["died"],
        joined_encounters=rows.counts["joined"],
        excluded=dict(rows.excluded.most_common()),
        no_outcome=dict(rows.no_outcome.most_common()),
        missing=dict(rows.missing.most_common()),
        warnings=list(_warnings(export, rows, extractor, bool(declared or export.made))),
    )


def _mapping(registry: Registry, model: str) -> tuple[str, Specification]:
    mapping: Specification
    if registry.versions(model.partition("@")[0]):
        version = registry.find(model)
        title, mapping = str(version), registry.manifest(version)
    else:
        from clinigate.training.recipe import BUILT_IN, load_recipe
        from clinigate.training.rules import RULES

        if not (model in RULES or model in BUILT_IN or Path(model).is_file()):
            raise BadInput(
                f"{model!r} is not a registered model, a recipe or a rule. See `clinigate models list`."
            )
        mapping = RULES.get(model) or load_recipe(model)
        title = f"{'rule' if model in RULES else 'recipe'} {mapping.name}"
    if not any(spec.fhir for spec in mapping.inputs):
        raise BadInput(f"{title} does not say where a chart holds its inputs. Give each a `fhir` source.")
    return title, mapping


def _check_types(export: Export, mapping: Specification, source: Path | str) -> None:
    needed = {
        "Patient",
        *(spec.fhir.reads[0] for spec in mapping.inputs if spec.required and spec.fhir and spec.fhir.reads),
    }
    if lacking := sorted(kind for kind in needed if not export.resources[kind]):
        raise BadInput(
            f"{source} has no {' and no '.join(lacking)}, which {mapping.name} needs. Export them too."
        )


def _through(export: Export, declared: int | None, mapping: Specification, now: int) -> int:
    """A day that the user names cannot make the export later than its own manifest says."""
    if declared is None:
        return min((export.end if mapping.fhir.moment != "result" else None) or now, now)
    return min(declared, export.made or now, now)


def _warnings(export: Export, rows: Rows, extractor: Extractor, end_known: bool) -> Iterator[str]:
    if extractor.model.fhir.outcome and not end_known:
        yield "The export's end is its last Encounter. If any part ends sooner, give --complete-through."
    for kind in sorted(extractor.reads):
        if not export.resources[kind]:
            yield f"The export has no {kind}."
    if export.skipped:
        yield f"Files that hold no FHIR were not read: {', '.join(export.skipped[:10])}."
    for doubt, warning in _DOUBTS.items():
        if rows.counts[doubt]:
            yield warning.format(f"{rows.counts[doubt]:,}")
    if extractor.groups and rows.unlisted:
        common = [code for code, count in rows.unlisted.most_common(MOST_CODES) if count >= FEWEST_PATIENTS]
        yield (
            f"Conditions with {UNLISTED} were not read: {rows.counts['unlisted']:,}. Send ICD-10 codings "
            "too, or list the concepts in fhir-codes.toml."
            + f" Commonest: {', '.join(common)}."
            * bool(common)
        )
    for spec in extractor.model.inputs:
        if isinstance(spec.fhir, fhir.Encounters):
            covered = export.first_encounter // DAY + spec.fhir.days
            if early := sum(count for day, count in rows.starts.items() if day < covered):
                yield (
                    f"Rows that look back past the export's first Encounter: {early:,}. If history "
                    f"was cut there, {spec.name} is too low in them; leave them out with --since."
                )
    if not extractor.model.fhir.outcome:
        yield f"To validate, add the outcome as a column {extractor.model.outcome.column}."

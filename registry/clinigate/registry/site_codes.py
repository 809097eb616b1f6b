"""A site's own FHIR codes. They change a model's inputs, so a validation's audit entry keeps them."""

import hashlib
import json
from pathlib import Path
from typing import Any

from clinigate.contracts.fhir import SiteCodes
from clinigate.registry.promotion import pinned
from clinigate.registry.versions import Registry, Version
from clinigate.store import audit
from clinigate.store.database import Store

OTHER_CODES = "its cohort was extracted with other site codes than today's"


def codes_file(store: Store) -> Path:
    return store.settings.home / "fhir-codes.toml"


def configured_codes(store: Store) -> SiteCodes:
    return SiteCodes.from_toml(codes_file(store)) if codes_file(store).exists() else SiteCodes()


def served_codes(store: Store, validation_id: int | None) -> SiteCodes:
    """Those of the pinned validation. A version that has none follows the file."""
    if validation_id is None:
        return configured_codes(store)
    tests = (entry.details for entry in audit.read_trail(store, action="validate"))
    kept = next((test for test in tests if test["validation"] == validation_id), {})
    return SiteCodes.model_validate(kept.get("site_codes", {}))


def record_extraction(store: Store, subject: str, cohort_sha256: str, codes: SiteCodes) -> None:
    audit.note(store, "extract", subject, data=cohort_sha256, codes=_sha256(codes))


def codes_tested(
    registry: Registry, version: Version, cohort_sha256: str, from_log: bool
) -> tuple[dict[str, Any], list[str]]:
    """Those that a validation stands for, and its caveats. A log was made with the codes that were served."""
    store, manifest = registry.store, registry.manifest(version)
    if not any(spec.fhir for spec in manifest.inputs):
        return {}, []
    codes = served_codes(store, pinned(registry, version, manifest).validation_id if from_log else None)
    caveats = [OTHER_CODES] if _extracted_otherwise(store, cohort_sha256, codes) else []
    return codes.model_dump(exclude_defaults=True), caveats


def _extracted_otherwise(store: Store, cohort_sha256: str, codes: SiteCodes) -> bool:
    """Whether this very file was extracted here, and never with these codes."""
    entries = (entry.details for entry in audit.read_trail(store, action="extract"))
    used = {details["codes"] for details in entries if details["data"] == cohort_sha256}
    return bool(used) and _sha256(codes) not in used


def _sha256(codes: SiteCodes) -> str:
    return hashlib.sha256(json.dumps(codes.model_dump(), sort_keys=True).encode()).hexdigest()

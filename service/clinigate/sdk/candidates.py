"""Finding the model that a validation tests, and any that it is compared with."""

from typing import TYPE_CHECKING

from clinigate.cohorts import Data, column_names, find_column
from clinigate.contracts.errors import BadInput, NotFound
from clinigate.contracts.plan import Plan
from clinigate.validation.study import Candidate

if TYPE_CHECKING:
    from clinigate.registry import Registry
    from clinigate.sdk.site import Home


def registry_at(home: "Home") -> "Registry":
    # Imported late: testing a column of scores needs neither the database nor ONNX Runtime.
    from clinigate.sdk.site import open_registry

    return open_registry(home)


def candidate_named(name: str, home: "Home") -> Candidate:
    registry = registry_at(home)
    version = registry.find(name)
    model = registry.load(version)
    fitted = registry.fitted_patients(model.manifest)
    return Candidate(
        name=version.model,
        version=version.version,
        sha256=version.sha256,
        model=model,
        fitted=fitted,
        fitted_events=registry.fitted_events(model.manifest),
        fitted_here=bool(fitted) or version.origin not in ("imported", "vendor", "published"),
        times_tested=len(registry.validations(version)),
    )


def rival_of(
    data: Data, plan: Plan, tested: Candidate | None, repeated: bool, home: "Home"
) -> Candidate | None:
    """The model or published rule to compare with, unless `compare` names a column."""
    if not plan.compare or repeated:
        return None
    known = [name for name in (plan.compare, plan.score, plan.outcome) if name]
    # A model may be named after its outcome, as `osa` is, and the outcome is no comparator.
    outcomes = [plan.outcome or "", tested.model.manifest.outcome.column if tested else ""]
    is_outcome = find_column(plan.compare, outcomes)
    if not is_outcome and find_column(plan.compare, column_names(data, plan, known)):
        return None
    try:
        return candidate_named(plan.compare, home)
    except NotFound as error:
        if is_outcome:
            raise BadInput(f"{is_outcome} is the outcome, so it cannot also predict it. {error}") from None
        from clinigate.training.rules import RULES, load_rule

        if (name := plan.compare.casefold()) in RULES:
            return Candidate(name, 0, "", load_rule(name), frozenset(), b"", False, 0)
        raise BadInput(
            f"Nothing to compare with: the file has no column {plan.compare!r}. {error} "
            f"Published rules: {', '.join(RULES)}."
        ) from None

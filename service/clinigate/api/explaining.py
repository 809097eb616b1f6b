"""Adding reasons to the answers of a request that asks for them."""

from typing import Any

from clinigate.api.deployments import Deployment
from clinigate.api.problems import Problem
from clinigate.api.scoring import Accepted, Scored
from clinigate.contracts.errors import log_without_values
from clinigate.inference.explanations import Explainer

MOST_EXPLAINED = 100
NO_EXPLANATION = (
    "No explanation: the model gives no result for some mixtures of this patient and a typical one"
)


def check_count(records: list[Any]) -> None:
    if len(records) > MOST_EXPLAINED:
        detail = f"with `explain`, send at most {MOST_EXPLAINED} at a time"
        raise Problem.of_field(413, "records", detail)


def add_explanations(
    deployment: Deployment, accepted: list[Accepted], scores: list[Scored | Problem]
) -> None:
    """A shadow's contributions would add up to its risk, so a silent run has none."""
    explainer = Explainer(deployment.primary.model) if deployment.live else None
    for item, scored in zip(accepted, scores, strict=True):
        if isinstance(scored, Problem):
            continue
        answer, found = scored.answer, None
        if explainer:
            try:
                found = explainer.explain(item.row, answer["value" if "value" in answer else "risk"])
            except Exception as error:  # noqa: BLE001  (a row that was made up must not cost a patient's risk)
                log_without_values(error)
            if found is None:
                answer["warnings"] = [*answer["warnings"], NO_EXPLANATION]
        answer["explanation"] = found and found._asdict()

"""The shapes of answers, for the OpenAPI document and for the routes that are not in a hurry."""

from datetime import datetime
from typing import Any, Literal, Self

from pydantic import BaseModel, Field

from clinigate.api.deployments import Deployment
from clinigate.contracts.inputs import Input
from clinigate.contracts.manifest import Outcome


class FieldError(BaseModel):
    field: str
    detail: str


class Problem(BaseModel):
    """An RFC 9457 problem document."""

    type: str
    title: str
    status: int
    detail: str
    errors: list[FieldError]


class Prediction(BaseModel):
    prediction_id: str
    model: str
    version: int
    risk: float | None = Field(ge=0, le=1, description="A probability. Null while the model runs silently.")
    flagged: bool | None = Field(
        description="Whether the risk reaches the validated threshold, if there is one."
    )
    warnings: list[str]


class RefusedRecord(BaseModel):
    error: Problem


class BatchResults(BaseModel):
    results: list[Prediction | RefusedRecord] = Field(description="One for each record, in order.")


class ShadowScore(BaseModel):
    version: int
    risk: float | None
    flagged: bool | None
    error: str | None


class LoggedPrediction(Prediction):
    at: datetime
    patient_id: str | None
    encounter_id: str | None
    as_of: datetime | None
    inputs: dict[str, Any]
    attributes: dict[str, Any] | None
    shadows: list[ShadowScore] | None = Field(description="Null for a key with the role predict.")


class ServedModel(BaseModel):
    name: str
    version: int
    stage: Literal["live", "shadow"]
    shadow_versions: list[int]
    threshold: float | None
    by_override: bool
    simulated: bool
    intended_use: str
    population: str
    moment: str
    outcome: Outcome
    inputs: list[Input]
    example: dict[str, Any] = Field(description="A body for /predict, with a made-up patient.")

    @classmethod
    def of(cls, deployment: Deployment) -> Self:
        decision, manifest = deployment.primary.promotion, deployment.primary.model.manifest
        decisions = [decision, *(shadow.promotion for shadow in deployment.shadows)]
        return cls(
            name=deployment.name,
            version=decision.version,
            stage=decision.stage,
            shadow_versions=[other.version for other in decisions if other.stage == "shadow"],
            threshold=decision.threshold,
            by_override=decision.override is not None,
            simulated=manifest.simulated,
            intended_use=manifest.intended_use,
            population=manifest.population,
            moment=manifest.moment,
            outcome=manifest.outcome,
            inputs=list(manifest.inputs),
            example={"model": deployment.name, "inputs": manifest.probes[0].inputs},
        )


class ServedModels(BaseModel):
    models: list[ServedModel]


class Health(BaseModel):
    status: Literal["ok"] = "ok"

"""The OpenAPI document, built for each request so that it shows the models in service now."""

from collections.abc import Iterable
from functools import cache
from http import HTTPStatus
from importlib.metadata import version
from typing import Any, NamedTuple

from pydantic.json_schema import models_json_schema

from clinigate.api import responses
from clinigate.api.bodies import MOST_RECORDS, Record
from clinigate.api.deployments import Deployment
from clinigate.api.predictor import LONGEST_IDEMPOTENCY_KEY
from clinigate.api.problems import MEDIA_TYPE
from clinigate.contracts.inputs import Input

Schema = dict[str, Any]


class Route(NamedTuple):
    method: str
    path: str
    operation: str
    summary: str
    roles: str
    answer: str | None
    failures: tuple[int, ...]


_SCORING = (400, 401, 403, 404, 413, 422, 503)
ROUTES = (
    Route("post", "/predict", "predict", "Score one patient.", "predict, admin", "Prediction", _SCORING),
    Route(
        "post",
        "/predict/batch",
        "predictBatch",
        f"Score up to {MOST_RECORDS:,} records; a bad one gets its own error.",
        "predict, admin",
        "BatchResults",
        _SCORING,
    ),
    Route(
        "get",
        "/predictions/{prediction_id}",
        "getPrediction",
        "Read a logged prediction. A predict key reads only its own.",
        "any",
        "LoggedPrediction",
        (401, 404, 503),
    ),
    Route(
        "get",
        "/models",
        "listModels",
        "The models in service and their inputs.",
        "any",
        "ServedModels",
        (401, 503),
    ),
    Route("get", "/metrics", "getMetrics", "Prometheus metrics.", "any", None, (401,)),
    Route("get", "/health/live", "live", "Whether the process is up.", "", "Health", ()),
    Route("get", "/health/ready", "ready", "Whether it can score and log.", "", "Health", (503,)),
)
_IDEMPOTENCY_KEY = {
    "name": "Idempotency-Key",
    "in": "header",
    "description": "A retry with the same key and body gets the first answer, and is not logged again.",
    "schema": {"type": "string", "minLength": 1, "maxLength": LONGEST_IDEMPOTENCY_KEY},
}
_PREDICTION_ID = {"name": "prediction_id", "in": "path", "required": True, "schema": {"type": "string"}}


def document(deployments: Iterable[Deployment]) -> Schema:
    schemas = dict(_fixed_schemas())
    examples: dict[str, Schema] = {"predict": {}, "predictBatch": {}}
    for deployment in deployments:
        name = deployment.name
        record = schemas["Record"]["properties"] | {"inputs": _ref(f"{name}.inputs")}
        model = {"model": {"type": "string", "const": name}}
        records = {"type": "array", "maxItems": MOST_RECORDS, "items": _object(record, ["inputs"])}
        schemas[f"{name}.inputs"] = _inputs(deployment)
        schemas[f"{name}.predict"] = _object(model | record, ["model", "inputs"])
        schemas[f"{name}.predictBatch"] = _object(model | {"records": records}, ["model", "records"])
        example = responses.ServedModel.of(deployment).example
        examples["predict"][name] = {"value": example}
        examples["predictBatch"][name] = {
            "value": {"model": name, "records": [{"inputs": example["inputs"]}]}
        }
    return {
        "openapi": "3.1.0",
        "info": {
            "title": "Clinigate",
            "version": version("clinigate"),
            "description": "Not a cleared medical device.",
        },
        "paths": {
            route.path: {route.method: _operation(route, examples.get(route.operation))} for route in ROUTES
        },
        "components": {"schemas": schemas, "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}}},
    }


def _operation(route: Route, examples: Schema | None) -> Schema:
    content = {"application/json": {"schema": _ref(route.answer)}} if route.answer else {"text/plain": {}}
    failures = {
        str(status): {
            "description": HTTPStatus(status).phrase,
            "content": {MEDIA_TYPE: {"schema": _ref("Problem")}},
        }
        for status in route.failures
    }
    operation: Schema = {
        "operationId": route.operation,
        "summary": route.summary,
        "security": [{"key": []}] if route.roles else [],
        "parameters": [_PREDICTION_ID] if "{" in route.path else [],
        "responses": {"200": {"description": "OK", "content": content}, **failures},
    }
    if examples is not None:
        choices = [_ref(f"{name}.{route.operation}") for name in examples]
        body = {"schema": {"oneOf": choices} if choices else {"type": "object"}, "examples": examples}
        operation["requestBody"] = {"required": True, "content": {"application/json": body}}
        operation["parameters"] = [_IDEMPOTENCY_KEY]
    return operation


def _inputs(deployment: Deployment) -> Schema:
    inputs = deployment.primary.model.manifest.inputs
    others = {
        name: {"description": "Taken by another version only."} for name in sorted(deployment.known_inputs)
    }
    own = {spec.name: _input(spec) for spec in inputs}
    return _object(
        own | {name: other for name, other in others.items() if name not in own},
        [spec.name for spec in inputs if spec.required],
    )


def _input(spec: Input) -> Schema:
    forms: list[Schema]
    if spec.range:
        forms = [{"type": spec.type, "minimum": spec.range[0], "maximum": spec.range[1]}]
    else:
        forms = [{"type": "string", "enum": list(spec.levels)} if spec.levels else {"type": "boolean"}]
    if spec.units:
        forms.append(
            _object({"value": {"type": "number"}, "unit": {"type": "string", "enum": spec.units}}, ["value"])
        )
    if not spec.required:
        forms.append({"type": "null"})
    description = f"{spec.description or spec.name}: {spec.expected}"
    return {"description": description} | (forms[0] if len(forms) == 1 else {"anyOf": forms})


@cache
def _fixed_schemas() -> Schema:
    shapes = [
        getattr(responses, name)
        for name in sorted({"Problem", *(route.answer for route in ROUTES if route.answer)})
    ]
    _, definitions = models_json_schema(
        [(shape, "validation") for shape in (Record, *shapes)], ref_template="#/components/schemas/{model}"
    )
    return dict(definitions["$defs"])


def _object(properties: Schema, required: list[str]) -> Schema:
    return {"type": "object", "properties": properties, "required": required, "additionalProperties": False}


def _ref(name: str) -> Schema:
    return {"$ref": f"#/components/schemas/{name}"}

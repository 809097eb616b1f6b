"""The page at /docs. Swagger and its kin load from a CDN, which a hospital's network may not reach."""

from collections.abc import Iterable, Sequence
from typing import Any

from jinja2 import Environment, PackageLoader

from clinigate.api.deployments import Deployment
from clinigate.api.reference.catalogue import ROUTES
from clinigate.api.reference.operations import Route
from clinigate.api.responses import ServedModel
from clinigate.contracts.examples import curl_line

_templates = Environment(loader=PackageLoader("clinigate.api.reference", "."), autoescape=True)


def render(deployments: Iterable[Deployment], address: str, more: Sequence[Route] = ()) -> str:
    models = [ServedModel.of(deployment) for deployment in deployments]
    examples = {model.name: curl_line(address, "$KEY", model.example, model.route) for model in models}
    batches = {
        model.name: curl_line(address, "$KEY", _by_column(model), "/predict/batch")
        for model in models
        if model.route == "/predict"
    }
    return _templates.get_template("page.html").render(
        routes=(*ROUTES, *more), models=models, examples=examples, batches=batches
    )


def _by_column(model: ServedModel) -> dict[str, Any]:
    inputs = {name: [value, value] for name, value in model.example["inputs"].items()}
    return {"model": model.name, "columns": {"inputs": inputs}}

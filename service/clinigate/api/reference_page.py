"""The page at /docs. Swagger and its kin load from a CDN, which a hospital's network may not reach."""

import json
import shlex
from collections.abc import Iterable
from typing import Any

from jinja2 import Environment, PackageLoader

from clinigate.api.deployments import Deployment
from clinigate.api.openapi import ROUTES
from clinigate.api.responses import ServedModel

_templates = Environment(loader=PackageLoader("clinigate.api"), autoescape=True)


def curl_line(address: str, key: str, body: dict[str, Any]) -> str:
    url, data = shlex.quote(f"{address.rstrip('/')}/predict"), shlex.quote(json.dumps(body))
    return f"""curl -s {url} -H "Authorization: Bearer {key}" -H 'Content-Type: application/json' -d {data}"""


def render(deployments: Iterable[Deployment], address: str) -> str:
    models = [ServedModel.of(deployment) for deployment in deployments]
    examples = {model.name: curl_line(address, "$KEY", model.example) for model in models}
    return _templates.get_template("reference.html").render(routes=ROUTES, models=models, examples=examples)

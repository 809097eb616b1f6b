"""The application factory."""

import gc

from litestar import Litestar, Response
from litestar.di import Provide
from pydantic_core import to_json

from clinigate.api.predict_routes import predict_routes
from clinigate.api.problems import MEDIA_TYPE, as_problem
from clinigate.api.routes import Open, WithKey
from clinigate.api.service import Service
from clinigate.contracts.settings import Settings
from clinigate.inference.runtime import Device


def create_app(settings: Settings, device: Device = "auto") -> Litestar:
    service = Service(settings, device)
    return Litestar(
        route_handlers=[*predict_routes(service), WithKey, Open],
        dependencies={"service": Provide(lambda: service, sync_to_thread=False)},
        exception_handlers={Exception: _problem_response},
        lifespan=[service.running],
        # Otherwise each full collection walks every imported module, and stalls all requests.
        on_startup=[lambda: gc.freeze()],
        openapi_config=None,
        logging_config=None,  # Litestar's own would log errors with their messages
        debug=False,
    )


def _problem_response(_: object, error: Exception) -> Response[bytes]:
    problem = as_problem(error)
    return Response(
        to_json(problem.document()),
        status_code=problem.status,
        media_type=MEDIA_TYPE,
        headers=problem.headers,
    )

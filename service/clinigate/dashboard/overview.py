"""All models at a glance."""

from litestar import get

from clinigate.dashboard.pages import Page
from clinigate.dashboard.visits import Visit


@get("/", sync_to_thread=True)
def overview(visit: Visit) -> Page:
    return visit.page("overview.html", versions=visit.registry.versions())


HANDLERS = [overview]

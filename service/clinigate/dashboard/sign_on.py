"""Logging in through the hospital's identity provider."""

import asyncio
from typing import TYPE_CHECKING
from urllib.parse import quote, unquote

from litestar import get

from clinigate.api.problems import Problem, logger
from clinigate.api.requests import AnyRequest
from clinigate.contracts.errors import Refused
from clinigate.dashboard import login
from clinigate.dashboard.pages import Page, redirect, url
from clinigate.dashboard.visits import PUBLIC
from clinigate.store import identities, sessions

if TYPE_CHECKING:
    from clinigate.api.sign_on.people import People

ATTEMPT = "clinigate_sign_on"
ATTEMPT_SECONDS = 600
LONGEST_WANTED = 1000


@get("/sign-on", opt=PUBLIC)
async def begin(request: AnyRequest) -> Page:
    people, secret = _people(request), sessions.new_secret()
    response = redirect(await people.begin(secret, _back(request), afresh=login.LEFT in request.cookies))
    wanted = quote(request.query_params.get("next", ""), safe="")
    response.set_cookie(
        ATTEMPT,
        f"{secret}.{wanted if len(wanted) <= LONGEST_WANTED else ''}",
        max_age=ATTEMPT_SECONDS,
        path=url("/sign-on"),
        httponly=True,
        samesite="lax",
        secure=login.origin(request).startswith("https"),
    )
    return response


@get("/sign-on/back", opt=PUBLIC)
async def finish(request: AnyRequest) -> Page:
    store, people = request.app.state.store, _people(request)
    secret, _, wanted = request.cookies.get(ATTEMPT, "").partition(".")
    try:
        person = await people.finish(secret, _back(request), dict(request.query_params.items()))
        holder = await asyncio.to_thread(identities.person, store, *person)
        if holder is None:
            logger.warning("A sign-on was refused: none of the person's groups is under [people.roles]")
            raise Refused("You are in no group that may use Clinigate. Ask whoever runs it.")
    except Refused as refusal:
        return login.form(request, unquote(wanted), str(refusal))
    session = await asyncio.to_thread(sessions.start, store, holder, "sign-on")
    response = await login.enter(request, session, unquote(wanted))
    response.delete_cookie(ATTEMPT, path=url("/sign-on"))
    response.delete_cookie(login.LEFT, path=url("/sign-on"))
    return response


def _back(request: AnyRequest) -> str:
    return login.origin(request) + url("/sign-on/back")


def _people(request: AnyRequest) -> "People":
    people: People | None = request.app.state.access.people
    if people is None:
        raise Problem(404, "Sign-on is not set up here. Log in with a key.")
    return people


HANDLERS = [begin, finish]

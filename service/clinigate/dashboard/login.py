"""Logging in, with a key or a link, and out."""

import asyncio
import re

from litestar import get, post

from clinigate.api.requests import AnyRequest
from clinigate.contracts.errors import Refused
from clinigate.dashboard.pages import ROOT, Page, redirect, render, url
from clinigate.dashboard.visits import COOKIE, PUBLIC, Visit, form_token, text_field
from clinigate.store import sessions

LEFT = "clinigate_left"
"""Set by logging out. The provider's own session would let the next person at that computer straight in."""


@get("/login", opt=PUBLIC)
async def login_form(request: AnyRequest) -> Page:
    return form(request, request.query_params.get("next", ""))


@post("/login", opt=PUBLIC)
async def log_in(request: AnyRequest) -> Page:
    sent = await request.form()
    try:
        session = await asyncio.to_thread(sessions.log_in, request.app.state.store, text_field(sent, "key"))
    except Refused as refusal:
        return form(request, text_field(sent, "next"), str(refusal))
    return await enter(request, session, text_field(sent, "next"))


@get("/link/{link:str}", opt=PUBLIC)
async def follow_link(request: AnyRequest, link: str) -> Page:
    try:
        session = await asyncio.to_thread(sessions.follow_link, request.app.state.store, link)
    except Refused as refusal:
        return form(request, "", str(refusal))
    return await enter(request, session, "")


@post("/logout", sync_to_thread=True)
def log_out(visit: Visit) -> Page:
    sessions.log_out(visit.registry.store, visit.request.cookies[COOKIE])
    response = redirect(url("/login"))
    response.delete_cookie(COOKIE, path=ROOT)
    if visit.request.app.state.access.people:
        secure = origin(visit.request).startswith("https")
        response.set_cookie(LEFT, "1", path=url("/sign-on"), httponly=True, samesite="lax", secure=secure)
    return response


def origin(request: AnyRequest) -> str:
    """This server as browsers reach it. A provider sends them back only to an address that it knows."""
    public: str | None = request.app.state.store.settings.public_url
    return public or f"{request.scope['scheme']}://{request.headers.get('host', '')}"


def form(request: AnyRequest, wanted: str, refusal: str = "") -> Page:
    # Before there is a session, a cookie that opens nothing ties the form to this browser.
    cookie = request.cookies.get(COOKIE) or sessions.new_secret()
    context = {"form_token": form_token(cookie), "wanted": _our_page(wanted), "refusal": refusal}
    if request.app.state.access.people:
        context["sign_on"] = origin(request) + url("/sign-on", next=context["wanted"])
    response = render("login.html", 403 if refusal else 200, **context)
    return response if request.cookies.get(COOKIE) else _with_cookie(response, request, cookie)


async def enter(request: AnyRequest, session: str, wanted: str) -> Page:
    if earlier := request.cookies.get(COOKIE):
        await asyncio.to_thread(sessions.log_out, request.app.state.store, earlier)
    return _with_cookie(redirect(_our_page(wanted)), request, session)


def _our_page(address: str) -> str:
    return address if re.fullmatch(rf"{ROOT}([/?][\w%/@?&=+.~:,-]*)?", address, re.ASCII) else ROOT


def _with_cookie(response: Page, request: AnyRequest, value: str) -> Page:
    # Anyone can send these headers, but all that they can do is make their own cookie stricter.
    claims = (request.headers.get(name, "") for name in ("x-forwarded-proto", "origin"))
    secure = any(claim.startswith("https") for claim in (request.scope["scheme"], *claims))
    # Lax rather than Strict, so that a link in an alert's message opens without a second login.
    response.set_cookie(COOKIE, value, path=ROOT, httponly=True, samesite="lax", secure=secure)
    return response


HANDLERS = [login_form, log_in, follow_link, log_out]

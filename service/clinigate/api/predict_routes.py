"""The routes that feed the log, as bare ASGI ahead of Litestar, whose routing would halve their rate."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, TypeVar

from litestar.types import ASGIApp, Receive, Scope, Send

from clinigate.api.access import MAY_PREDICT
from clinigate.api.batching import Result
from clinigate.api.callers import id_for
from clinigate.api.images.form import boundary_of, read_form
from clinigate.api.images.shapes import PATH as IMAGE_PATH
from clinigate.api.images.uploads import Uploads
from clinigate.api.limits import REQUEST
from clinigate.api.outcomes.desk import OutcomeDesk
from clinigate.api.predictor import Predictor
from clinigate.api.problems import Problem
from clinigate.api.replies import Replies
from clinigate.api.service import Service
from clinigate.api.transport import SMALL_BODY, Headers
from clinigate.contracts.imaging import LARGEST_FILE_MB
from clinigate.contracts.logs import REQUEST_ID
from clinigate.store.keys import Key
from clinigate.store.predictions import Answer

LARGEST_BODY_MB = {"/predict": 1, "/predict/batch": 16, "/scores": 1, "/scores/batch": 16, "/outcomes": 16}
LARGE_BODIES_AT_ONCE, MIDDLING_BODIES_AT_ONCE = 2, 6
MIDDLING_BODY = 1 << 20
SECONDS_TO_SEND = 25

Read = TypeVar("Read")
Respond = Callable[[bytes, Key, str | None], Awaitable[bytes | Answer]]
Answerer = Callable[[Headers, Receive, Key, str | None], Awaitable[bytes | Answer]]


def predict_routes(service: Service) -> dict[str, ASGIApp]:
    predictor, vendors = Predictor(service), Predictor(service, vendors=True)
    responders = {
        "/predict": predictor.one,
        "/predict/batch": predictor.many,
        "/scores": vendors.one,
        "/scores/batch": vendors.many,
        "/outcomes": OutcomeDesk(service.store).respond,
    }
    middling, large = asyncio.Semaphore(MIDDLING_BODIES_AT_ONCE), asyncio.Semaphore(LARGE_BODIES_AT_ONCE)
    answerers = {
        path: _of_json(respond, LARGEST_BODY_MB[path], middling, large)
        for path, respond in responders.items()
    }
    answerers[IMAGE_PATH] = _of_film(Uploads(service, predictor))
    return {path: _route(path, answer, service) for path, answer in answerers.items()}


def _of_json(
    respond: Respond, megabytes: int, middling: asyncio.Semaphore, large: asyncio.Semaphore
) -> Answerer:
    async def answer(headers: Headers, receive: Receive, caller: Key, key: str | None) -> bytes | Answer:
        declared = int(headers.get(b"content-length", 0))
        if megabytes == 1 or 0 < declared <= SMALL_BODY or declared > megabytes << 20:
            return await respond(await _body(receive, declared, megabytes), caller, key)
        # The others wait unread, so memory does not grow with their number.
        async with middling if 0 < declared <= MIDDLING_BODY else large:
            return await respond(await body_in_time(receive, declared, megabytes), caller, key)

    return answer


def _of_film(uploads: Uploads) -> Answerer:
    async def answer(headers: Headers, receive: Receive, caller: Key, key: str | None) -> bytes | Answer:
        declared, kind = int(headers.get(b"content-length", 0)), headers.get(b"content-type", b"")
        boundary, body = boundary_of(kind.decode("latin-1")), _pieces(receive, declared, LARGEST_FILE_MB)
        return await uploads.respond(
            declared, lambda: _in_time(read_form(body, boundary, declared)), caller, key
        )

    return answer


def _route(path: str, answer: Answerer, service: Service) -> ASGIApp:
    limits, replies = service.limits, Replies(path, service)

    async def handle(scope: Scope, receive: Receive, send: Send) -> None:
        started = time.perf_counter()
        headers = dict(scope["headers"])
        request_id = id_for(headers.get(b"x-request-id"))
        REQUEST_ID.set(request_id)
        REQUEST.set(scope)
        result: Result
        try:
            if scope.get("method") != "POST":
                raise Problem(
                    405, f"{path} takes POST. There is an example at /docs.", headers={"allow": "POST"}
                )
            caller = await service.access.caller(headers.get(b"authorization", b""), MAY_PREDICT)
            sent = headers.get(b"idempotency-key")
            key = None if sent is None else sent.decode("latin-1")
            limits.join_queue()
            try:
                result = await answer(headers, receive, caller, key)
            finally:
                limits.places += 1
        except Exception as error:  # noqa: BLE001  (every failure is answered as a problem document)
            result = limits.problem(error)
        status, reply, body = replies.to(result, started)
        await send(
            {
                "type": "http.response.start",
                "status": status,
                "headers": (*reply, (b"content-length", b"%d" % len(body)), (b"x-request-id", request_id)),
            }
        )
        await send({"type": "http.response.body", "body": body, "more_body": False})

    return handle


async def body_in_time(receive: Receive, declared: int, megabytes: int) -> bytes:
    return await _in_time(_body(receive, declared, megabytes))


async def _in_time(reading: Awaitable[Read]) -> Read:
    try:
        return await asyncio.wait_for(reading, SECONDS_TO_SEND)
    except TimeoutError:
        raise Problem(408, f"The body took over {SECONDS_TO_SEND} seconds. Send less at a time.") from None


async def _body(receive: Receive, declared: int, megabytes: int) -> bytes:
    return b"".join([piece async for piece in _pieces(receive, declared, megabytes)])


async def _pieces(receive: Receive, declared: int, megabytes: int) -> AsyncIterator[bytes]:
    size, more = 0, True
    while more and max(declared, size) <= megabytes << 20:
        message: Any = await receive()
        if message["type"] != "http.request":
            raise Problem(400, "The connection closed before the body ended.")
        size, more = size + len(message.get("body", b"")), message.get("more_body")
        if message.get("body"):
            yield message["body"]
    if max(declared, size) > megabytes << 20:
        raise Problem(413, f"The body is over this route's limit of {megabytes} MB. Send less at a time.")

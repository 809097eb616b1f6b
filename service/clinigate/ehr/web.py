"""What every protocol's routes do alike: read a bounded body, fail in the protocol's own words, be timed."""

import asyncio
import time
import zlib
from collections.abc import Callable, Coroutine, Mapping
from typing import Any

from litestar import Response
from pydantic_core import to_json

from clinigate.api.limits import Limits
from clinigate.api.predict_routes import body_in_time
from clinigate.api.problems import Problem
from clinigate.api.requests import AnyRequest
from clinigate.api.service import Service

Reply = Response[bytes]
_WINDOW_BITS = {"gzip": 16 + zlib.MAX_WBITS, "deflate": zlib.MAX_WBITS}


def reply(
    content: Any, media: str = "application/json", status: int = 200, headers: Mapping[str, str] | None = None
) -> Reply:
    """Bytes are sent as they are, and anything else as JSON."""
    body = content if isinstance(content, bytes) else to_json(content)
    return Response(body, status_code=status, media_type=media, headers=headers)


async def respond(
    service: Service, route: str, work: Coroutine[Any, Any, Reply], refuse: Callable[[Problem], Reply]
) -> Reply:
    """`route` labels the metric, so it is a path's pattern and never the path that was sent."""
    started = time.perf_counter()
    try:
        service.limits.join_queue()
        try:
            response = await work
        finally:
            service.limits.places += 1
    except Exception as error:  # noqa: BLE001  (every failure is answered in the protocol's own form)
        work.close()  # if it was shed, it never began
        response = refuse(service.limits.problem(error))
    service.metrics.request_seconds(route, response.status_code).observe(time.perf_counter() - started)
    return response


async def read_body(request: AnyRequest, megabytes: int) -> bytes:
    """The limit holds as it is sent, and again once it is decompressed."""
    encoding = request.headers.get("content-encoding", "identity").strip().lower()
    if encoding != "identity" and encoding not in _WINDOW_BITS:
        raise Problem(415, "Content-Encoding must be gzip or deflate, or be left out.")
    declared = int(request.headers.get("content-length", 0))
    limits: Limits = request.state.limits
    task = asyncio.current_task()  # the body may be received in another, which ends sooner
    assert task

    async def receive() -> Any:
        message: Any = await request.receive()
        limits.hold(len(message.get("body", b"")), task)
        return message

    body = await body_in_time(receive, declared, megabytes)
    if encoding == "identity":
        return body
    stream = zlib.decompressobj(_WINDOW_BITS[encoding])
    try:
        body = await asyncio.to_thread(stream.decompress, body, (megabytes << 20) + 1)
    except zlib.error:
        raise Problem(400, f"The body is not {encoding}, as its Content-Encoding says.") from None
    if len(body) > megabytes << 20:
        raise Problem(413, f"Decompressed, the body is over this route's limit of {megabytes} MB.")
    limits.hold(len(body), task)
    if not stream.eof or stream.unused_data:
        raise Problem(400, f"The body must be one whole {encoding} stream.")
    return body

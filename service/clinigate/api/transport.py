"""Two changes to how uvicorn speaks HTTP: one for speed, and one for Java's client."""

import asyncio
import re
from typing import Any, cast

from uvicorn.protocols.http.h11_impl import H11Protocol
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

_OFFERS_UPGRADE = re.compile(rb"[A-Z]+ /[^\r]*\r\n(?:[^\r]+\r\n)*?[Uu]pgrade: *h2c")


class OneWriteProtocol(HttpToolsProtocol):
    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(cast(asyncio.Transport, _Joined(transport, self.loop)))

    def data_received(self, data: bytes) -> None:
        if b"h2c" in data and self._between_requests() and _OFFERS_UPGRADE.match(data):
            self._hand_over().data_received(data)
        else:
            super().data_received(data)

    def _between_requests(self) -> bool:
        return self.cycle is None or (self.cycle.response_complete and not self.cycle.more_body)

    def _hand_over(self) -> asyncio.Protocol:
        """Java offers HTTP/2 with each request, and httptools then drops the body. h11 does not."""
        self._unset_keepalive_if_required()
        self.connections.discard(self)
        successor = H11Protocol(self.config, self.server_state, self.app_state, self.loop)
        self.transport.set_protocol(successor)
        successor.connection_made(self.transport)
        return successor


class _Joined:
    """Sends together all that was written in one turn of the loop: a response's head and its body."""

    def __init__(self, transport: asyncio.Transport, loop: asyncio.AbstractEventLoop) -> None:
        self._transport = transport
        self._loop = loop
        self._parts: list[bytes] = []
        self.is_closing = transport.is_closing

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def write(self, part: bytes) -> None:
        if not self._parts:
            self._loop.call_soon(self._flush)
        self._parts.append(part)

    def close(self) -> None:
        self._flush()
        self._transport.close()

    def _flush(self) -> None:
        parts, self._parts = self._parts, []
        if parts and not self.is_closing():
            self._transport.write(b"".join(parts))

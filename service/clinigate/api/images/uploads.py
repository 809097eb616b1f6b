"""How many films may be in memory at once. Importing this loads no image library."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import cached_property
from typing import TYPE_CHECKING

from clinigate.api.images.form import Form
from clinigate.api.predictor import Predictor
from clinigate.api.problems import Problem
from clinigate.api.service import Service
from clinigate.contracts.imaging import LARGEST_FILE_MB
from clinigate.store.keys import Key
from clinigate.store.predictions import Answer

if TYPE_CHECKING:
    from clinigate.api.images.desk import ImageDesk

MB_AT_ONCE = 200


class Uploads:
    def __init__(self, service: Service, predictor: Predictor) -> None:
        self._service, self._predictor = service, predictor
        self._free = asyncio.Semaphore(MB_AT_ONCE)
        self._turn = asyncio.Lock()

    @cached_property
    def _desk(self) -> "ImageDesk":
        from clinigate.api.images.desk import ImageDesk

        return ImageDesk(self._service, self._predictor)

    async def respond(
        self,
        declared: int,
        read: Callable[[], Awaitable[Form]],
        caller: Key,
        key: str | None,
    ) -> bytes | Answer:
        if declared > LARGEST_FILE_MB << 20:
            raise Problem(
                413, f"The body is over this route's limit of {LARGEST_FILE_MB} MB. Compress the film."
            )
        held = 0
        try:
            async with self._turn:  # those that do not fit wait unread, in the order that they came
                while held << 20 < (declared or LARGEST_FILE_MB << 20):
                    await self._free.acquire()
                    held += 1
            form = await read()
            held = self._keep((len(form.film) >> 20) + 1, held)
            return await self._desk.respond(form, caller, key)
        finally:
            self._keep(0, held)

    def _keep(self, megabytes: int, held: int) -> int:
        for _ in range(held - megabytes):
            self._free.release()
        return min(megabytes, held)

"""Writing to the log: on the event loop while that is quicker than waking a thread, and else on a thread."""

import asyncio
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from queue import SimpleQueue

from clinigate.store import predictions
from clinigate.store.database import Store
from clinigate.store.predictions import Answer, Entry

Written = asyncio.Future[list[Answer | None]]
SLOW_SECONDS = 0.002
RESTS_AFTER_SLOW = 20
"""After a slow write the thread takes over for this many times as long, so that the loop seldom waits."""
MOST_IN_A_ROW = 200
"""Only the thread's writes tidy up after earlier ones, which can take long."""


class LogWriter:
    """An executor would do, but its locks and chained futures cost as much as the write."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._queue: SimpleQueue[tuple[Sequence[Entry], Written] | None] = SimpleQueue()
        self._resting_until = 0.0
        self._in_a_row = 0

    @contextmanager
    def running(self) -> Iterator[None]:
        thread = threading.Thread(target=self._work, name="log-writer")
        thread.start()
        try:
            yield
        finally:
            self._queue.put(None)
            thread.join()

    async def append(self, entries: Sequence[Entry]) -> list[Answer | None]:
        """As `predictions.append`. Call it for one batch at a time."""
        started = time.monotonic()
        if started >= self._resting_until and self._in_a_row < MOST_IN_A_ROW:
            logged = predictions.append_at_once(self._store, entries)
            if (took := time.monotonic() - started) > SLOW_SECONDS:
                self._resting_until = started + RESTS_AFTER_SLOW * took
            if logged:
                self._in_a_row += 1
                return [None] * len(entries)
        self._in_a_row = 0
        written: Written = asyncio.get_running_loop().create_future()
        self._queue.put((entries, written))
        return await written

    def _work(self) -> None:
        while job := self._queue.get():
            entries, written = job
            outcome: list[Answer | None] | Exception
            try:
                outcome = predictions.append(self._store, entries)
            except Exception as error:  # noqa: BLE001  (it is raised again in the caller)
                outcome = error
            written.get_loop().call_soon_threadsafe(_settle, written, outcome)


def _settle(written: Written, outcome: list[Answer | None] | Exception) -> None:
    if written.cancelled():
        return
    if isinstance(outcome, Exception):
        written.set_exception(outcome)
    else:
        written.set_result(outcome)

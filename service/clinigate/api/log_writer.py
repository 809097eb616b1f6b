"""The thread that waits for the disk, so that the event loop never does."""

import asyncio
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from queue import SimpleQueue

from clinigate.store import predictions
from clinigate.store.database import Store
from clinigate.store.predictions import Answer, Entry

Written = asyncio.Future[list[Answer | None]]


class LogWriter:
    """An executor would do, but its locks and chained futures cost as much as the write."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._queue: SimpleQueue[tuple[Sequence[Entry], Written] | None] = SimpleQueue()

    @contextmanager
    def running(self) -> Iterator[None]:
        thread = threading.Thread(target=self._work, name="log-writer")
        thread.start()
        try:
            yield
        finally:
            self._queue.put(None)
            thread.join()

    def append(self, entries: Sequence[Entry]) -> Written:
        written: Written = asyncio.get_running_loop().create_future()
        self._queue.put((entries, written))
        return written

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

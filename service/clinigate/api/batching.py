"""Scores and logs, together, whatever arrived while the last batch ran. No request waits on a timer."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from msgspec import Struct, json

from clinigate.api.deployments import Deployment
from clinigate.api.log_writer import LogWriter
from clinigate.api.metrics import Metrics
from clinigate.api.problems import Problem, as_problem, logger
from clinigate.api.scoring import Accepted, score
from clinigate.contracts.errors import StoreUnavailable, log_without_values
from clinigate.contracts.logs import REQUEST_ID
from clinigate.store.database import Store
from clinigate.store.predictions import Answer, Entry, Retry, tally

LARGEST_BATCH = 256
UNREADY_SECONDS = 5


class Unscored(Struct):
    deployment: Deployment
    accepted: Accepted
    retry: Retry | None


Job = Unscored | Entry
Result = bytes | Answer | Problem
"""The body to send, or what was answered before under the same idempotency key, or why there is neither."""


class Batcher:
    def __init__(self, store: Store, metrics: Metrics) -> None:
        self._writer = LogWriter(store)
        self._metrics = metrics
        self._waiting: list[tuple[Job, Callable[[Result], None], Any]] = []
        self._arrived = asyncio.Event()
        self._failed_at = -float("inf")

    @property
    def failing(self) -> bool:
        # This expires, since a server that is sent no requests could never show that it had recovered.
        return time.monotonic() - self._failed_at < UNREADY_SECONDS

    def submit(self, job: Job) -> asyncio.Future[Result]:
        """Resolves once the prediction is on disk."""
        future: asyncio.Future[Result] = asyncio.get_running_loop().create_future()
        self.join(
            job, lambda result: None if future.cancelled() else future.set_result(result), REQUEST_ID.get()
        )
        return future

    def join(self, job: Job, finish: Callable[[Result], None], request_id: Any) -> None:
        """`finish` is called once the prediction is on disk."""
        if not self._waiting:
            self._arrived.set()
        self._waiting.append((job, finish, request_id))

    async def run(self) -> None:
        with self._writer.running():
            while True:
                await self._arrived.wait()
                await self._gather()
                batch, self._waiting = self._waiting[:LARGEST_BATCH], self._waiting[LARGEST_BATCH:]
                if not self._waiting:
                    self._arrived.clear()
                jobs, finishes, request_ids = zip(*batch, strict=True)
                REQUEST_ID.set(list(request_ids))
                results: Sequence[Result]
                try:
                    results = await self._process(jobs)
                except Exception as error:  # noqa: BLE001  (every caller must get an answer)
                    results = [as_problem(error)] * len(batch)
                for finish, result in zip(finishes, results, strict=True):
                    try:
                        finish(result)
                    except Exception as error:  # noqa: BLE001  (if this loop ended, nobody would be answered)
                        log_without_values(error)

    async def _gather(self) -> None:
        """Let requests that are already at the door join, for as long as each look finds more."""
        seen = 0
        while seen < len(self._waiting) < LARGEST_BATCH:
            seen = len(self._waiting)
            await asyncio.sleep(0)

    async def _process(self, jobs: Sequence[Job]) -> list[Result]:
        ready: list[Any] = list(jobs)
        unscored: dict[Deployment, list[int]] = defaultdict(list)
        for place, job in enumerate(jobs):
            if type(job) is Unscored:
                unscored[job.deployment].append(place)
        for deployment, places in unscored.items():
            scores = score(deployment, [ready[place].accepted for place in places])
            for place, one in zip(places, scores, strict=True):
                ready[place] = (
                    one
                    if isinstance(one, Problem)
                    else Entry(one.rows, json.encode(one.answer), ready[place].retry)
                )
        earlier = iter(await self._log([one for one in ready if type(one) is Entry]))
        return [next(earlier) or one.body if type(one) is Entry else one for one in ready]

    async def _log(self, entries: list[Entry]) -> list[Answer | None]:
        try:
            earlier = await self._writer.append(entries)
        except StoreUnavailable as error:
            if not self.failing:
                logger.error("Answering 503: %s", error)
            self._failed_at = time.monotonic()
            self._metrics.log_failures.inc()
            raise
        self._failed_at = -float("inf")
        self._metrics.count_logged(
            tally([entry for entry, seen in zip(entries, earlier, strict=True) if not seen])
        )
        return earlier

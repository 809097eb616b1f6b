"""What /predict and /predict/batch do with a body."""

import asyncio
import hashlib
import json
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from pydantic_core import to_json

from clinigate.api import bodies
from clinigate.api.batching import Job, Unscored
from clinigate.api.bodies import MOST_RECORDS, Batch, Record, Single
from clinigate.api.deployments import Deployment
from clinigate.api.problems import Problem, as_problem
from clinigate.api.scoring import Accepted, Scored, accept, score
from clinigate.api.service import Service
from clinigate.inference.records import BadRecord, Fault
from clinigate.store import predictions
from clinigate.store.keys import Key
from clinigate.store.predictions import Answer, Entry, Retry

LONGEST_IDEMPOTENCY_KEY = 255


class Predictor:
    """Each method gives the body to send or, for a retry, the earlier `Answer`."""

    def __init__(self, service: Service) -> None:
        self._service = service
        # Off the event loop, and one at a time, so that single requests keep moving and memory stays level.
        self._batches = ThreadPoolExecutor(1, "batches")

    async def one(self, body: bytes, caller: Key, idempotency_key: str | None) -> bytes | Answer:
        fields, retry = _read(body, caller, idempotency_key)

        async def prepare() -> Job:
            request = bodies.check(Single, fields)
            deployment = await self._service.deployment(request.model)
            return Unscored(deployment, self._accept(deployment, request, caller), retry)

        return await self._answer(prepare, retry)

    async def many(self, body: bytes, caller: Key, idempotency_key: str | None) -> bytes | Answer:
        loop = asyncio.get_running_loop()
        fields, retry = await loop.run_in_executor(self._batches, _read, body, caller, idempotency_key)

        async def prepare() -> Job:
            request = bodies.check(Batch, fields)
            if len(request.records) > MOST_RECORDS:
                detail = f"send at most {MOST_RECORDS:,} at a time, or use `clinigate score` on a file"
                raise Problem(413, f"records: {detail}", [Fault("records", detail)])
            deployment = await self._service.deployment(request.model)
            return await loop.run_in_executor(
                self._batches, self._score_all, deployment, request.records, caller, retry
            )

        return await self._answer(prepare, retry)

    async def _answer(self, prepare: Callable[[], Awaitable[Job]], retry: Retry | None) -> bytes | Answer:
        try:
            result = await self._service.batcher.submit(await prepare())
        except (Problem, BadRecord):
            # What was answered once is answered again, even if the model has changed since.
            if retry is None:
                raise
            earlier = await asyncio.to_thread(predictions.earlier_answer, self._service.store, retry)
            if earlier is None:
                raise
            result = earlier
        if isinstance(result, Problem):
            raise result
        if retry and isinstance(result, Answer) and result.request_sha256 != retry.request_sha256:
            raise BadRecord(
                [Fault("Idempotency-Key", "already used with another body; use a new key for each request")]
            )
        return result

    def _accept(self, deployment: Deployment, record: Record, caller: Key) -> Accepted:
        try:
            return accept(deployment, record, caller.id)
        except BadRecord:
            self._service.metrics.refused(deployment.name).inc()
            raise

    def _score_all(
        self, deployment: Deployment, records: list[Any], caller: Key, retry: Retry | None
    ) -> Entry:
        checked: list[Accepted | Problem] = []
        for fields in records:
            try:
                checked.append(self._accept(deployment, bodies.check(Record, fields), caller))
            except BadRecord as error:
                checked.append(as_problem(error))
        scores = iter(score(deployment, [item for item in checked if isinstance(item, Accepted)]))
        results = [next(scores) if isinstance(item, Accepted) else item for item in checked]
        answers = [
            result.answer if isinstance(result, Scored) else {"error": result.document()}
            for result in results
        ]
        rows = [row for result in results if isinstance(result, Scored) for row in result.rows]
        return Entry(rows, to_json({"results": answers}), retry)


def _read(body: bytes, caller: Key, idempotency_key: str | None) -> tuple[Any, Retry | None]:
    fields = bodies.decode(body)
    if idempotency_key is None:
        return fields, None
    if not 0 < len(idempotency_key) <= LONGEST_IDEMPOTENCY_KEY:
        raise BadRecord([Fault("Idempotency-Key", f"must be 1 to {LONGEST_IDEMPOTENCY_KEY} characters")])
    # A client that rebuilds its JSON for the retry may order or space it differently.
    canonical = json.dumps(fields, sort_keys=True).encode()
    return fields, Retry(caller.id, idempotency_key, hashlib.sha256(canonical).hexdigest())

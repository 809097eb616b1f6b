"""Counts refused records in memory, so that a flood of bad requests costs no writes of its own."""

import threading
import time
from collections import Counter
from collections.abc import Sequence

from clinigate.api.deployments import Deployment
from clinigate.contracts.errors import StoreUnavailable
from clinigate.inference.records import Fault
from clinigate.store.database import Store
from clinigate.store.refusals import ALL, HOUR, add_refusals


class RefusalCounter:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._lock = threading.Lock()
        self.unsaved: Counter[tuple[str, int, str]] = Counter()

    def count(self, deployment: Deployment, faults: Sequence[Fault]) -> None:
        named = {fault.field.removeprefix("inputs.") for fault in faults if fault.field.startswith("inputs.")}
        hour = int(time.time() // HOUR)
        with self._lock:
            self.unsaved.update(
                (deployment.name, hour, name) for name in (ALL, *named & deployment.known_inputs)
            )

    def save(self) -> None:
        with self._lock:
            counts, self.unsaved = self.unsaved, Counter()
        try:
            if counts:
                add_refusals(self._store, counts)
        except StoreUnavailable:
            with self._lock:
                self.unsaved += counts
            raise

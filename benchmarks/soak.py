"""Whether the server's memory stays flat at full load. Needs wrk, and disk for the log.

BENCH_SOAK_SECONDS is its length, by default ten minutes.
"""

import os
import statistics
import sys

from benchmarks.predict import prepare
from benchmarks.servers import load, ours, serving

SECONDS = int(os.environ.get("BENCH_SOAK_SECONDS", "600"))
SLICES, CONNECTIONS = 10, 64
FLAT_MB = 5


def run(folder, rounds):
    home, _, key, bodies = prepare(folder)
    print(f"\n/predict, {CONNECTIONS} at a time for {SECONDS} seconds")
    resident = []
    with serving(ours, home, key, bodies[0]) as server:
        for _ in range(SLICES):
            rate = load(server, folder, key, CONNECTIONS, max(SECONDS // SLICES, 1))["requests/s"]
            resident.append(server["process"].memory_info().rss / 2**20)
            print(
                f"  {server['answered']:12,.0f} answered  {rate:8,.0f} a second  {resident[-1]:6.1f} MB",
                flush=True,
            )
    # The first slice is left out, since caches fill in it.
    growth = statistics.median(resident[-3:]) - statistics.median(resident[1:4])
    print(f"  growth {growth:+.1f} MB, from the median of slices 2 to 4 to that of the last three")
    if growth > FLAT_MB:
        sys.exit(f"Memory grew by over {FLAT_MB} MB.")

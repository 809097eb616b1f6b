from functools import cache

import pytest

from benchmarks import alerts_hospital as hospital
from clinigate import sdk


@pytest.fixture(scope="session")
def tables():
    """A reference, and 16 weeks at about 1,000 a week with no fault. Each call gives new copies."""
    made = cache(
        lambda: (
            hospital.table(hospital.reference_rows(1, 1000)),
            hospital.table(hospital.stream(1, 1000, 16)),
        )
    )
    return lambda: [table.copy() for table in made()]


@pytest.fixture(scope="session")
def monitor():
    def run(table, reference, **options):
        usual = {"score": "risk", "time": "time", "patient": "patient"}
        return sdk.monitor_file(table, reference=reference, **usual | options)

    return run


@pytest.fixture(scope="session")
def raised():
    return lambda result: sorted((alert.kind, alert.subject) for alert in result.alerts)

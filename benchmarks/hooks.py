"""A CDS Hooks call with a 1 MB prefetch, to its card, and `$predict` on Bundles of 1 and 10 MB."""

import json
import statistics
import time
from functools import partial

from benchmarks.harness import alternate, report
from tests.protocols import ehr, models
from tests.servers import serving

CALLS = 100
PATH, PUBLIC_URL = "/cds-services/readmission", "https://clinigate.example.org"


def run(folder, rounds):
    home = folder / "home"
    models.go_live(home)
    (home / "keys.json").write_text(json.dumps(ehr.key_set(first=ehr.KEY)))
    (home / "cds-hooks.toml").write_text(
        f'public_url = "{PUBLIC_URL}"\n[[clients]]\nissuer = "{ehr.ISSUER}"\nkey_sets = ["keys.json"]'
    )
    with serving(home) as server:
        report("A hook call with a 1 MB prefetch", alternate({"clinigate": partial(calls, server)}, rounds))
        for megabytes in (1, 10):
            timings = alternate({"clinigate": partial(operations, server, megabytes)}, rounds)
            report(f"$predict on a Bundle of {megabytes} MB, with an Idempotency-Key", timings)


def long_chart(megabytes=1):
    """Its resources are bare and every one must be read, so a real megabyte is less work."""
    patient = ehr.Patient()
    for day in range(10, 1240 * megabytes):
        patient.observations += [
            patient.result("718-7", 12, "g/dL", day),
            patient.result("2160-0", 1, "mg/dL", day),
        ]
        if day % 2:
            patient.encounters.append(patient.encounter(f"visit-{day}", day + 0.1, day, "AMB"))
        if day % 5 == 0:
            patient.conditions.append(patient.condition("38341003") | {"id": f"condition-{day}"})
    return patient


def encoded(body):
    return json.dumps(body, separators=(",", ":")).encode()


def calls(server):
    times = []
    for _ in range(CALLS):
        body = encoded(long_chart().call("encounter-discharge", "stay"))
        headers = {"Authorization": f"Bearer {ehr.token(PUBLIC_URL + PATH)}"}
        assert len(body) >= 1 << 20
        started = time.perf_counter()
        answer = server.http.post(PATH, content=body, headers=headers)
        times.append(1000 * (time.perf_counter() - started))
        assert answer.json()["cards"][0]["indicator"] == "warning", answer.text
    return {"median ms": statistics.median(times), "p95 ms": statistics.quantiles(times, n=20)[-1]}


def operations(server, megabytes):
    chart, times = long_chart(megabytes), []
    body = encoded(ehr.bundle(chart.patient, *chart.encounters, *chart.conditions, *chart.observations))
    for call in range(max(1, CALLS // 5 // megabytes)):
        headers = {"Idempotency-Key": f"{chart.id}-{call}"}
        started = time.perf_counter()
        server.http.post("/fhir/$predict?model=readmission", content=body, headers=headers).raise_for_status()
        times.append(1000 * (time.perf_counter() - started))
    return {"median ms": statistics.median(times)}

"""Monitoring a year of a million scores by week, beside NannyML and Evidently. The reference has 100,000.

Each gives drift and missingness in 15 inputs and the score, and the AUC. NannyML adds its label-free
estimate; Clinigate adds its own, calibration, volume and 11 subgroups. BENCH_ROWS=50000 gives a quick trial.
"""

import json
import os
import subprocess

from benchmarks import workload
from benchmarks.harness import (
    CLINIGATE,
    HERE,
    MONITORS,
    environment,
    peer_python,
    race,
)

ROWS = int(os.environ.get("BENCH_ROWS", 1_000_000))
OPTIONS = (
    "--score vendor_risk --time discharged --outcome readmitted --patient patient_id --threshold 0.15 "
    "--horizon 30 --as-of 2026-03-01 --json"
)


def run(folder, rounds):
    year, reference = folder / "year.parquet", folder / "reference.parquet"
    workload.cohort(ROWS, seed=2).to_parquet(year)
    workload.cohort(ROWS // 10, seed=3).to_parquet(reference)
    ours = [CLINIGATE, "monitor", year, "--reference", reference, *OPTIONS.split()]
    commands = {"clinigate": ours + [f"--subgroup={column}" for column in workload.SUBGROUPS]}
    for peer, requirements in MONITORS.items():
        files = [HERE / "peers" / f"{peer}_year.py", year, reference, folder / f"{peer}.json"]
        commands[peer] = [peer_python(peer, *requirements), *files, *workload.INPUTS, *workload.SUBGROUPS]
    race(f"Monitoring a year of {ROWS:,} scores by week", commands, folder, rounds)

    result = json.loads(subprocess.check_output(commands["clinigate"], env=environment(folder)))
    judged = [window["performance"] for window in result["windows"] if window["performance"]]
    aucs = {week["start"]: week["auc"]["estimate"] for week in judged if week["pooled"] == 1}
    assert aucs, "no week has enough events to be judged alone"
    for peer in MONITORS:
        theirs = json.loads((folder / f"{peer}.json").read_text())
        # Ours are rounded to three places, so as not to give counts away.
        assert all(abs(auc - theirs[week]) < 0.000501 for week, auc in aucs.items()), f"{peer} disagrees"
    print(f"  The AUCs of {len(aucs)} weeks agree.")

"""A year that nobody has looked at yet: each command that reads or writes the whole log, as a process.

The vendor's model has 12 inputs, and scores each stay four times. BENCH_ROWS=2000 gives a quick trial.
"""

import os

import numpy as np
import pandas as pd

from benchmarks import workload
from benchmarks.harness import CLINIGATE, race
from clinigate import sdk

ROWS = int(os.environ.get("BENCH_ROWS", 200_000))
VENDOR = {
    "name": "vendor",
    "vendor": {"scale": "probability"},
    "outcome": {"column": "readmitted", "horizon_days": 30},
    "inputs": [{"name": name, "type": "number", "range": [-10, 10]} for name in workload.INPUTS],
    "subgroups": workload.SUBGROUPS,
    "threshold": 0.15,
}


def stays(count, seed):
    """They end two days ago."""
    cohort = workload.cohort(count, seed).rename(columns={"vendor_risk": "score", "discharged": "as_of"})
    cohort["as_of"] += pd.Timestamp.now() - pd.Timedelta(days=2) - cohort["as_of"].max()
    cohort["encounter_id"] = f"E{seed}-" + cohort.index.astype(str)
    return cohort


def run(folder, rounds):
    """Once, since most of these change the site."""
    home, scores, outcomes = folder / "home", folder / "scores.parquet", folder / "outcomes.parquet"
    sdk.register_vendor(VENDOR, home=home)
    sdk.validate(stays(10_000, 1), model="vendor", home=home)
    workload.put_live("vendor@1", home)
    year = stays(ROWS // 4, 2)
    repeats = (year.assign(as_of=year["as_of"] - np.timedelta64(hours, "h")) for hours in range(4))
    pd.concat(repeats).sort_values("as_of").drop(columns="readmitted").to_parquet(scores)
    year[["encounter_id", "readmitted"]].to_parquet(outcomes)

    patient, model = year["patient_id"].iloc[0], ["--model", "vendor"]
    commands = {
        "scores import": [scores, *model],
        "outcomes import": [outcomes, *model],
        "monitor": model,
        "outcomes status": model,
        "outcomes due": model,
        "validate": ["--from-log", "--model", "vendor@1"],
        "patients show": [patient],
        "patients erase": [patient, "--yes"],
        "patients recall": ["vendor@1", "--out", folder / "recall.csv"],
        "store retention": [180, "--yes"],
    }
    for name, options in commands.items():
        title = f"{name}, with {ROWS:,} scores of {len(year):,} stays"
        race(title, {"clinigate": [CLINIGATE, *name.split(), *options]}, home)

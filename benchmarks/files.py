"""Reading a cohort from each kind of file, beside pandas reading the same columns and checking nothing."""

import gzip
import sys

import numpy as np
import pandas as pd

from benchmarks import workload
from benchmarks.harness import HERE, peer_python, race

OURS = """
import sys
from pathlib import Path
from clinigate.cohorts import read_cohort
from clinigate.contracts.plan import Plan
plan = Plan(
    patient="patient_id", time="discharged", score="vendor_risk", outcome="readmitted",
    subgroups=("sex", "age_band", "ward"), eligibility=[{"column": "diagnosis", "drop": ["D7"]}],
)
cohort = read_cohort(sys.argv[1], plan)
kept = cohort.take(cohort.kept)
Path(sys.argv[2]).write_text(
    f"{len(kept)} {kept.patient.count} {kept.outcome.sum():.0f} {kept.score.sum():.2f} "
    f"{kept.time.local.astype('M8[m]').astype(int).sum()}"
)
"""


def write_files(folder, rows):
    """Text ids, times, and a diagnosis with 50,000 codes."""
    table = workload.cohort(rows, seed=2).drop(columns=workload.INPUTS[4:]).round({"vendor_risk": 4})
    table["diagnosis"] = "D" + pd.Series(np.random.default_rng(2).integers(0, 50_000, rows)).astype(str)
    table.to_parquet(folder / "cohort.parquet")
    table.to_csv(folder / "cohort.csv", index=False)
    (folder / "cohort.csv.gz").write_bytes(gzip.compress((folder / "cohort.csv").read_bytes(), 1))
    table.to_json(folder / "cohort.jsonl", orient="records", lines=True, date_format="iso")
    narrow = table.drop(columns=workload.INPUTS[:4])
    typed = narrow.assign(discharged=table.discharged.dt.strftime("%m/%d/%Y %I:%M %p"))
    typed.to_csv(folder / "typed-dates.csv", index=False)
    narrow.head(rows // 5).to_excel(folder / "cohort.xlsx", index=False)
    labs = pd.DataFrame(np.random.default_rng(3).integers(0, 999, (rows // 20, 492))).add_prefix("lab")
    narrow.iloc[::20].reset_index(drop=True).join(labs).to_csv(folder / "wide.csv", index=False)
    return {
        "cohort.parquet": f"{rows:,} rows of Parquet",
        "cohort.csv": f"{rows:,} rows of CSV",
        "cohort.csv.gz": f"{rows:,} rows of gzipped CSV",
        "typed-dates.csv": f"{rows:,} rows of CSV with times like 01/31/2025 11:30 PM",
        "cohort.jsonl": f"{rows:,} rows of JSON Lines",
        "cohort.xlsx": f"{rows // 5:,} rows of Excel",
        "wide.csv": f"{rows // 20:,} rows of CSV with 500 columns",
    }


def run(folder, rounds, rows=1_000_000):
    python = peer_python("pandas-files", "pandas", "pyarrow", "python-calamine")
    programs = {
        "clinigate": [sys.executable, "-c", OURS],
        "pandas": [python, HERE / "peers" / "pandas_read.py"],
    }
    for file, title in write_files(folder, rows).items():
        commands = {name: [*program, folder / file, folder / name] for name, program in programs.items()}
        race(f"Reading {title}", commands, folder, rounds)
        ours, theirs = ((folder / name).read_text() for name in programs)
        assert ours == theirs, (ours, theirs)

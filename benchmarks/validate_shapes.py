"""Validations unlike the usual one, each run once and with no peer."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks import workload
from benchmarks.harness import CLINIGATE, race
from benchmarks.validate import SCORES, USUAL

HOURS_A_STAY = 500


def run(folder, rounds, rows=1_000_000):
    for title, arguments in cases(folder, rows).items():
        race(title, {"clinigate": [CLINIGATE, *arguments]}, folder / "home")


def cases(folder, rows):
    def saved(name, frame):
        frame.to_parquet(folder / f"{name}.parquet")
        return folder / f"{name}.parquet"

    rng, cohort = np.random.default_rng(0), workload.cohort(rows, seed=2)
    egfr = rng.lognormal(4.1, 0.4, rows).clip(3, 190)
    local = saved(
        "local",
        cohort.drop(columns=workload.INPUTS).assign(
            clinic=(200 * rng.random(rows) ** 3).astype(int),
            points=(20 * cohort["vendor_risk"]).round(),
            rival=(cohort["vendor_risk"] * rng.uniform(0.3, 1, rows)).round(2),
            egfr=egfr,
            mgfr=(egfr * rng.lognormal(0, 0.2, rows)).clip(2, 199).round(),
        ),
    )
    usual = saved("reference", workload.cohort(rows // 10, seed=3))
    wide, reference = (saved(f"wide-{size}", _wide(size, rng)) for size in (rows // 10, rows // 100))
    scores, events = (saved(name, frame) for name, frame in _stays(rows, rng).items())
    report_on, scored = ["validate", "--out", folder / "report"], [local, *USUAL]
    return {
        "A subgroup with 200 levels": [*report_on, local, *SCORES, "--threshold=0.15", "--subgroup=clinic"],
        "100 thresholds": [*report_on, *scored, *(f"--threshold={at / 200}" for at in range(1, 100))],
        "Points from 0 to 20": [*report_on, *scored, "--score=points", "--scale=points"],
        "Beside a rounded score": [*report_on, *scored, "--compare=rival"],
        "A tenth of the rows, with 300 inputs": [*report_on, wide, *USUAL, "--reference", reference],
        f"Stays of {HOURS_A_STAY} hourly scores": [
            *(*report_on, scores, "--events", events, "--encounter=stay", "--score=risk", "--time=at"),
            *("--onset=onset", "--threshold=0.3", "--threshold=0.5"),
        ],
        "A quantity, always measured": [
            *(*report_on, local, "--score=egfr", "--outcome=mgfr", "--quantity=egfr", *SCORES[2:]),
            *(f"--subgroup={column}" for column in workload.SUBGROUPS),
        ],
        "Recalibrating": ["recalibrate", local, *SCORES],
        "Ten times the rows": [*report_on, _tenfold(folder, rows), *USUAL, "--reference", usual],
    }


def _tenfold(folder, rows):
    part = pa.Table.from_pandas(workload.cohort(rows, seed=4))
    with pq.ParquetWriter(folder / "tenfold.parquet", part.schema) as file:
        file.write_table(part)
        for seed in range(5, 14):
            file.write_table(pa.Table.from_pandas(workload.cohort(rows, seed)))
    return folder / "tenfold.parquet"


def _wide(rows, rng):
    more = pd.DataFrame(rng.lognormal(size=(rows, 288)).round(2)).add_prefix("lab")
    return pd.concat([workload.cohort(rows, seed=rows), more.mask(rng.random(more.shape) < 0.2)], axis=1)


def _stays(rows, rng):
    """In order of time, as a hospital's log is."""
    stay, hour = np.divmod(np.arange(rows), HOURS_A_STAY)
    admitted = np.datetime64("2025-01-01", "s") + rng.integers(0, 365 * 86_400, stay[-1] + 1).astype("m8[s]")
    septic = rng.random(len(admitted)) < 0.2
    onset = admitted + rng.integers(0, HOURS_A_STAY, len(admitted)).astype("m8[h]")
    risk = rng.beta(2 + septic[stay], 14).round(3)
    scores = pd.DataFrame({"stay": stay, "at": admitted[stay] + hour.astype("m8[h]"), "risk": risk})
    events = pd.DataFrame({"stay": np.arange(len(admitted)), "onset": pd.Series(onset).where(septic)})
    return {"scores": scores.sort_values("at", ignore_index=True), "events": events}

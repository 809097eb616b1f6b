"""`train --compare` on Diabetes 130: its development file, then both of its files together.

The data is read from $CLINIGATE_TEST_DATA if that is set, and otherwise downloaded.
"""

import os
from pathlib import Path

import pandas as pd

from benchmarks.harness import CLINIGATE, race
from clinigate import sdk


def run(folder, rounds):
    data = os.environ.get("CLINIGATE_TEST_DATA")
    dataset = sdk.prepare_dataset("diabetes130", folder, source=data and Path(data, "data/diabetes130"))
    both, out = folder / "both.csv", folder / "report"
    pd.concat(pd.read_csv(part.file, dtype=str) for part in (dataset.development, dataset.local)).to_csv(
        both, index=False
    )
    for file in (dataset.development.file, both):
        command = [CLINIGATE, "train", dataset.recipe, "--data", file, "--compare", "--out", out]
        title = f"Comparing learners on {len(pd.read_csv(file)):,} encounters"
        race(title, {"clinigate": command}, folder / "home", rounds)

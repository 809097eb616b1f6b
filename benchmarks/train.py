"""`train` on tables that it was not tuned to, each at two sizes, and the import of a wide booster."""

import numpy as np
import pandas as pd
import xgboost

from benchmarks.harness import CLINIGATE, race
from clinigate.contracts.toml_text import toml_document

# The most rows, numbers, categories and levels of each
SHAPES = {"long": (200_000, 15, 4, 8), "wide": (20_000, 300, 0, 0), "many levels": (20_000, 8, 6, 200)}
WAYS = {"logistic": [], "xgboost": ["--learner", "xgboost"], "points": ["--points"]}


def cohort(rows, numbers, categories, levels):
    """The table, and a recipe's fields."""
    rng = np.random.default_rng(1)
    columns, inputs, log_odds = {}, {}, np.full(rows, -1.5)
    for at in range(numbers):
        values = rng.normal(size=rows).round(2)
        log_odds += 0.4 * values * (at < 6)
        columns[f"x{at}"] = np.where(rng.random(rows) < 0.1 * (at % 3 == 0), np.nan, values)
        inputs[f"x{at}"] = {"type": "number", "range": [-10, 10], "required": False}
    names = [f"code {level}" for level in range(levels)]
    for at in range(categories):
        codes = rng.integers(levels, size=rows)
        log_odds += rng.normal(0, 0.2, levels)[codes]
        columns[f"k{at}"], inputs[f"k{at}"] = np.take(names, codes), {"type": "category", "levels": names}
    columns |= {"patient_id": rng.integers(2 * rows, size=rows), "event": 1 * (rng.logistic(log_odds) > 0)}
    fields = {"name": "made-up", "patient": "patient_id", "outcome": {"column": "event"}, "inputs": inputs}
    return pd.DataFrame(columns), fields


def run(folder, rounds):
    data, recipe = folder / "cohort.csv", folder / "recipe.toml"
    for shape, (most, *columns) in SHAPES.items():
        for rows in (most // 2, most):
            table, fields = cohort(rows, *columns)
            table.to_csv(data, index=False)
            recipe.write_text(toml_document(fields))
            for way in WAYS if shape == "long" else ["logistic"]:
                command = [CLINIGATE, "train", recipe, "--data", data, *WAYS[way]]
                race(f"Training, {shape}, {rows:,} rows, {way}", {"clinigate": command}, folder / "home")
    race("Importing 400 trees of depth 8 on 300 inputs", {"clinigate": importing(folder)}, folder / "home")


def importing(folder):
    table, fields = cohort(4000, 300, 0, 0)
    names = list(fields["inputs"])
    rows = xgboost.DMatrix(table[names], table["event"])
    settings = {"objective": "binary:logistic", "max_depth": 8, "eta": 0.02, "colsample_bytree": 0.03}
    booster = xgboost.train(settings, rows, 400)
    booster.save_model(model := folder / "booster.json")
    table.assign(original_result=booster.predict(rows)).to_csv(examples := folder / "rows.csv", index=False)
    graph = {"feeds": {"features": names}, "gives": "probability", "event": 1}
    (manifest := folder / "manifest.toml").write_text(toml_document(fields | {"graph": graph}))
    return [CLINIGATE, "models", "import", model, "--manifest", manifest, "--examples", examples]

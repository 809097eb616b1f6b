"""What NannyML flags in each week, at its defaults: univariate drift, missing values and realised AUC."""

import json
import sys
import warnings
from functools import cache
from pathlib import Path

import nannyml
import pandas as pd

folder, columns = Path(sys.argv[1]), [*sys.argv[2:], "risk"]
weekly = {"timestamp_column_name": "time", "chunk_period": "W"}
warnings.simplefilter("ignore")


@cache
def calculators(name):
    reference = pd.read_parquet(folder / f"{name}.parquet")
    auc = {"y_pred_proba": "risk", "y_true": "outcome", "problem_type": "classification_binary"}
    return [
        nannyml.UnivariateDriftCalculator(columns, **weekly).fit(reference.copy()),
        nannyml.MissingValuesCalculator(columns, **weekly).fit(reference.copy()),
        nannyml.PerformanceCalculator(["roc_auc"], **auc, **weekly).fit(reference.copy()),
    ]


flagged = {}
for path in sorted(folder.glob("*.stream")):
    rows, windows = pd.read_parquet(path), {}
    for calculator in calculators(path.name.split(".")[0]):
        table = calculator.calculate(rows.copy()).filter(period="analysis").to_df()
        # A calculator keeps what it was given before, so this stream's weeks are the last.
        table = table.tail(rows["time"].dt.to_period("W").nunique())
        for key in (key for key in table.columns if key[-1] == "alert"):
            for week, alert in enumerate(table[key].fillna(False)):
                windows.setdefault(week, []).extend([key[0].removeprefix("roc_")] * bool(alert))
        calculator.result = calculator.result.filter(period="reference")
    flagged[path.stem] = list(windows.values())
(folder / "nannyml.json").write_text(json.dumps(flagged))

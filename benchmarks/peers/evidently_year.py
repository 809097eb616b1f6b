"""Evidently on a year by week: drift, missing values and the AUC. Only drift is given the reference."""

import json
import sys
from pathlib import Path

import pandas as pd
from evidently import BinaryClassification, DataDefinition, Dataset, Report
from evidently.metrics import MissingValueCount, RocAuc, ValueDrift

year_file, reference_file, out, *inputs = sys.argv[1:]
columns = [*inputs, "vendor_risk"]
year = pd.read_parquet(year_file, columns=[*columns, "discharged", "readmitted"])
numbers = [name for name in columns if year[name].dtype.kind == "f"]
definition = DataDefinition(
    numerical_columns=numbers,
    categorical_columns=[name for name in columns if name not in numbers],
    classification=[BinaryClassification(target="readmitted", prediction_probas="vendor_risk")],
)
reference = Dataset.from_pandas(pd.read_parquet(reference_file, columns=list(year)), definition)

aucs = {}
for week, rows in year.groupby(year["discharged"].dt.to_period("W")):
    current = Dataset.from_pandas(rows.reset_index(drop=True), definition)
    Report([ValueDrift(column=name) for name in columns]).run(current, reference)
    found = Report([RocAuc(), *(MissingValueCount(column=name) for name in columns)]).run(current)
    aucs[f"{week.start_time:%Y-%m-%d}"] = found.dict()["metrics"][0]["value"]
Path(out).write_text(json.dumps(aucs))

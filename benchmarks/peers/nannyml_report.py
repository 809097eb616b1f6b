"""NannyML's nearest to a report: AUC by month and subgroup, drift, a label-free estimate, figures."""

import sys
from pathlib import Path

import nannyml
import pandas as pd

local_file, reference_file, out, subgroups, *inputs = sys.argv[1:]
local, reference = pd.read_parquet(local_file), pd.read_parquet(reference_file)
for frame in (local, reference):
    frame["flagged"] = (frame["vendor_risk"] >= 0.15).astype(int)
by_month = {"timestamp_column_name": "discharged", "chunk_period": "M"}
auc = {
    "y_pred_proba": "vendor_risk",
    "y_pred": "flagged",
    "y_true": "readmitted",
    "metrics": ["roc_auc"],
    "problem_type": "classification_binary",
}

results = {
    "months": nannyml.PerformanceCalculator(**auc, **by_month).fit(reference).calculate(local),
    "estimate": nannyml.CBPE(**auc, **by_month).fit(reference).estimate(local),
    "drift": nannyml.UnivariateDriftCalculator(inputs, continuous_methods=["kolmogorov_smirnov"], **by_month)
    .fit(reference)
    .calculate(local),
}
for name, result in results.items():
    result.plot().write_html(Path(out, f"{name}.html"), include_plotlyjs=False)

whole = nannyml.PerformanceCalculator(**auc, chunk_number=1).fit(reference)
found = {
    f"{column}: {level}": whole.calculate(rows.reset_index(drop=True)).to_df()["roc_auc", "value"].iloc[-1]
    for column in subgroups.split(",")
    for level, rows in local.groupby(column)
}
pd.Series(found).to_json(Path(out, "subgroups.json"), double_precision=15)

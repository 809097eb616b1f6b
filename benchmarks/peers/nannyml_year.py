"""NannyML on a year by week: drift, missing values, the AUC and its label-free estimate."""

import sys

import nannyml
import pandas as pd

year_file, reference_file, out, *inputs = sys.argv[1:]
columns = [*inputs, "vendor_risk"]
year, reference = (
    pd.read_parquet(file, columns=[*columns, "discharged", "readmitted"])
    for file in (year_file, reference_file)
)
for frame in (year, reference):
    frame["flagged"] = (frame["vendor_risk"] >= 0.15).astype(int)
weekly = {"timestamp_column_name": "discharged", "chunk_period": "W"}
tests = {"continuous_methods": ["kolmogorov_smirnov"], "categorical_methods": ["chi2"]}
auc = {
    "y_pred_proba": "vendor_risk",
    "y_pred": "flagged",
    "y_true": "readmitted",
    "metrics": ["roc_auc"],
    "problem_type": "classification_binary",
}

nannyml.UnivariateDriftCalculator(columns, **tests, **weekly).fit(reference).calculate(year)
nannyml.MissingValuesCalculator(columns, **weekly).fit(reference).calculate(year)
nannyml.CBPE(**auc, **weekly).fit(reference).estimate(year)
weeks = nannyml.PerformanceCalculator(**auc, **weekly).fit(reference).calculate(year)
table = weeks.filter(period="analysis").to_df()
mondays = table["chunk", "start_date"].dt.strftime("%Y-%m-%d")
table["roc_auc", "value"].set_axis(mondays).to_json(out, double_precision=15)

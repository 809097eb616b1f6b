"""seismometer's nearest to a report: AUC with its interval, calibration and thresholds, then subgroups."""

import json
import os
import sys
import tempfile
from pathlib import Path

import pandas as pd
import seismometer
from seismometer.data.confidence import ROCConfidenceParam

local_file, out, *subgroups = sys.argv[1:]
usage = {
    "entity_id": "patient_id",
    "primary_output": "vendor_risk",
    "primary_target": "readmitted",
    "predict_time": "discharged",
    "cohorts": [{"source": column} for column in subgroups],
    "events": [{"source": "readmitted", "usage": "target"}],
}
# It exports metrics only where its configuration has `otel_export`.
settings = {
    "config.yml": {"other_info": {"usage_config": "usage.yml", "info_dir": "info", "data_dir": "."}},
    "usage.yml": {"data_usage": usage},
    "metadata.json": {"thresholds": [0.15]},
}
with tempfile.TemporaryDirectory(dir=out) as scratch:
    os.chdir(scratch)  # it finds its settings, and writes its notes, beside the notebook
    for name, content in settings.items():
        Path(name).write_text(json.dumps(content))
    # The outcome is already beside each score, which spares it the join with a table of events.
    local = pd.read_parquet(local_file).rename(columns={"readmitted": "readmitted_Value"})
    seismometer.run_startup(
        config_path=".",
        predictions_frame=local,
        events_frame=pd.DataFrame(),
        definitions={"predictions": [], "events": []},
    )
    site, tested = seismometer.Seismogram(), ("readmitted", "vendor_risk", [0.15])
    pages = [seismometer.plot_model_evaluation({}, *tested)]
    for column, levels in site.available_cohort_groups.items():
        pages.append(seismometer.plot_cohort_evaluation(column, levels, *tested))
    assert all("<svg" in page.data for page in pages), "a plot was not drawn"
    Path(out, "seismometer.html").write_text("".join(page.data for page in pages))

roc = ROCConfidenceParam(0.95)
found = {
    f"{column}: {level}": roc.interval(roc, rows["readmitted_Value"], rows["vendor_risk"]).value
    for column in subgroups
    for level, rows in site.dataframe.groupby(column, observed=True)
}
Path(out, "subgroups.json").write_text(json.dumps(found))

"""What a script would do: read the columns that it needs, parse the times, and number ids and groups."""

import sys
from pathlib import Path

import pandas as pd

source, out = sys.argv[1:]
groups = ["sex", "age_band", "ward"]
names = ["patient_id", "discharged", "vendor_risk", "readmitted", "diagnosis", *groups]
if source.endswith(".parquet"):
    frame = pd.read_parquet(source, columns=names)
elif source.endswith(".jsonl"):
    frame = pd.read_json(source, lines=True)[names]
elif source.endswith(".xlsx"):
    frame = pd.read_excel(source, usecols=names, engine="calamine")
else:
    frame = pd.read_csv(source, usecols=names)
frame = frame[frame.diagnosis != "D7"].astype(dict.fromkeys(groups, "category"))
times = pd.to_datetime(frame.discharged, format="%m/%d/%Y %I:%M %p" if "typed-dates" in source else None)
patients = pd.factorize(frame.patient_id)[1]
Path(out).write_text(
    f"{len(frame)} {len(patients)} {frame.readmitted.sum()} {frame.vendor_risk.sum():.2f} "
    f"{times.to_numpy().astype('M8[m]').astype(int).sum()}"
)

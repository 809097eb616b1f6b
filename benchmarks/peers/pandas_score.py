"""What a script would do: read the whole file with pandas, run the stored graph, write the file."""

import json
import sys
from pathlib import Path

import onnxruntime
import pandas as pd

READERS = {
    ".parquet": pd.read_parquet,
    ".csv": pd.read_csv,
    ".xlsx": lambda file: pd.read_excel(file, engine="calamine"),
}

graph, source, out = map(Path, sys.argv[1:])
specs = json.loads(graph.with_name("manifest.json").read_text())["inputs"]
frame = READERS[source.suffix](source)
inputs = frame[[spec["name"] for spec in specs]].assign(
    **{
        spec["name"]: pd.Index(spec["levels"]).get_indexer(frame[spec["name"]])
        for spec in specs
        if spec.get("levels")
    }
)
session = onnxruntime.InferenceSession(graph, providers=["CPUExecutionProvider"])
frame["risk"] = session.run(None, {"inputs": inputs.to_numpy("float32")})[0][:, 0]
frame.to_parquet(out) if out.suffix == ".parquet" else frame.to_csv(out, index=False)

"""What a script would do: read the whole file with pandas, run the graph, write the file."""

import sys

import onnxruntime
import pandas as pd

graph, source, out, *inputs = sys.argv[1:]
frame = pd.read_parquet(source)
session = onnxruntime.InferenceSession(graph, providers=["CPUExecutionProvider"])
frame["risk"] = session.run(None, {"inputs": frame[inputs].to_numpy("float32")})[0][:, 0]
frame.to_parquet(out)

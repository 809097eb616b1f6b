"""FastAPI and uvicorn with an async handler calling ONNX Runtime: no key, no range checks and no log."""

import os
import sys

import numpy as np
import onnxruntime
import uvicorn
from fastapi import FastAPI
from pydantic import BaseModel

graph, names, port = os.environ["GRAPH"], os.environ["INPUTS"].split(), sys.argv[1]
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
app = FastAPI()


class Request(BaseModel):
    inputs: dict[str, float]


class Answer(BaseModel):
    risk: float


@app.post("/predict")
async def predict(request: Request) -> Answer:
    row = np.array([[request.inputs[name] for name in names]], np.float32)
    return Answer(risk=session.run(None, {"inputs": row})[0].item())


uvicorn.run(app, host="127.0.0.1", port=int(port), log_level="warning", access_log=False)

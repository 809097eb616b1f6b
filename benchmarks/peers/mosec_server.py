"""Mosec, with orjson in place of its slower default. /predict is batched, and /rows takes a whole matrix."""

import os

import numpy as np
import onnxruntime
import orjson
from mosec import Server, Worker

NAMES = os.environ["INPUTS"].split()


class Graph(Worker):
    def __init__(self):
        super().__init__()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = int(os.environ["THREADS"])
        self.session = onnxruntime.InferenceSession(os.environ["GRAPH"], options)

    def deserialize(self, data):
        return orjson.loads(data)

    def serialize(self, data):
        return orjson.dumps(data)

    def risks(self, rows):
        return self.session.run(None, {"inputs": np.array(rows, np.float32)})[0].ravel().tolist()


class Batching(Graph):
    def forward(self, requests):
        rows = [[request["inputs"][name] for name in NAMES] for request in requests]
        return [{"risk": risk} for risk in self.risks(rows)]


class Rows(Graph):
    def forward(self, request):
        return {"risk": self.risks(request["rows"])}


if __name__ == "__main__":
    server = Server()
    server.append_worker(Batching, max_batch_size=16, max_wait_time=1, route="/predict")
    server.append_worker(Rows, route="/rows")
    server.run()

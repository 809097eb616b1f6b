"""MLServer at its fastest: the model in the server's own process, with no access log, gzip or metrics."""

import asyncio
import os
import sys

import numpy as np
import onnxruntime
import uvloop
from mlserver import MLModel, MLServer, ModelSettings, Settings
from mlserver.codecs import NumpyCodec
from mlserver.types import InferenceResponse


class Graph(MLModel):
    async def load(self):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = int(os.environ["THREADS"])
        self.session = onnxruntime.InferenceSession(os.environ["GRAPH"], options)
        return True

    async def predict(self, request):
        rows = NumpyCodec.decode_input(request.inputs[0]).astype(np.float32, copy=False)
        risks = self.session.run(None, {"inputs": rows})[0]
        return InferenceResponse(model_name=self.name, outputs=[NumpyCodec.encode_output("risk", risks)])


async def serve(port):
    settings = Settings(
        host="127.0.0.1",
        http_port=port,
        grpc_port=0,
        parallel_workers=0,
        debug=False,
        gzip_enabled=False,
        metrics_endpoint=None,
    )
    await MLServer(settings).start([ModelSettings(name="bench", implementation=Graph)])


if __name__ == "__main__":
    asyncio.set_event_loop_policy(uvloop.EventLoopPolicy())
    asyncio.run(serve(int(sys.argv[1])))

"""ONNX Runtime sessions, on the device that was asked for or not at all."""

import os
from typing import Any, Literal

from clinigate.contracts.errors import BadInput

# ONNX Runtime reports usage unless this is set before its first import.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime

Device = Literal["auto", "cpu", "cuda"]
INPUT, OUTPUT = "inputs", "risk"
CUDA, CPU = "CUDAExecutionProvider", "CPUExecutionProvider"
NO_CUDA = (
    "CUDA was asked for, but ONNX Runtime cannot use it here. Check the NVIDIA driver and the CUDA and cuDNN "
    "libraries, or use --device cpu."
)


def check_device(device: Device) -> None:
    # get_available_providers() lists CUDA even where there is no GPU.
    if device == "cuda" and not any(found.ep_name == CUDA for found in onnxruntime.get_ep_devices()):
        raise BadInput(NO_CUDA)


def open_session(graph: bytes, device: Device = "cpu") -> Any:
    """`auto` is the CPU for tabular graphs: a copy to the GPU costs more than their arithmetic."""
    check_device(device)
    options = onnxruntime.SessionOptions()
    # One thread is fastest for small batches, and sums trees in one order whatever the batch.
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    providers = [CUDA, CPU] if device == "cuda" else [CPU]
    session = onnxruntime.InferenceSession(graph, options, providers=providers, enable_fallback=False)
    if device == "cuda" and CUDA not in session.get_providers():
        raise BadInput(NO_CUDA)
    return session

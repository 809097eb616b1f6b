"""FastAPI with eager PyTorch and Pillow: no key, no checks on the film and no log."""

import io
import sys

import numpy as np
import pydicom
import torch
import uvicorn
from fastapi import FastAPI, UploadFile
from PIL import Image
from transformers import ResNetModel

folder, style, port = sys.argv[1:]
network = ResNetModel.from_pretrained(folder).eval()
head = {name: torch.from_numpy(values).ravel() for name, values in np.load(f"{folder}/head.npz").items()}
app = FastAPI()


def grey(raw):
    if raw[128:132] != b"DICM":
        return Image.open(io.BytesIO(raw)).convert("L")
    tags = pydicom.dcmread(io.BytesIO(raw))
    return Image.fromarray(pydicom.pixels.apply_voi_lut(tags.pixel_array, tags).astype(np.float32))


def predict(file: UploadFile) -> dict[str, float]:
    levels = np.asarray(grey(file.file.read()).resize((224, 224), Image.BICUBIC), np.float32)
    low, high = np.quantile(levels[::2, ::2], [0.005, 0.995], method="inverted_cdf")
    pixels = torch.tensor(((levels - low) / (high - low)).clip(0, 1), dtype=torch.float32)
    with torch.inference_mode():
        embedding = network((pixels[None, None] - 0.449) / 0.226).pooler_output.ravel()
        return {"risk": (embedding @ head["weights"] + head["bias"]).sigmoid().item()}


async def predict_in_turn(file: UploadFile) -> dict[str, float]:
    return predict(file)


# Plainly written, it takes one film at a time on all the cores. Tuned, it gives each film a thread.
if style == "tuned":
    torch.set_num_threads(1)
app.post("/predict/image")(predict if style == "tuned" else predict_in_turn)
uvicorn.run(app, host="127.0.0.1", port=int(port), log_level="warning", access_log=False)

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
        return Image.open(io.BytesIO(raw)).convert("L").convert("F")
    tags = pydicom.dcmread(io.BytesIO(raw))
    return Image.fromarray(pydicom.pixels.apply_voi_lut(tags.pixel_array, tags).astype(np.float32))


def shrunk(film):
    """Averaging blocks first is quicker than one resize. Rounding to 8 bits would move a risk."""
    factor = next((side for side in (8, 4, 2) if min(film.size) >= 1.5 * 224 * side), 1)
    whole = 0, 0, film.width / factor, film.height / factor
    return film.reduce(factor).resize((224, 224), Image.BICUBIC, whole)


def predict(file: UploadFile) -> dict[str, float]:
    levels = np.asarray(shrunk(grey(file.file.read())))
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

"""Chest films, with one ResNet-18: the commands, then /predict/image beside FastAPI with eager PyTorch.

Our INT8 version has rows of its own, since its risks are not the same. Needs wrk, the extra `torch`, and the
real films in CLINIGATE_TEST_DATA.
"""

import json
import os
import shutil
import sysconfig
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import httpx
import numpy as np
import onnx
import pandas as pd
from PIL import Image
from pydicom import Dataset, FileMetaDataset, uid

from benchmarks import servers, workload
from benchmarks.harness import CLINIGATE, HERE, alternate, peer_python, report, timed
from clinigate import sdk

MODEL, TRAINING_SHARE, FILMS_TO_SCORE = "pneumonia", 0.25, 240
CONNECTIONS, SECONDS = 8, 4
INT8, MIXED = "clinigate int8", "JPEG and PNG"
BOUNDARY = "benchmark-7d93a1c4e05b"
FORMS = f"""
function init(args)
  local kind = "multipart/form-data; boundary={BOUNDARY}"
  local headers = {{["Content-Type"] = kind, Authorization = "Bearer " .. args[2]}}
  for path in io.lines(args[1]) do
    requests[#requests + 1] = wrk.format("POST", "/predict/image", headers, io.open(path, "rb"):read("*a"))
  end
end
"""


def run(folder, rounds):
    if not os.environ.get("CLINIGATE_TEST_DATA"):
        print("\nimages: not run, since it needs real films. Set CLINIGATE_TEST_DATA.")
        return
    home, data = folder / "home", Path(os.environ["CLINIGATE_TEST_DATA"]) / "data" / "cxr"
    films = [data / "originals" / name for name in pd.read_csv(data / "originals" / "labels.csv").image]
    workload.go_live(home)
    key = sdk.create_key("bench", "predict", home=home).key
    int8_home = from_films_to_live(home, folder, data / "kermany", films)
    weights = save_for_peer(home, folder / "weights")
    python = peer_python("fastapi-torch", "fastapi", "python-multipart", "uvicorn[standard]")
    # The peer borrows this environment's PyTorch and pydicom, so that both have the same builds.
    peer = ["env", f"PYTHONPATH={sysconfig.get_path('purelib')}", python, HERE / "peers" / "fastapi_torch.py"]
    commands = {
        "clinigate": lambda port: [CLINIGATE, "serve", "--port", port, "--device", "cpu"],
        "fastapi": lambda port: [*peer, weights, "plain", port],
        "fastapi tuned": lambda port: [*peer, weights, "tuned", port],
    }
    kinds = {kind: [film for film in films if film.suffix == f".{kind.lower()}"] for kind in ("JPEG", "PNG")}
    kinds = {MIXED: films, **kinds, "DICOM": [as_dicom(kinds["JPEG"][0], (3000, 2500), folder)]}
    with ExitStack() as stack:
        running = {
            name: stack.enter_context(servers.serving(command, home, key, films[0], send))
            for name, command in commands.items()
        }
        check_agreement(running, kinds, folder)
        int8 = stack.enter_context(servers.serving(commands["clinigate"], int8_home, key, films[0], send))
        for kind, chosen in kinds.items():
            title = f"/predict/image, {kind}, {CONNECTIONS} at a time"
            forms = write_forms(folder / kind, chosen)
            loads = {name: partial(load, at, forms, key, films[0]) for name, at in running.items()}
            loads[INT8] = partial(load, int8, forms, key, films[0])
            results = alternate(loads, rounds if chosen is films else 1)
            for ours, precision in (("clinigate", "FP32"), (INT8, "INT8 against FP32")):
                shown = (ours, "fastapi", "fastapi tuned")
                report(f"{title}, {precision}", {name: results[name] for name in shown})
            if chosen is films:
                report("The server", {name: [servers.footprint(at)] for name, at in running.items()})
                beside_films(running["clinigate"], folder, forms, key, rounds)
        largest = as_dicom(kinds["JPEG"][0], (6600, 6000), folder)
        report(
            "A DICOM of 40 million pixels", {"clinigate": [one_film(running["clinigate"], largest, rounds)]}
        )


def from_films_to_live(home, folder, hospital, full_size):
    """Time each command. The INT8 version is served from a copy of the site, which is returned."""
    table = pd.read_csv(hospital / "labels.csv", usecols=["image", "patient_id", "label"])
    table["image"] = [str(hospital / path) for path in table.image]
    own = table.patient_id.isin(
        table.patient_id.drop_duplicates().sample(frac=TRAINING_SHARE, random_state=0)
    )
    tables = {"development": table[own], "local": table[~own], "ranges": table[own][::3]}
    tables["archive"] = pd.DataFrame({"image": np.resize(full_size, FILMS_TO_SCORE)})

    def command(title, name, *words):
        """`words` end where the table's file comes."""
        tables[name].to_csv(file := folder / f"{name}.csv", index=False)
        measured, count = timed([CLINIGATE, *words, file], home), len(tables[name])
        measured["CPU ms a film"] = 1000 * measured["CPU s"] / count
        report(f"{title}, {count:,} films", {"clinigate": [measured]})

    command("train cxr", "development", "train", "cxr", "--name", MODEL, "--device", "cpu", "--data")
    command("score, at full size", "archive", "score", "--out", folder / "risks.csv", f"{MODEL}@1")
    command("models optimize", "ranges", "models", "optimize", f"{MODEL}@1", "--device", "cpu", "--data")
    command("validate, in INT8", "local", "validate", "--model", f"{MODEL}@2")
    copy = shutil.copytree(home, folder / "int8")
    workload.put_live(f"{MODEL}@1", home)
    try:
        sdk.promote(f"{MODEL}@2", "live", home=copy)
        print("\nThe INT8 version passed its validation, and went live with no override.")
    except sdk.Refused as refusal:
        workload.put_live(f"{MODEL}@2", copy)
        print(f"\nThe INT8 version is NOT validated, and went live by an override: {refusal}")
    return copy


def save_for_peer(home, weights):
    """The same network and head."""
    from clinigate.training.imaging.backbones import load_backbone

    load_backbone("resnet-18", 224).network.save_pretrained(weights)
    graph = onnx.load(sdk.show_model(f"{MODEL}@1", home=home).folder / "model.onnx").graph
    values = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    [(_, slopes, bias)] = [node.input for node in graph.node if "activation" in node.output]
    np.savez(weights / "head.npz", weights=values[slopes], bias=values[bias])
    return weights


def as_dicom(film, size, folder):
    """As a detector gives it: 12 bits, uncompressed, with a window."""
    made, file = Dataset(), folder / f"{size[0]}.dcm"
    made.file_meta = FileMetaDataset()
    made.SOPClassUID, made.Modality = uid.DigitalXRayImageStorageForPresentation, "DX"
    made.WindowCenter, made.WindowWidth = 2048, 4096
    made.set_pixel_data(
        16 * np.asarray(Image.open(film).convert("L").resize(size), np.uint16), "MONOCHROME2", 12
    )
    made.save_as(file, enforce_file_format=True)
    return file


def check_agreement(running, kinds, folder):
    def gap(films):
        return max(np.ptp([server["ask"](film) for server in running.values()]) for film in films)

    shrunk = [folder / f"{film.stem}.png" for film in kinds[MIXED]]
    for film, copy in zip(kinds[MIXED], shrunk, strict=True):
        Image.open(film).convert("L").resize((224, 224)).save(copy)
    gaps = {kind: gap(films) for kind, films in {"224 pixels": shrunk, **kinds}.items() if kind != MIXED}
    print("\nTheir risks differ by at most:", "; ".join(f"{kind} {most:.0e}" for kind, most in gaps.items()))
    assert gaps["224 pixels"] < 1e-4, "the networks disagree"
    assert max(gaps.values()) < 1e-3, "they read or shrink a full-size film differently"


def send(http, film):
    return http.post("/predict/image", files={"file": film.read_bytes()}, data={"model": MODEL})


def load(server, forms, key, film):
    measured = servers.load(server, forms, key, CONNECTIONS, SECONDS)
    server["ask"](film)  # so that no film is still running in the next contender's turn
    return measured


def write_forms(folder, films):
    folder.mkdir()
    headers = {"Content-Type": f"multipart/form-data; boundary={BOUNDARY}"}
    for film in films:
        form = httpx.Request(
            "POST", "/", files={"file": film.read_bytes()}, data={"model": MODEL}, headers=headers
        )
        (folder / film.stem).write_bytes(form.read())
    (folder / "bodies").write_text("\n".join(str(folder / film.stem) for film in films))
    (folder / "load.lua").write_text(servers.SCRIPT + FORMS)
    return folder


def one_film(server, film, rounds):
    process, started = server["process"], time.perf_counter()
    before = sum(process.cpu_times()[:2])
    for _ in range(rounds):
        server["ask"](film)
    peak = Path(f"/proc/{process.pid}/status").read_text().split("VmHWM:")[1].split()[0]
    return {
        "wall s": (time.perf_counter() - started) / rounds,
        "CPU s": (sum(process.cpu_times()[:2]) - before) / rounds,
        "peak MB": int(peak) / 1024,
    }


def beside_films(server, folder, forms, key, rounds):
    """One caller's tabular requests, with and without every core busy on films."""
    rows = workload.cohort(100, seed=2)[workload.INPUTS].to_dict("records")
    servers.write_bodies(folder, [json.dumps({"model": workload.MODEL, "inputs": row}) for row in rows])

    def alone():
        measured = servers.load(server, folder, key, 1, 2)
        return {figure: measured[figure] for figure in ("median ms", "p99 ms")}

    def with_films():
        with ThreadPoolExecutor(1) as other:
            films = other.submit(servers.load, server, forms, key, CONNECTIONS, 2)
            measured = alone()
            films.result()
        return measured

    report("/predict, 1 at a time", alternate({"with films": with_films, "alone": alone}, rounds))

"""The manual's own commands, on the real Diabetes 130 file."""

import json
import re

import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from clinigate import sdk
from tests.journeys.pages import run_page
from tests.servers import serving

MODEL = "readmission-diabetes"

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def folder(shared, tmp_path_factory):
    folder = tmp_path_factory.mktemp("readmissions")
    source = f"prepare diabetes130 --source '{shared}/data/diabetes130'"
    changes = [("prepare diabetes130", source)]
    run_page(
        "reference/datasets.md", folder, "Real readmissions", changes, CLINIGATE_HOME=str(folder / "home")
    )
    return folder


def test_it_goes_as_the_page_says(folder):
    printed = (folder / "printed").read_text()
    assert re.findall(r"Verdict: (\w+)", printed) == ["pass", "inconclusive", "pass"]
    assert sdk.show_model(f"{MODEL}@1", home=folder / "home").manifest.held_out.auc >= 0.65
    report = json.loads((folder / "report" / "report.json").read_text())
    assert report["overall"]["oe"]["estimate"] == pytest.approx(0.84, abs=0.02)


def test_predict_batch_score_and_validate_agree(folder):
    scored = pd.read_csv(folder / "scored.csv")
    overall = json.loads((folder / "report" / "report.json").read_text())["overall"]
    outcome, risk = scored["readmitted"], scored["risk"]
    assert overall["auc"]["estimate"] == pytest.approx(roc_auc_score(outcome, risk), abs=1e-9)
    assert overall["oe"]["estimate"] == pytest.approx(outcome.sum() / risk.sum(), abs=1e-9)
    assert overall["brier"]["estimate"] == pytest.approx(((outcome - risk) ** 2).mean(), abs=1e-9)
    assert overall["thresholds"][0]["tp"] + overall["thresholds"][0]["fp"] == scored["flagged"].sum()

    with serving(folder / "home") as server:
        model = server.http.get("/models").json()["models"][0]
        inputs = json.loads(scored[[spec["name"] for spec in model["inputs"]]].to_json(orient="records"))
        answers = []
        for start in range(0, len(inputs), 10_000):
            body = {"model": MODEL, "records": [{"inputs": row} for row in inputs[start : start + 10_000]]}
            answers += server.http.post("/predict/batch", json=body).json()["results"]
        singles = [server.predict(row, MODEL).json()["risk"] for row in inputs[::100]]
    assert [answer["risk"] for answer in answers] == pytest.approx(list(risk), abs=1e-6)
    assert singles == pytest.approx(list(risk[::100]), abs=1e-6)
    # The page ends on the promotion that pinned its second threshold.
    assert (model["version"], model["threshold"]) == (1, 0.2)
    assert [answer["flagged"] for answer in answers] == list(risk >= 0.2)

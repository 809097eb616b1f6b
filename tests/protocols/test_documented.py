"""The manual's examples of /predict and its batches."""

import json

import pytest

from tests.manual import examples
from tests.protocols import models

PAGE = "reference/http.md"


def test_a_prediction(server):
    request, shown = map(json.loads, examples(PAGE, "json", "/predict")[:2])
    answer = server.http.post("/predict", json=request).json()
    assert answer.keys() == shown.keys()
    assert answer["risk"] == pytest.approx(
        models.risk_of(request["inputs"] | {"creatinine": 97 / 88.4}), abs=1e-5
    )


def test_a_batch_by_column(server):
    [request] = map(json.loads, examples(PAGE, "json", "Batches"))
    columns = server.http.post("/predict/batch", json=request).json()["columns"]
    first = {name: values[0] for name, values in request["columns"]["inputs"].items()}
    assert columns["risk"] == [pytest.approx(models.risk_of(first), abs=1e-5), None]
    assert [name for name, values in columns.items() if values[1] is not None] == ["error"]
    assert columns["error"][1]["errors"][0]["field"] == "inputs.age"

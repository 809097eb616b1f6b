import json
from concurrent.futures import ThreadPoolExecutor

from clinigate import sdk
from tests.handmade import PATIENT, go_live


def key(text):
    return {"Idempotency-Key": text}


def test_a_retry_gets_the_first_answer_however_its_json_is_laid_out(server):
    body = {"model": "readmission", "encounter_id": "retried", "inputs": PATIENT}
    first = server.http.post("/predict", json=body, headers=key("a"))
    again = server.http.post("/predict", content=json.dumps(body, indent=2, sort_keys=True), headers=key("a"))
    assert (again.status_code, again.content) == (200, first.content)
    assert [response.headers.get("idempotent-replayed") for response in (first, again)] == [None, "true"]
    assert len(server.logged("1", "encounter_id = 'retried'")) == 1


def test_retries_at_the_same_moment_are_logged_once(server):
    with ThreadPoolExecutor(16) as pool:
        sent = pool.map(
            lambda n: server.predict(PATIENT, headers=key(f"b{n // 16}"), encounter_id="raced"), range(160)
        )
        ids = {response.json()["prediction_id"] for response in sent}
    assert len(ids) == len(server.logged("1", "encounter_id = 'raced'")) == 10


def test_the_same_key_with_another_patient_is_refused(server):
    server.predict(PATIENT, headers=key("c"), patient_id="one")
    for inputs, patient_id in ((PATIENT, "two"), (PATIENT | {"age": 40}, "one")):
        response = server.predict(inputs, headers=key("c"), patient_id=patient_id)
        assert response.status_code == 422
        assert response.json()["errors"][0]["field"] == "Idempotency-Key"
    assert len(server.logged("1", "patient_id IN ('one', 'two')")) == 1


def test_a_key_belongs_to_its_caller(server):
    mine = server.predict(PATIENT, headers=key("d"))
    theirs = server.predict(PATIENT | {"age": 40}, headers=key("d") | server.bearer("predict"))
    assert theirs.json()["risk"] < mine.json()["risk"]


def test_a_refused_request_does_not_use_up_its_key(server):
    assert server.predict(PATIENT | {"age": -1}, headers=key("e")).status_code == 422
    assert server.predict(PATIENT, headers=key("e")).status_code == 200


def test_a_retry_is_answered_after_the_model_has_gone(server):
    version = go_live(server.home, name="short-lived")
    first = server.predict(PATIENT, "short-lived", key("f"))
    sdk.retire(version, home=server.home)
    server.http.get("/models")
    assert server.predict(PATIENT, "short-lived").status_code == 404
    assert server.predict(PATIENT, "short-lived", key("f")).json() == first.json()


def test_a_batch_can_be_retried(server):
    body = {"model": "readmission", "records": [{"inputs": PATIENT, "encounter_id": "whole"}] * 300}
    first, again = (server.http.post("/predict/batch", json=body, headers=key("g")) for _ in range(2))
    assert again.json() == first.json()
    assert len(server.logged("1", "encounter_id = 'whole'")) == 300


def test_a_batch_that_was_wholly_refused_does_not_use_up_its_key(server):
    for age, field in ((-1, "error"), (71, "risk")):
        body = {"model": "readmission", "records": [{"inputs": PATIENT | {"age": age}}]}
        assert field in server.http.post("/predict/batch", json=body, headers=key("h")).json()["results"][0]

import json
import socket
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from clinigate.contracts.eligibility import Eligibility
from tests.handmade import PATIENT, go_live, true_risk


def faults(response, status=422):
    assert response.status_code == status, response.text
    assert response.headers["content-type"] == "application/problem+json"
    assert response.json()["status"] == status
    return {error["field"]: error["detail"] for error in response.json()["errors"]}


def test_the_answer_has_the_documented_shape(server):
    response = server.predict(PATIENT)
    answer = response.json()
    assert response.status_code == 200
    assert answer.pop("prediction_id")
    risk = pytest.approx(true_risk(PATIENT), abs=1e-6)
    assert answer == {"model": "readmission", "version": 1, "risk": risk, "flagged": True, "warnings": []}


def test_the_validated_threshold_is_served_and_not_the_manifests(server):
    between = PATIENT | {"age": 55}
    assert 0.2 < true_risk(between) < 0.3
    assert server.predict(between).json()["flagged"] is False


def test_a_risk_equal_to_the_threshold_is_flagged(server):
    go_live(server.home, name="on-the-line", threshold=server.predict(PATIENT).json()["risk"])
    assert server.predict(PATIENT, "on-the-line").json()["flagged"] is True


@given(st.permutations(list(PATIENT)))
def test_key_order_does_not_change_the_risk(server, order):
    risk = server.predict({name: PATIENT[name] for name in order}).json()["risk"]
    assert risk == pytest.approx(true_risk(PATIENT), abs=1e-6)


@pytest.mark.parametrize("unit", ["umol/L", "\N{MICRO SIGN}mol/l", " UMOL/L"])
def test_a_value_may_carry_a_unit(server, unit):
    answer = server.predict(PATIENT | {"creatinine": {"value": 97, "unit": unit}}).json()
    assert answer["risk"] == pytest.approx(true_risk(PATIENT | {"creatinine": 97 / 88.4}), abs=1e-6)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(
            ("age", value)
            for value in (-999, float("nan"), float("inf"), "high", "71", None, True, 71.5, [71], 10**400)
        ),
        ("creatinine", 97),
        ("creatinine", float("nan")),
        ("creatinine", {"value": 1, "unit": "furlongs"}),
        ("creatinine", {"value": 97, "units": "umol/L"}),
        ("creatinine", {"value": 1, "unit": "umol/L"}),
        ("heart_failure", "no"),
        ("heart_failure", 2),
        ("ward", "roof"),
        ("ward", 1),
        ("agee", 71),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_input_is_refused_by_name(server, name, value):
    body = json.dumps({"model": "readmission", "inputs": PATIENT | {name: value}})
    assert list(faults(server.http.post("/predict", content=body))) == [f"inputs.{name}"]


def test_every_fault_is_named_at_once_with_its_remedy(server):
    found = faults(server.predict({"age": -1, "ward": "roof"}))
    assert "0 to 120 years" in found["inputs.age"]
    assert "medical, surgical" in found["inputs.ward"]
    assert "required" in found["inputs.heart_failure"]


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("age", 71),
        ("as_of", 20250131),
        ("as_of", "31/01/2025"),
        ("as_of", "0001-01-01T00:00:00Z"),
        ("patient_id", "x" * 129),
        ("patient_id", True),
        ("attributes", ["F"]),
    ],
)
def test_a_bad_field_of_the_request_is_refused_by_name(server, field, value):
    assert list(faults(server.predict(PATIENT, **{field: value}))) == [field]


@pytest.mark.parametrize("body", [b"", b"{", b"\xff\xfe", b"[" * 100_000, b'{"model": "\\ud800"}'], ids=len)
def test_a_body_that_is_not_json_is_400(server, body):
    assert faults(server.http.post("/predict", content=body), 400) == {}


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["value", "unit", "x"]), inner)
    ),
    max_leaves=4,
)


@given(
    st.dictionaries(st.sampled_from(list(PATIENT)), JSON, max_size=1),
    st.dictionaries(
        st.sampled_from(["patient_id", "as_of", "attributes", "inputs", "model"]), JSON, max_size=1
    ),
)
def test_no_json_makes_the_server_fail(server, inputs, fields):
    body = json.dumps({"model": "readmission", "inputs": PATIENT | inputs} | fields)
    assert server.http.post("/predict", content=body).status_code in (200, 404, 422)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"age": 7}, "18 to 95 years"),
        ({"ward": "burns"}, "ward has a level"),
        ({"creatinine": None}, "creatinine is missing"),
    ],
)
def test_an_unusual_patient_is_scored_with_a_warning(server, change, words):
    answer = server.predict(PATIENT | change).json()
    assert answer["risk"] == pytest.approx(true_risk(PATIENT | change), abs=1e-6)
    assert [words in warning for warning in answer["warnings"]] == [True]


def test_a_simulated_model_says_so(server):
    go_live(server.home, name="made-up", simulated=True)
    assert "simulated patients" in server.predict(PATIENT, "made-up").json()["warnings"][0]


def test_patients_outside_the_validated_group_get_a_warning(server):
    rules = [Eligibility(column="age", min=50), Eligibility(column="service", drop=["obstetrics"])]
    go_live(server.home, name="over-fifty", eligibility=rules)

    def warnings(age, **attributes):
        return " ".join(
            server.predict(PATIENT | {"age": age}, "over-fifty", attributes=attributes).json()["warnings"]
        )

    assert warnings(50, service="Cardiology") == ""
    assert "age is at least 50" in warnings(49, service="Cardiology")
    assert "outside the group" in warnings(60, service="Obstetrics")
    assert "cannot be checked without service" in warnings(60)


def test_one_bad_request_among_many_fails_alone_and_no_risk_goes_astray(server):
    go_live(server.home, name="brittle", fails_at_age=33)
    patients = [
        PATIENT | {"age": -999 if n % 7 == 0 else 20 + n % 70, "creatinine": 0.5 + n / 100}
        for n in range(400)
    ]
    with ThreadPoolExecutor(24) as pool:
        responses = list(pool.map(lambda inputs: server.predict(inputs, "brittle"), patients))
    for inputs, response in zip(patients, responses, strict=True):
        assert response.status_code == {-999: 422, 33: 500}.get(inputs["age"], 200)
        if response.is_success:
            assert response.json()["risk"] == pytest.approx(true_risk(inputs), abs=1e-6)


def test_a_batch_keeps_order_and_a_bad_record_gets_its_own_error(server):
    patients = [PATIENT | {"age": 18 + n % 70} for n in range(10_000)]
    records = [{"inputs": inputs, "encounter_id": f"batch-{n}"} for n, inputs in enumerate(patients)]
    records[3], records[9] = {"inputs": PATIENT | {"age": "high"}}, 7
    results = server.http.post("/predict/batch", json={"model": "readmission", "records": records}).json()[
        "results"
    ]
    assert results[3]["error"]["errors"][0]["field"] == "inputs.age"
    assert results[9]["error"]["status"] == 422
    good = [n for n in range(10_000) if n not in (3, 9)]
    assert [results[n]["risk"] for n in good] == pytest.approx(
        [true_risk(patients[n]) for n in good], abs=1e-6
    )
    logged = dict(server.logged("encounter_id, prediction_id", "encounter_id LIKE 'batch-%'"))
    assert logged == {f"batch-{n}": results[n]["prediction_id"] for n in good}


def test_the_limits_of_a_batch(server):
    def send(count):
        return server.http.post("/predict/batch", json={"model": "readmission", "records": [{}] * count})

    assert send(0).json() == {"results": []}
    assert "10,000" in faults(send(10_001), 413)["records"]


def test_an_unknown_model_route_or_method_is_a_problem_document(server):
    assert "readmission" in faults(server.predict(PATIENT, "readmision"), 404)["model"]
    assert faults(server.http.get("/nowhere"), 404) == {}
    assert faults(server.http.get("/predict"), 405) == {}
    assert faults(server.http.post("/models"), 405) == {}


@pytest.mark.parametrize("path", ["/predict", "/predict/batch"])
def test_a_100_mb_body_is_refused_before_it_is_sent(server, path):
    url = urlsplit(server.address)
    with socket.create_connection((url.hostname, url.port), timeout=10) as connection:
        head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {server.key}\r\n"
        connection.sendall(f"{head}Content-Length: {100 << 20}\r\n\r\n".encode())
        assert connection.recv(1024).startswith(b"HTTP/1.1 413")


def test_a_100_mb_body_of_undeclared_length_is_not_kept(server):
    process, peak = psutil.Process(server.process.pid), []

    def megabytes():
        for _ in range(100):
            peak.append(process.memory_info().rss)
            yield b" " * (1 << 20)

    assert faults(server.http.post("/predict", content=megabytes()), 413) == {}
    assert max(peak) - peak[0] < 20 << 20


def test_a_key_sent_twice_is_refused_by_name(server):
    body = json.dumps({"model": "readmission", "inputs": PATIENT}).replace(
        '"age": 71', '"age": 71, "age": 20'
    )
    response = server.http.post("/predict", content=body)
    assert (response.status_code, '"age"' in response.json()["detail"]) == (400, True)


@pytest.mark.parametrize("time", ["20250131123000-0500", "2025-01-31+02:00", "9999-12-31T23:59:59Z"])
def test_a_time_that_could_be_misread_is_refused(server, time):
    assert list(faults(server.predict(PATIENT, as_of=time))) == ["as_of"]


@pytest.mark.parametrize(
    ("value", "warned"), [(True, 1), (1, 1), ("Y", 1), ("YES", 1), ("no", 0), (False, 0)]
)
def test_an_attribute_is_matched_to_a_rule_as_a_files_column_is(server, value, warned):
    name = f"hospice-{str(value).lower()}"
    go_live(server.home, name=name, eligibility=[Eligibility(column="hospice", drop=["yes"])])
    assert len(server.predict(PATIENT, name, attributes={"hospice": value}).json()["warnings"]) == warned


def test_a_body_of_empty_objects_is_refused_unparsed(server):
    body = b'{"model": "readmission", "records": [' + b"{}," * 5_000_000 + b"{}]}"
    assert "objects" in server.http.post("/predict/batch", content=body).json()["detail"]


def test_a_load_balancer_may_probe_with_head(server):
    assert server.http.head("/health/ready").status_code == 200

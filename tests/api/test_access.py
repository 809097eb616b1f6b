import pytest

from clinigate import sdk
from tests.handmade import PATIENT
from tests.servers import eventually

ONE = {"model": "readmission", "inputs": PATIENT}
MANY = {"model": "readmission", "records": [{"inputs": PATIENT}]}


@pytest.mark.parametrize(
    ("role", "statuses"),
    [
        (None, [401, 401, 401, 401, 401]),
        ("wrong", [401, 401, 401, 401, 401]),
        ("predict", [200, 200, 404, 200, 200]),
        ("analyst", [403, 403, 200, 200, 200]),
        ("admin", [200, 200, 200, 200, 200]),
    ],
)
def test_each_role_on_each_route(server, role, statuses):
    someone_elses = server.predict(PATIENT).json()["prediction_id"]
    fixed = {None: {"Authorization": ""}, "wrong": {"Authorization": f"Bearer {server.key[:-1]}"}}
    headers = fixed.get(role) or server.bearer(role)
    responses = [
        server.http.post("/predict", json=ONE, headers=headers),
        server.http.post("/predict/batch", json=MANY, headers=headers),
        *(
            server.http.get(path, headers=headers)
            for path in (f"/predictions/{someone_elses}", "/models", "/metrics")
        ),
    ]
    assert [response.status_code for response in responses] == statuses
    assert all(
        found.headers["www-authenticate"] == "Bearer" for found in responses if found.status_code == 401
    )


def test_a_revoked_key_stops_working_without_a_restart(server):
    headers = {"Authorization": f"Bearer {sdk.create_key('leaver', 'predict', home=server.home).key}"}
    assert server.predict(PATIENT, headers=headers).status_code == 200
    sdk.revoke_key("leaver", home=server.home)
    assert eventually(lambda: server.predict(PATIENT, headers=headers).status_code == 401, seconds=5)


def test_keys_from_the_command_line_are_never_stored_or_shown_again(cli, home):
    key = cli("keys", "create", "ehr", "--role", "predict", "--json").json["key"]
    assert "in use" in cli("keys", "create", "ehr", "--role", "admin", status=2).stderr
    cli("keys", "revoke", "ehr")
    listed = cli("keys", "list", "--json")
    assert listed.json["keys"][0]["revoked_at"]
    assert key not in listed.stdout
    assert not any(key.encode() in file.read_bytes() for file in home.rglob("*") if file.is_file())


def test_a_prediction_reads_back_as_it_was_sent(server):
    sent = {
        "patient_id": "007",
        "encounter_id": 12,
        "as_of": "2025-01-31T23:30:00-05:00",
        "attributes": {"sex": "F"},
    }
    answer = server.predict(PATIENT, **sent).json()
    read = server.http.get(f"/predictions/{answer['prediction_id']}")
    expected = answer | sent | {"encounter_id": "12", "as_of": "2025-02-01T04:30:00Z", "inputs": PATIENT}
    assert {field: read.json()[field] for field in expected} == expected
    assert read.headers["cache-control"] == "no-store"


def test_patient_data_reaches_no_process_log_or_metric(server):
    marker = "MARKER-4417"
    server.predict(
        PATIENT, patient_id=marker, attributes={marker: marker}, headers={"Idempotency-Key": marker}
    )
    server.predict(PATIENT | {"ward": marker, marker: 1})
    server.predict(PATIENT, marker)
    server.http.post("/predict", content="{" + marker)
    server.http.get(f"/predictions/{marker}?patient={marker}")
    assert server.logged("1", "patient_id = ?", marker)
    assert marker not in server.http.get("/metrics").text + server.output.read_text()

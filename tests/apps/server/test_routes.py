import io
import json
import logging
import socket
import subprocess
import sys
from pathlib import Path

import jax
import pandas as pd
import pytest

import rafa_jax as rafa
from rafa_jax._src.apps.cli.commands import predictions_csv
from rafa_jax._src.apps.cli.main import main
from rafa_jax._src.apps.server.service import Service
from rafa_jax._src.apps.server.warming import rehearsals
from tests import clinic
from tests.apps.server.serving import MAX_BYTES, connected, serving
from tests.helpers import Teacher
from tests.model.test_rules import build

TABLE = clinic.patients(8, seed=2)[0].round(3)
ROWS = json.loads(TABLE.to_json(orient="records"))
JSON = {"Content-Type": "application/json"}
RELEASED = Path(__file__).parents[2] / "released/models/table_tree"


@pytest.fixture(scope="module")
def client(address):
    with connected(address) as client:
        yield client


def post(client, route="/case", **body):
    return client.post(route, json=body).raise_for_status().json()


def walked(client, row, **start):
    columns = {name: about["columns"] for name, about in client.get("/model").json()["schema"].items()}
    reply = post(client, **start)
    while (feature := reply["next_feature"]) is not None:
        value = {column["name"]: row[column["name"]] for column in columns[feature]}
        reply = post(client, case=reply["case"], feature=feature, value=value, explain=True)
    return reply


def test_a_case_walked_over_http_gets_the_batchs_answer(client, model):
    result = model.acquire(TABLE)
    for i, row in enumerate(ROWS):
        reply = walked(client, row)
        found = [reply[key] for key in ("prediction", "spent", "stop_reason", "is_ood")]
        assert found == [result.prediction[i], result.spent[i], result.stop_reason[i], result.is_ood[i]]
        assert reply["probabilities"] == pytest.approx(result.probabilities[i], abs=1e-4)
        assert model.resume(reply["case"]).spent == reply["spent"]


def test_predict_gives_the_fields_of_the_command(client, model, tmp_path):
    TABLE.to_csv(tmp_path / "rows.csv", index=False)
    (lines,) = predictions_csv(model, tmp_path / "rows.csv", [], {}, probabilities=True)
    expected = pd.read_csv(io.StringIO(lines))
    found = pd.DataFrame(post(client, "/predict", rows=ROWS, probabilities=True)["rows"])
    pd.testing.assert_frame_equal(found, expected)


def test_known_unavailable_and_undo(client):
    start = post(client, known={"age": 50})
    skipped = post(client, case=json.loads(start["case"]), feature="iron", unavailable=True)
    assert [(line["kind"], line["price"]) for line in skipped["history"]] == [("known", 0), ("unavailable", 0)]
    assert post(client, case=skipped["case"], undo=True) == start


def test_a_free_value_joins_a_case_at_any_point_and_leaves_its_rules_and_name(client, model):
    bought = post(client, case=model.start(1.7).to_json(), feature="iron", value=1.5, name="A 17")
    added = post(client, case=bought["case"], feature="age", value=50, free=True)
    assert added["case"] == model.start(1.7, {"age": 50}).observe("iron", 1.5).named("A 17").to_json()
    assert (added["budget"], added["spent"], added["name"]) == (1.7, 1.2, "A 17")
    assert post(client, case=added["case"], forget="Age") == bought


@pytest.mark.parametrize(("value", "doubted"), [(1, False), ("no", False), (0.5, True), (-0.4, True), ("F", True)])
def test_a_test_that_is_0_or_1_doubts_anything_else(other_address, value, doubted):
    with connected(other_address) as client:
        assert bool(post(client, known={"salt": value})["history"][0]["doubts"]) == doubted


def test_the_openapi_examples_are_accepted(client):
    about = client.get("/openapi.json").json()
    example = about["paths"]["/predict"]["post"]["requestBody"]["content"]["application/json"]["example"]
    reply = post(client, "/predict", **example)
    assert len(reply["rows"]) == 1 and not reply["notices"]
    assert post(client, **about["components"]["schemas"]["Turn"]["examples"][0])["next_feature"]


@pytest.mark.parametrize(
    ("body", "field", "message"),
    [
        ({"feature": "irn", "value": 1}, ["feature"], "Did you mean 'iron'"),
        ({"feature": "ratio", "value": 1}, ["feature"], "requires"),
        ({"feature": ["iron"], "value": 1}, ["feature"], "name of a feature"),
        ({"feature": "iron", "value": "high"}, ["value"], "'iron' takes a finite number"),
        ({"feature": "iron", "value": float("inf")}, ["value"], "finite number"),
        ({"feature": "iron", "value": 10**400}, ["value"], "finite number"),
        ({"feature": "iron", "value": [1]}, ["value"], "takes one value"),
        ({"feature": "ward", "value": "\ud800"}, ["value"], "surrogates"),
        ({"feature": "iron"}, ["value"], "Give the value"),
        ({"feature": "iron", "value": 1, "unavailable": True}, ["value"], "either"),
        ({"value": 1}, ["feature"], "Name the feature"),
        ({"feature": "iron", "valeu": 1}, ["valeu"], "not permitted"),
        ({"undo": True}, ["undo"], "nothing to undo"),
        ({"forget": "age"}, ["forget"], "not given as known"),
        ({"feature": "age", "unavailable": True, "free": True}, ["free"], "either"),
        ({"feature": "age", "value": "old", "free": True}, ["value"], "finite number"),
        ({"name": 7}, ["name"], "string"),
        ({"known": {"age": 3}}, ["known"], "starts a case"),
        ({"case": None, "known": {"age": "old"}}, ["known", "age"], "finite number"),
        ({"case": None, "feature": "iron", "value": 1}, ["case"], "Give the case"),
        ({"case": "[" * 5000}, ["case"], "damaged"),
        ({"case": {"history": 3}}, ["case"], "damaged"),
        ({"rows": []}, ["rows"], "at least 1"),
        ({"rows": [ROWS[0], {"agee": 1}]}, ["rows", 1, "age"], "Did you mean 'agee'"),
        ({"rows": [ROWS[0] | {"age": [1]}]}, ["rows", 0, "age"], "one number or text"),
        ({"rows": [ROWS[0] | {"Age": 1}]}, ["rows", 0, "Age"], "twice"),
        ({"rows": [ROWS[0], ROWS[1] | {"age": "old"}]}, ["rows"], "Row 1, column 'age'"),
        ({"rows": ROWS, "known": ["sex"]}, ["known"], "no feature"),
    ],
)
def test_bad_input_gets_a_422_that_names_the_field(client, body, field, message):
    route, body = ("/predict", body) if "rows" in body else ("/case", {"case": post(client)["case"]} | body)
    response = client.post(route, content=json.dumps(body), headers=JSON)
    assert response.status_code == 422
    (problem,) = response.json()["detail"]
    assert problem["loc"] == ["body", *field] and message in problem["msg"]


@pytest.mark.parametrize(("content", "headers"), [(b"{", JSON), (b'"\xff"', JSON), (b"[]", JSON), (b"{}", {})])
def test_a_body_that_is_no_json_object_is_told_so(client, content, headers):
    response = client.post("/case", content=content, headers=headers)
    assert response.status_code == 422 and "application/json" in response.text


def test_a_case_with_half_a_character_is_refused(client, model):
    response = client.post("/case", json={"case": model.start().named("\ud800").to_json()})
    assert response.status_code == 422 and "damaged" in response.text


def test_a_case_from_another_model_is_refused(client):
    response = client.post("/case", json={"case": build("greedy_mixture").start().to_json()})
    assert response.status_code == 422 and "another model" in response.text


def test_a_long_body_gets_a_413_before_it_is_sent_or_once_it_passes_the_limit(client):
    with socket.create_connection(("127.0.0.1", client.base_url.port), timeout=30) as connection:
        connection.sendall(b"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: 1000000000\r\n\r\n")
        assert connection.recv(12) == b"HTTP/1.1 413"
    response = client.post("/predict", content=iter([b" " * 1000] * 60), headers=JSON)
    assert response.status_code == 413 and f"{MAX_BYTES:,} bytes" in response.text
    assert client.post("/case", content=b"{}".ljust(MAX_BYTES), headers=JSON).status_code == 200


def test_no_value_reaches_the_log(client, caplog, monkeypatch):
    secret = "".join(["pri", "vate"])  # A traceback quotes this file's lines.

    def fail(*arguments):
        raise KeyError(secret)

    with caplog.at_level(logging.INFO):
        assert secret in post(client, "/predict", rows=[ROWS[0] | {"ward": secret}])["notices"][0]
        monkeypatch.setattr(Service, "_standing", fail)
        assert client.post("/case", json={}).status_code == 500
    assert "KeyError" in caplog.text and secret not in caplog.text


def test_a_port_that_is_taken_is_one_line(client, capsys):
    assert main(["serve", str(RELEASED), "--port", str(client.base_url.port)]) == 2
    assert "choose another --port" in capsys.readouterr().err


@pytest.mark.slow
def test_after_warming_no_request_compiles_even_for_a_numeric_target():
    table = clinic.patients(500)[0].dropna(subset="iron")
    model = rafa.fit(table, "iron", budget=3, error_cost=30, method=Teacher(), informative_blanks=True)
    jax.clear_caches()
    for request in rehearsals(Service(model, model._schema, {})):
        request()
    events = []
    jax.monitoring.register_event_duration_secs_listener(lambda event, *_, **__: events.append(event))
    with serving(model) as address, connected(address) as client:
        replies = [walked(client, row) for row in ROWS]
        assert walked(client, ROWS[0], known={"age": 5000, "salt": 90})["is_ood"]
        found = post(client, "/predict", rows=ROWS * 5, causes=True)["rows"]
        post(client, "/predict", rows=ROWS[:1], known=["age"], causes=True)
    assert not [event for event in events if "compile" in event]
    for reply, row in zip(replies, found, strict=False):
        expected = [row["prediction"], row["low"], row["high"]]
        assert [reply["prediction"], *reply["interval"]] == pytest.approx(expected, rel=1e-3)


@pytest.mark.slow
def test_the_command_listens_on_loopback_takes_rules_and_logs_no_request():
    command = [Path(sys.executable).with_name("rafa"), "serve", RELEASED, "--port=0", "--budget=0.5"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as server:
        try:
            address = next(line for line in server.stdout if line.startswith("Serving")).split()[-1]
            assert address.startswith("http://127.0.0.1:")
            with connected(address) as client:
                assert client.get("/model?age=77").json()["budget"] == 0.5
                assert walked(client, ROWS[0])["spent"] <= 0.5
        finally:
            server.terminate()
        assert server.stdout.read() == ""

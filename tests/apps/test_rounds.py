"""Rounds and amendments in the commands and the routes."""

import io
import json
from pathlib import Path

import pandas as pd
import pytest

from rafa_jax._src.apps.cli.main import main
from tests.apps.server.serving import connected, serving
from tests.model.test_rounds import WHOLE, in_rounds


@pytest.fixture
def run(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    in_rounds().save("model")

    def run(*arguments, typed="", status=0):
        monkeypatch.setattr("sys.stdin", io.StringIO(typed))
        assert main(arguments) == status
        return capsys.readouterr()

    return run


def recorded():
    return {entry["feature"]: entry["value"] for entry in json.loads(Path("case.json").read_text())["history"]}


def test_ask_takes_a_rounds_results_in_any_order_over_several_sittings(run):
    said = run("ask", "model", "--rounds", "1", typed="later\n0.5\nunavailable\nwhy\nsave\n").err
    assert "Round 1 of at most 1. Order together, for 1.7: iron (price 1.2" in said and "Still pending: iron" in said
    assert "salt waits for the rest of its round" in said and recorded() == {"salt": "0.5", "age": None}
    run("ask", "model", "--resume", "case.json", typed="amend iron\namend SALT\n0.7\n1.5\nquit\n")
    assert recorded() == {"salt": "0.7", "age": None, "iron": "1.5"}
    done = run("ask", "model", "--resume", "case.json", "--amend", "age=61", typed="east\n2\n").out
    assert recorded()["age"] == "61" and "Bill: 1.7." in done and "no round of tests is left" in done
    assert "nothing to amend" in run("ask", "model", "--amend", "age=61", status=2).err


def test_predict_gives_each_purchases_round(run):
    WHOLE[:3].to_csv("rows.csv", index=False)
    answers = pd.read_csv(io.StringIO(run("predict", "model", "rows.csv").out))
    assert (answers.bought[0], answers["round"][0]) == ("iron&salt&ratio&age&ward", "0&0&0&1&1")


def test_the_routes_hold_results_back_amend_them_and_take_a_pending_test_as_known():
    with serving(in_rounds(), rounds=1) as address, connected(address) as client:

        def post(reply=None, status=200, **body):
            response = client.post("/case", json=body | ({"case": reply["case"]} if reply else {}))
            assert response.status_code == status
            return response.json()

        first = post()
        assert (first["next_features"], first["round"], first["round_price"]) == (
            ["iron", "salt", "age", "ward"],
            0,
            1.7,
        )
        reply = post(post(first, feature="salt", value=9), feature="salt", value=0.5, amend=True)
        assert reply["probabilities"] == first["probabilities"] and (reply["spent"], reply["round_price"]) == (0.8, 0.9)
        assert [(line["value"], line["held"], line["amended"]) for line in reply["history"]] == [(0.5, True, True)]
        reply = post(reply, feature="iron", value=1, free=True)
        assert reply["next_features"] == ["age", "ward"] and reply["spent"] == 0.8
        assert post(reply, 422, feature="salt", value="x", amend=True)["detail"][0]["loc"] == ["body", "value"]
        assert post(reply, 422, feature="age", value=50, amend=True)["detail"][0]["loc"] == ["body", "amend"]

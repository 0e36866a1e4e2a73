"""Under which names and paths the server answers, and for how long it waits."""

import socket
import time

import pytest

from rafa_jax._src.apps.cli.main import main
from rafa_jax._src.apps.server import listening
from rafa_jax._src.apps.server.service import Service
from tests.apps.server.serving import connected, serving

POST = b"POST /case HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n"


def test_only_known_host_names_are_answered(model):
    known = ["localhost:80", "LOCALHOST.", "127.0.0.1:1", "[::1]:8000", "rafa.test", "Rafa.test:443", "a.ward.test"]
    unknown = ["other.test", "localhost.other.test", "127.0.0.1.other.test", "x@localhost", "localhost/x", "[", ""]
    with serving(model, allowed_hosts=["rafa.test:8443", "*.ward.test"]) as address, connected(address) as client:
        assert {client.get("/model", headers={"Host": host}).status_code for host in known} == {200}
        for host in unknown:
            for path in ("/", "/model", "/form/form.js"):
                response = client.get(path, headers={"Host": host, "X-Forwarded-Host": "localhost"})
                assert response.status_code == 400 and "--allowed_hosts" in response.text


@pytest.mark.parametrize("root", ["/lab/rafa", "/model", "/form"])
def test_a_proxy_may_take_the_root_path_off_or_leave_it_on(model, root):
    marks = {
        "/": f'<base href="{root}/">',
        "/model": '"classes"',
        "/form/form.js": "import",
        "/docs": f"{root}/openapi",
    }
    with serving(model, root) as address, connected(address) as client:
        for path, mark in marks.items():
            assert mark in client.get(path).text and mark in client.get(root + path).text
        assert client.get("/openapi.json").json()["servers"] == [{"url": root}]


@pytest.mark.parametrize(
    "sent",
    [
        b"",
        b"POST /case HT",
        POST % 100 + b"{",
        POST % 10**9,
        b"GET /model HTTP/1.1\r\nHost: localhost\r\n\r\n" + POST % 9,
    ],
    ids=["nothing", "headers", "body", "refused body", "second request"],
)
def test_a_request_that_stalls_is_dropped(address, monkeypatch, caplog, sent):
    monkeypatch.setattr(listening, "PATIENCE_SECONDS", 0.1)
    with socket.create_connection(("127.0.0.1", int(address.rpartition(":")[2])), timeout=60) as connection:
        connection.sendall(sent)
        assert b"422" not in connection.makefile("rb").read()[:12]  # It returns once the server has closed.
    assert not caplog.records


def test_a_client_that_waits_for_its_answer_is_not_dropped(address, monkeypatch):
    advance = Service.advance

    def slowly(*arguments):
        time.sleep(1)
        return advance(*arguments)

    monkeypatch.setattr(listening, "PATIENCE_SECONDS", 0.7)
    monkeypatch.setattr(Service, "advance", slowly)
    with connected(address) as client:
        assert client.post("/case", json={}).status_code == 200


@pytest.mark.parametrize("option", ["--root_path=/a b", "--root_path=/..", "--allowed_hosts=https://rafa.test/"])
def test_a_bad_path_or_name_is_refused_at_once(option, capsys):
    assert main(["serve", "absent", option]) == 2 and option.partition("=")[0] in capsys.readouterr().err

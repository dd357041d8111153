"""The token that `serve` makes: who gets in, who finds it, and who never sees it."""

import os
import stat
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest

from scorefield_service import own_token
from scorefield_service.client import Client, ServiceError
from tests.service.helpers import HMC, assert_problem

pytestmark = pytest.mark.xdist_group("one server with its own token")
EMPTY_PAGE = b'{"items": [], "total": 0}'


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("serving") / "data"


@pytest.fixture(scope="module")
def server(start_for_module, folder):
    server = start_for_module("serve", "--port", 0, "--workers", 0, "--data-dir", folder)
    server.expect("Serving at")
    return server


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@contextmanager
def other_server(port=0, answer_headers=lambda _: {}):
    """A server on loopback that is not the token's. It gives its URL, and the headers of the requests that it gets."""
    received = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            received.append(self.headers)
            self.send_response(200)
            for name, value in (answer_headers(self.headers) | {"Content-Length": len(EMPTY_PAGE)}).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(EMPTY_PAGE)

    with ThreadingHTTPServer(("127.0.0.1", port), Handler) as other:
        threading.Thread(target=other.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{other.server_port}", received
        finally:
            other.shutdown()


def test_by_default_only_the_token_lets_in_and_only_its_user_can_read_it(server, folder):
    token = (folder / "token").read_text()
    assert server.page == f"{server.url}/?token={token}"
    assert [mode(folder), mode(folder / "token"), mode(server.log)] == [0o700, 0o600, 0o600]
    with httpx.Client(base_url=server.url, trust_env=False) as anyone:
        assert_problem(anyone.get("/v1/jobs"), 401, "the file token in the data folder")
        assert_problem(anyone.delete("/v1/models/any"), 401, "Authorization: Bearer")
        assert token not in anyone.get("/").text
        answer = anyone.get("/healthz", headers={own_token.CHALLENGE_HEADER: "any"})
        for public in (answer.headers[own_token.PROOF_HEADER], answer.headers[own_token.START_HEADER]):
            assert_problem(anyone.get("/v1/jobs", headers={"Authorization": f"Bearer {public}"}), 401, "wrong")
        assert anyone.get("/v1/jobs", headers={"Authorization": f"Bearer {token}"}).status_code == 200


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_a_client_in_any_folder_finds_it(server, host, tmp_path, monkeypatch, ensemble_file):
    monkeypatch.chdir(tmp_path)
    own_token.keep_token(tmp_path)
    monkeypatch.setenv("SCOREFIELD_DATA_DIR", str(tmp_path))  # another service's
    monkeypatch.setenv("HTTP_PROXY", server.url.replace("http", "https"))  # which would fail
    with Client(server.url.replace("127.0.0.1", host), patience=0) as client:
        assert client.job(client.submit(HMC).id).status == "queued"
        assert client.upload_ensemble(ensemble_file).ready


def test_the_jobs_command_finds_it(server, start):
    command = start("jobs", "list", "--url", server.url)
    assert command.process.wait(170) == 0, command.log.read_text()


def test_without_the_link_a_client_needs_the_data_folder(server, folder, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    with Client(server.url) as client, pytest.raises(ServiceError, match="the file token in the data folder"):
        client.jobs()
    monkeypatch.setenv("SCOREFIELD_DATA_DIR", str(folder))
    with Client(server.url) as client:
        assert client.workers() == []


def test_a_token_given_to_the_client_wins(server, monkeypatch):
    monkeypatch.setenv("SCOREFIELD_API_TOKEN", "another")
    with Client(server.url) as client, pytest.raises(ServiceError, match="token is wrong"):
        client.jobs()


def test_a_server_that_passes_on_the_real_proof_gets_nothing(server, folder, monkeypatch):
    def real_answer(headers):
        challenge = {own_token.CHALLENGE_HEADER: headers.get(own_token.CHALLENGE_HEADER, "none")}
        answer = httpx.get(f"{server.url}/healthz", headers=challenge, trust_env=False)
        return {name: answer.headers[name] for name in (own_token.PROOF_HEADER, own_token.START_HEADER)}

    monkeypatch.setenv("SCOREFIELD_DATA_DIR", str(folder))
    with other_server(answer_headers=real_answer) as (url, received), Client(url) as client:
        client.jobs()
    assert [headers["Authorization"] for headers in received] == [None, None]


def test_another_node_with_the_same_home_and_port_gets_nothing(server, folder, monkeypatch):
    monkeypatch.setenv("SCOREFIELD_DATA_DIR", str(folder))
    monkeypatch.setattr("socket.gethostname", lambda: "another-node")
    with Client(server.url) as client, pytest.raises(ServiceError, match="send the header"):
        client.jobs()


def test_another_host_gets_neither_a_challenge_nor_a_token(server, folder, monkeypatch):
    received = []

    def answer(_, request):
        received.append(request.headers)
        return httpx.Response(200, content=EMPTY_PAGE)

    monkeypatch.setattr(httpx.HTTPTransport, "handle_request", answer)
    monkeypatch.setenv("SCOREFIELD_DATA_DIR", str(folder))
    with Client(server.url.replace("127.0.0.1", "localhost.example")) as client:
        client.jobs()
    (headers,) = received
    assert not {"authorization", own_token.CHALLENGE_HEADER.lower()} & headers.keys()


def test_the_token_outlives_its_server_and_whoever_takes_the_port_never_sees_it(start, tmp_path):
    first = start("serve", "--port", 0, "--workers", 0, "--data-dir", tmp_path)
    port, token = httpx.URL(first.url).port, (tmp_path / "token").read_text()
    with first.client() as plain, Client(first.url) as client:
        job = client.submit(HMC)
        start_name = plain.get("/", headers={own_token.CHALLENGE_HEADER: "any"}).headers[own_token.START_HEADER]
        old_key = {"Authorization": f"Bearer {own_token.key(token, start_name)}"}
        assert plain.get("/v1/jobs", headers=old_key).status_code == 200
        first.kill()
        with other_server(port) as (_, received):
            client.jobs()
        assert [headers["Authorization"] for headers in received] == [None, None]

        assert start("serve", "--port", port, "--workers", 0, "--data-dir", tmp_path).page == first.page
        assert client.job(job.id).id == job.id
        assert_problem(plain.get("/v1/jobs", headers=old_key), 401, "wrong")


@pytest.mark.parametrize("harm", ["readable", "empty", "edited", "foreign"])
def test_a_token_that_is_no_secret_is_replaced(tmp_path, harm, monkeypatch):
    first, file = own_token.keep_token(tmp_path), tmp_path / "token"
    assert own_token.keep_token(tmp_path) == first
    if harm == "readable":
        file.chmod(0o640)
    elif harm == "foreign":
        monkeypatch.setattr(os, "geteuid", lambda: file.stat().st_uid + 1)
    else:
        file.write_text("" if harm == "empty" else "password")
    assert not list(own_token.find_tokens(tmp_path, ("127.0.0.1", 0)))
    second = own_token.keep_token(tmp_path)
    assert (second != first, len(second), file.read_text(), mode(file)) == (True, 64, second, 0o600)


def test_a_given_token_wins_and_is_neither_shown_nor_stored_nor_proved(start, tmp_path):
    own = own_token.keep_token(tmp_path)
    server = start("serve", "--example", "--port", 0, "--workers", 0, "--data-dir", tmp_path, api_token="hunter2")
    server.expect(f"The example study is {server.url}/#")
    with server.client() as client:
        assert_problem(client.get("/v1/jobs", headers={"Authorization": f"Bearer {own}"}), 401, "SCOREFIELD_API_TOKEN")
        assert own_token.PROOF_HEADER not in client.get("/", headers={own_token.CHALLENGE_HEADER: "any"}).headers
    assert not [
        path for path in (server.log, *tmp_path.iterdir()) if path.is_file() and b"hunter2" in path.read_bytes()
    ]


def test_no_token_lets_in_every_local_program(start, tmp_path):
    arguments = ("serve", "--no-token", "--port", 0, "--workers", 0, "--data-dir", tmp_path)
    server = start(*arguments)
    assert (server.page, (tmp_path / "token").exists()) == (f"{server.url}/", False)
    with server.client() as plain, Client(server.url) as client:
        assert client.jobs().total == plain.get("/v1/jobs").json()["total"] == 0
        assert plain.get("/v1/jobs", headers={"Host": "rebound.example"}).status_code == 403
    contradicted = start(*arguments, api_token="secret")
    contradicted.expect("Error: --no-token contradicts SCOREFIELD_API_TOKEN")
    assert contradicted.process.wait(30) == 2


def test_a_data_folder_that_others_could_read_is_made_private(start, tmp_path):
    (folder := tmp_path / "data").mkdir()
    folder.chmod(0o755)
    start("serve", "--port", 0, "--workers", 0, "--data-dir", folder).expect("Serving at")
    assert mode(folder) == 0o700

"""Downloads, from a mock of the hub on loopback."""

import hashlib
import os
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import onnx
import pytest
from graphs import Graph
from servers import running

NAME, TOKEN = "hf://owner/name/onnx/my model.onnx", "hf_secret"
PATH = "/owner/name/resolve/main/onnx/my%20model.onnx"
PAGE = b"\r\n<!DOCTYPE html><html>Please log in</html>"


def sample():
    g = Graph()
    return g.model(g.Add(g.input([1.0], name="x"), np.arange(5000, dtype="f4")))


MODEL = sample().SerializeToString()


class Handler(BaseHTTPRequestHandler):
    """Answers with the next of its server's functions, and with the last one from then on."""

    def do_GET(self):
        self.server.seen.append((self.path, self.headers))
        script = self.server.script
        (script.pop(0) if len(script) > 1 else script[0])(self)

    def answer(self, body=b"", status=200, length=None, **headers):
        self.send_response(status)
        for name, value in {"Content_Length": length or len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def gives(*arguments, **options):
    return lambda handler: handler.answer(*arguments, **options)


@pytest.fixture
def mock():
    servers = []

    def start(*script):
        servers.append(server := ThreadingHTTPServer(("127.0.0.1", 0), Handler))
        server.script, server.seen = list(script), []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        return server

    yield start
    for server in servers:
        server.shutdown()


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    for name in ("HF_TOKEN", "HF_HUB_OFFLINE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("TENON_CACHE", str(tmp_path))
    return tmp_path / "models/owner/name/onnx/my model.onnx"


def inspect(hub, name=NAME, status=0, **environment):
    environment = os.environ | {"HF_ENDPOINT": hub.url + "/"} | environment
    command = ["cli/tenon", "inspect", name, "--device=cpu"]
    done = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert done.returncode == status, done.stderr
    return done.stdout + done.stderr


def test_a_model_is_downloaded_once_and_served(mock, cache, monkeypatch):
    hub = mock(gives(MODEL))
    assert "HF_HUB_OFFLINE is set" in inspect(hub, status=1, HF_HUB_OFFLINE="true")
    monkeypatch.setenv("HF_ENDPOINT", hub.url)
    with running("cli/tenon", "serve", NAME, "--device=cpu") as server:
        assert server.ask("/v2/models/my%20model/ready")[0] == 200
    assert "Add" in inspect(hub) and "Add" in inspect(hub, HF_HUB_OFFLINE="1")
    assert [path for path, _ in hub.seen] == [PATH] and cache.read_bytes() == MODEL


@pytest.mark.parametrize(
    ("reply", "words", "tries"),
    [
        (gives(PAGE), "a web page came instead", 1),
        (gives(b"Access denied"), "not an ONNX model", 1),
        (gives(MODEL[:999]), "truncated", 1),
        (gives(MODEL, X_Linked_ETag=f'"{64 * "0"}"'), "checksum", 4),
        (gives(status=404), "no such file", 1),
        (gives(status=401), "set HF_TOKEN", 1),
    ],
    ids=range(6),
)
def test_what_is_not_the_model_is_never_kept(reply, words, tries, mock, cache):
    assert words in inspect(hub := mock(reply), status=1)
    assert len(hub.seen) == tries
    assert [path.suffix for path in cache.parent.iterdir()] == [".lock"]


def test_a_page_that_is_in_the_cache_is_replaced(mock, cache):
    cache.parent.mkdir(parents=True)
    cache.write_bytes(PAGE)
    inspect(mock(gives(MODEL)))
    assert cache.read_bytes() == MODEL


@pytest.mark.parametrize("resumes", [True, False])
def test_it_tries_again_after_a_stall_and_a_busy_hub(resumes, mock, cache):
    def stall(handler):
        handler.answer(MODEL[:999], length=len(MODEL))
        handler.rfile.read(1)

    digest = {"X_Linked_ETag": f'"{hashlib.sha256(MODEL).hexdigest()}"'}
    rest = gives(
        MODEL[999:], 206, Content_Range=f"bytes 999-{len(MODEL) - 1}/{len(MODEL)}", **digest
    )
    hub = mock(gives(status=503), stall, rest if resumes else gives(MODEL, **digest))
    assert "downloading: " in inspect(hub, HF_HUB_DOWNLOAD_TIMEOUT="1")
    assert hub.seen[2][1]["Range"] == "bytes=999-" and cache.read_bytes() == MODEL


def test_the_token_goes_to_the_hub_alone(mock):
    commands = []

    def store(handler):
        ours = Path(f"/proc/{os.getpid()}/task/{os.getpid()}/children").read_text().split()
        for program in ours:
            for curl in Path(f"/proc/{program}/task/{program}/children").read_text().split():
                commands.append(Path(f"/proc/{curl}/cmdline").read_text())
        handler.answer(MODEL)

    storage = mock(store)
    hub = mock(gives(status=302, Location=storage.url + "/blob"))
    said = inspect(hub, HF_TOKEN=TOKEN + "\r\n")
    assert hub.seen[0][1]["Authorization"] == f"Bearer {TOKEN}"
    assert "Authorization" not in storage.seen[0][1]
    assert "curl" in commands[0] and TOKEN not in said + "".join(commands)
    said = inspect(hub, "hf://a/b/c", 1, HF_TOKEN=TOKEN + "\nHost: elsewhere")
    assert "HF_TOKEN has a character" in said and TOKEN not in said


def test_external_data_comes_too(mock, tmp_path):
    onnx.save(sample(), tmp_path / "m.onnx", save_as_external_data=True, location="m.onnx_data")
    hub = mock(lambda handler: handler.answer((tmp_path / Path(handler.path).name).read_bytes()))
    assert "Add" in inspect(hub, "hf://a/b/m.onnx")


@pytest.mark.parametrize("name", ["a", "a/b", "a/b/", "a/../../c", "a//b/c"])
def test_a_bad_name_asks_for_nothing(name, mock):
    said = inspect(hub := mock(gives(MODEL)), f"hf://{name}", status=1)
    assert ("must name a file" in said or "'..'" in said) and not hub.seen

"""Runs examples/server on a free loopback port."""

import json
import subprocess
from collections.abc import Iterator
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from typing import Any

from safetensors.numpy import load_file

LINES = load_file("examples/digits/data/lines.safetensors")
PLUGIN = "examples/custom_op/libbias_gelu.so"


class Server:
    def __init__(self, process: subprocess.Popen[str]) -> None:
        assert process.stdout
        self.process = process
        self.address = process.stdout.readline().strip().removeprefix("listening on http://")

    def connect(self) -> HTTPConnection:
        return HTTPConnection(self.address, timeout=60)

    def ask(self, path: str, body: Any = None, **headers: str) -> tuple[int, Any]:
        """POSTs if there is a body. JSON is encoded and decoded, and header names take _ for -."""
        body = json.dumps(body) if isinstance(body, dict) else body
        named = {name.replace("_", "-"): value for name, value in headers.items()}
        with closing(self.connect()) as connection:
            connection.request("GET" if body is None else "POST", path, body, named)
            reply = connection.getresponse()
            is_json = reply.getheader("Content-Type") == "application/json"
            return reply.status, json.load(reply) if is_json else reply.read()

    def metrics(self) -> dict[str, float]:
        lines = self.ask("/metrics")[1].decode().splitlines()
        samples = (line.split() for line in lines if not line.startswith("#"))
        return {name: float(value) for name, value in samples}


def digits_request(pixels: Any, **more: Any) -> dict[str, Any]:
    image = {"name": "image", "datatype": "UINT8", "shape": pixels.shape, "data": pixels.tolist()}
    return {"inputs": [image], **more}


@contextmanager
def serving(*flags: Any, device: str = "cpu") -> Iterator[Server]:
    """Afterwards the server must stop cleanly."""
    command = ["examples/server/server", "--port=0", *map(str, flags)]
    command += ["--cpu"] if device == "cpu" else []
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield Server(process)
            process.terminate()
            assert process.wait(60) == 0
        finally:
            process.kill()

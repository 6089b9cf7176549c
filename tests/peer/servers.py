"""Runs a server on a free loopback port."""

import json
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from typing import IO, Any


def until(is_so: Callable[[], Any]) -> None:
    """Waits for something that must come about. The limit only ends a hang."""
    deadline = time.monotonic() + 120
    while not is_so():
        assert time.monotonic() < deadline
        time.sleep(0.02)


class Server:
    def __init__(self, process: subprocess.Popen[str], address: str) -> None:
        self.process, self.address = process, address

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
        samples = (line.rsplit(" ", 1) for line in lines if not line.startswith("#"))
        return {name: float(value) for name, value in samples}


@contextmanager
def running(*command: Any, log: IO[str] | None = None) -> Iterator[Server]:
    """Afterwards the server must stop cleanly, unless the test has waited for its end."""
    words = [*map(str, command), "--port=0"]
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=log, text=True) as process:
        try:
            assert process.stdout
            line = process.stdout.readline().strip()
            assert line.startswith("listening on http://")
            yield Server(process, line.removeprefix("listening on http://"))
            if process.returncode is None:
                process.terminate()
                assert process.wait(60) == 0
        finally:
            process.kill()

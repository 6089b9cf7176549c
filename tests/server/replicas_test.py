"""Three replicas behind nginx, with the configuration that the docs give."""

import os
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

from repositories import answer, save, serve, slow
from servers import Server, until

CLIENTS = 12


def start_nginx(stack, folder, replicas):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    config = Path("server/deploy/nginx.conf").read_text()
    for port, actual in enumerate([address, *(replica.address for replica in replicas)], 8000):
        config = config.replace(f"127.0.0.1:{port}", actual)
    scratch = "".join(
        f"{kind}_temp_path {kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    (folder / "nginx.conf").write_text(config.replace("http {", "http { access_log off;" + scratch))
    settings = "user root; daemon off; master_process off; pid nginx.pid; error_log stderr crit;"
    command = [
        f"{os.environ['TENON_DEPLOYMENT']}/sbin/nginx",
        "-p",
        folder,
        "-c",
        "nginx.conf",
        "-e",
        "stderr",
        "-g",
        settings,
    ]
    process = stack.enter_context(subprocess.Popen(command))
    stack.callback(process.terminate)
    return Server(process, address)


def is_ready(server):
    with suppress(ConnectionError):
        return server.ask("/v2/health/ready")[0] == 200


def served(replica):
    return replica.metrics()['tenon_batch_size_sum{model="m"}']


def test_no_request_is_lost_when_one_replica_stops_and_one_is_killed(tmp_path):
    save(tmp_path / "models", "m", slow)
    stop = threading.Event()

    def keep_asking(value):
        while not stop.is_set():
            assert answer(proxy, "m", [[value]]) == [value]
            value += CLIENTS

    def let_serve_more(replica):
        before = served(replica)
        until(lambda: served(replica) > before + 100 or any(client.done() for client in clients))

    with ExitStack() as stack:
        stopped, killed, last = replicas = [
            stack.enter_context(serve(tmp_path / "models")) for _ in range(3)
        ]
        proxy = start_nginx(stack, tmp_path, replicas)
        until(lambda: is_ready(proxy))
        pool = stack.enter_context(ThreadPoolExecutor(CLIENTS))
        stack.callback(stop.set)
        clients = [pool.submit(keep_asking, first) for first in range(CLIENTS)]
        let_serve_more(stopped)
        stopped.process.terminate()
        assert stopped.process.wait(60) == 0
        let_serve_more(killed)
        killed.process.kill()
        killed.process.wait()
        let_serve_more(last)
        assert is_ready(proxy) and not is_ready(stopped) and not is_ready(killed)
        stop.set()
        for client in clients:
            client.result()

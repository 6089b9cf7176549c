"""Versions, loading and unloading, and config.json."""

import json
import shutil
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from repositories import answer, infer_path, request, same, save, serve, times
from servers import until


def states(server):
    return {
        (item["name"], item["version"]): item.get("reason", item["state"])
        for item in server.ask("/v2/repository/index", b"")[1]
    }


def refusal_to_start(path, *flags):
    done = subprocess.run(
        ["cli/tenon", "serve", path, "--device=cpu", "--port=0", *flags],
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert done.returncode == 1 and not done.stdout
    return done.stderr


def test_new_versions_take_over_under_load_and_broken_ones_do_not(tmp_path, device):
    save(tmp_path, "m", times(9), 9)
    stop = threading.Event()

    def keep_asking():
        seen = set()
        while not stop.is_set():
            status, reply = server.ask(infer_path("m"), request([[1]]))
            assert status == 200 and reply["outputs"][0]["data"] == [int(reply["model_version"])]
            seen.add(reply["model_version"])
        return seen

    with serve(tmp_path, "--poll=1", device=device) as server, ThreadPoolExecutor(4) as pool:
        clients = [pool.submit(keep_asking) for _ in range(4)]
        try:
            save(tmp_path, "m", times(10), 10)
            until(lambda: states(server) == {("m", "10"): "READY"})
            broken = save(tmp_path, "m", times(11), 11)
            whole = broken.read_bytes()
            broken.write_bytes(whole[:-9])
            until(lambda: "11/model.onnx" in states(server).get(("m", "11"), ""))
            assert [server.ask(f"/v2/models/m/versions/{v}/ready")[0] for v in (10, 11)] == [
                200,
                404,
            ]
            broken.write_bytes(whole)
            until(lambda: states(server) == {("m", "11"): "READY"})
            shutil.rmtree(broken.parent)
            save(tmp_path, "added", same)
            until(lambda: states(server) == {("m", "10"): "READY", ("added", "1"): "READY"})
        finally:
            stop.set()
        assert set().union(*(client.result() for client in clients)) == {"9", "10", "11"}


def test_a_start_passes_over_a_broken_version_but_not_a_broken_model(tmp_path):
    good = save(tmp_path, "m", times(1))
    save(tmp_path, "m", same, 2).write_text("<html>")
    with serve(tmp_path) as server:
        assert answer(server, "m", [[5]]) == [5]
    good.unlink()
    assert "m/2/model.onnx" in refusal_to_start(tmp_path)
    assert "no NAME/VERSION/model.onnx" in refusal_to_start(tmp_path / "m/2")
    assert "cannot open" in refusal_to_start(tmp_path / "absent")


def test_clients_load_and_unload_only_by_a_name_inside_the_folder(tmp_path):
    triton = pytest.importorskip("tritonclient.http")  # Few GPU hosts have it.
    folder = tmp_path / "models"
    save(folder, "m", times(1))
    save(tmp_path, "outside", same)
    save(tmp_path, ".", same)
    with (
        serve(folder, "--allow-loading", "--poll=0") as server,
        triton.InferenceServerClient(server.address) as client,
    ):
        client.unload_model("m")
        assert not client.is_model_ready("m") and states(server) == {("m", "1"): "unloaded"}
        save(folder, "m", times(2), 2)
        client.load_model("m")
        save(folder, "m", same, 3).write_bytes(b"")
        with pytest.raises(triton.InferenceServerException, match="3/model.onnx"):
            client.load_model("m")
        with pytest.raises(
            triton.InferenceServerException, match="only from the repository's folder"
        ):
            client.load_model("m", config="{}")
        assert answer(server, "m", [[1]]) == [2]
        for name in ("..", "%2e%2e", "..%2foutside", f"{tmp_path}/outside", "", "absent"):
            assert server.ask(f"/v2/repository/models/{name}/load", b"")[0] == 404


def test_one_file_is_served_under_its_stem_and_followed(tmp_path):
    path = tmp_path / "my.model.onnx"
    save(tmp_path, "old", times(1)).rename(path)
    with serve(path, "--poll=1") as server:
        assert answer(server, "my.model", [[3]]) == [3]
        save(tmp_path, "new", times(2)).rename(path)
        until(lambda: answer(server, "my.model", [[3]]) == [6])


@pytest.mark.parametrize("labels", ["cat \ndog", "\ufeffcat\r\ndog\r\n\r\n"])
def test_a_config_as_windows_saves_it_and_a_pbtxt_that_is_reported(tmp_path, labels):
    folder = tmp_path / "models/m"
    save(folder.parent, "m", same)
    config = {"precision": "bf16", "batching": False, "workers": 3, "labels": "labels.txt"}
    (folder / "config.json").write_text(json.dumps(config, indent=1), "utf-8-sig", newline="\r\n")
    (folder / "labels.txt").write_bytes(labels.encode())
    (folder / "config.pbtxt").write_text("max_batch_size: 4")
    with open(tmp_path / "log", "w") as log, serve(folder.parent, log=log) as server:
        shown = server.ask("/v2/models/m/config")[1]
        best = [{"name": "y", "parameters": {"classification": 9}}]
        assert answer(server, "m", [[1, 2, 0]], outputs=best) == [
            "2.000000:1:dog",
            "1.000000:0:cat",
            "0.000000:2",
        ]
    assert shown["parameters"]["precision"] == {"string_value": "bf16"}
    assert shown["instance_group"] == [{"count": 3}] and "dynamic_batching" not in shown
    assert "config.pbtxt is not read" in (tmp_path / "log").read_text()


@pytest.mark.parametrize(
    "config, words",
    [
        (b'{"wrokers": 2}', "config.json: there is no key 'wrokers'"),
        (b'{\n"workers": 2,\n}', "trailing comma is not allowed, at line 2"),
        (b'{"workers": 2, "workers": 3}', "'workers' is given twice"),
        (b'{"workers": 0}', "from 1 to 1024"),
        (b'{"batching": "yes"}', "true or false"),
        (b'{"precision": "int4"}', "int4"),
        (b'{"labels": [1]}', "array of strings"),
        (b'{"labels": "absent.txt"}', "labels 'absent.txt'"),
        (b'{"labels": "labels.json"}', "one on each line"),
        (b'{"labels": "../secret"}', "beside config.json"),
        (b'{"labels": "latin.txt"}', "not UTF-8"),
        (b'{"labels": "blank.txt"}', "it is empty"),
        (b'{"warm_up": [{"z": [1]}]}', "no shape for input 'x'"),
        (b'{"warm_up": [{"x": [1]}]}', "item 0 of 'warm_up'"),
        ("{}".encode("utf-16"), "UTF-16"),
        (b"", "not valid JSON"),
    ],
)
def test_a_bad_config_is_named(tmp_path, config, words):
    save(tmp_path, "m", same)
    (tmp_path / "m/config.json").write_bytes(config)
    (tmp_path / "m/blank.txt").write_text("\n")
    (tmp_path / "m/latin.txt").write_bytes("émeu".encode("latin-1"))
    assert words in refusal_to_start(tmp_path)

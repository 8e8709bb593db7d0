"""--report-to with a real MLflow server on loopback, and with W&B's offline mode."""

import json
import shutil
import socket
import struct
import subprocess
import sys
import time
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import pytest
from support import SMALL, logged
from wandb.proto.wandb_internal_pb2 import Record

import weft

TRACKED = SMALL | {"steps": 9, "save_every": 3, "val_fraction": 0.1, "eval_every": 3, "tracker_project": "looms"}


@pytest.fixture
def port(tmp_path, monkeypatch):
    """It is free, and the MLflow client is pointed at it."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    monkeypatch.chdir(tmp_path)
    settings = {
        "HOME": tmp_path,
        "XDG_CACHE_HOME": tmp_path / ".cache",
        "no_proxy": "*",
        "MLFLOW_TRACKING_URI": f"http://127.0.0.1:{port}",
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        "WANDB_MODE": "offline",
        "WANDB_ERROR_REPORTING": "false",
    }
    for name, value in settings.items():
        monkeypatch.setenv(name, str(value))
    return port


@pytest.fixture
def ask_mlflow(port):
    def ask(path):
        with build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{port}/api/2.0/mlflow/{path}") as answer:
            return json.load(answer)

    words = f"-m mlflow server --host 127.0.0.1 --port {port} --workers 1 --backend-store-uri sqlite:///mlflow.db"
    with subprocess.Popen([sys.executable, *words.split()]) as server:
        try:
            while server.poll() is None:
                try:
                    ask("experiments/get?experiment_id=0")
                    break
                except OSError:
                    time.sleep(0.5)
            yield ask
        finally:
            server.terminate()


def wandb_records(path):
    """The file is a LevelDB log: blocks of 32 KiB, with a header of 7 bytes for the file and for each part."""
    content, at, whole = path.read_bytes(), 7, b""
    while at + 7 <= len(content):
        _, size, kind = struct.unpack_from("<IHB", content, at)
        whole += content[at + 7 : at + 7 + size]
        at += 7 + size
        at += -at % 32768 if -at % 32768 < 7 else 0
        if kind in (1, 4):
            yield Record.FromString(whole)
            whole = b""


def test_each_tracker_has_every_step_once_after_a_resume_from_an_earlier_checkpoint(ask_mlflow):
    weft.train(**TRACKED, report_to=["mlflow", "wandb"], stop_after=5)
    shutil.rmtree(next(Path("run/checkpoints").glob("step-*5")))
    weft.train(**TRACKED, resume=True)

    run_id = json.loads(Path("run/trackers/mlflow.json").read_text())["id"]
    run = ask_mlflow(f"runs/get?run_id={run_id}")["run"]
    assert (run["info"]["status"], run["info"]["run_name"]) == ("FINISHED", "run")
    assert {"key": "steps", "value": "9"} in run["data"]["params"]
    records = [record for file in sorted(Path("run/wandb").glob("offline-*/*.wandb")) for record in wandb_records(file)]
    assert len({(record.run.run_id, record.run.project) for record in records if record.HasField("run")}) == 1
    rows = [
        {item.key or item.nested_key[0]: json.loads(item.value_json) for item in record.history.item}
        for record in records
        if record.HasField("history")
    ]
    assert [row["_step"] for row in rows] == list(range(1, 10))
    for key in ("loss", "val_loss", "lr", "grad_norm", "tokens"):
        expected = [(line["step"], line[key]) for line in logged("run") if key in line]
        history = ask_mlflow(f"metrics/get-history?run_id={run_id}&metric_key={key}&max_results=99")["metrics"]
        assert sorted((int(point["step"]), point["value"]) for point in history) == expected
        assert [(row["_step"], row[key]) for row in rows if key in row] == expected


def test_a_server_that_never_answers_holds_up_no_step(port, monkeypatch, capfd):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "3600")
    with socket.create_server(("127.0.0.1", port)):
        assert weft.train(**TRACKED, report_to="mlflow")["step"] == 9
    assert "no answer for 30 s" in capfd.readouterr().err

"""With a stand-in for W&B's client. tests/conformance has the real clients."""

import json
import shutil
import subprocess
from pathlib import Path
from typing import Any

import pytest
from support import SMALL, command, logged

import weft
from weft._program import PROGRAM

STAND_IN = """
import json, os
Settings = dict

class init:
    offline = True

    def __init__(self, id, **options):
        if os.path.exists("down"):
            raise ConnectionError("the server is down")
        print("a client's chatter")
        self.id = id
        with open("began.json", "w") as file:
            json.dump([options[key] for key in ("entity", "project", "name")], file)

    def log(self, numbers, step):
        with open("sent.jsonl", "a") as file:
            print(json.dumps({"id": self.id, "step": step, **numbers}), file=file)

    def finish(self, exit_code):
        open(f"exit-{exit_code}", "w").close()
"""
TRACKED: Any = SMALL | {"steps": 6, "save_every": 2, "report_to": "wandb"}


@pytest.fixture(autouse=True)
def stand_in(empty_folder: None, monkeypatch: pytest.MonkeyPatch) -> None:
    Path("stand-in").mkdir()
    Path("stand-in/wandb.py").write_text(STAND_IN)
    monkeypatch.setenv("PYTHONPATH", "stand-in", prepend=":")


def sent() -> list[dict[str, Any]]:
    return [json.loads(line) for line in Path("sent.jsonl").read_text().splitlines()]


def test_a_resume_from_an_earlier_checkpoint_sends_each_step_once() -> None:
    weft.train(**TRACKED | {"val_fraction": 0.1, "eval_every": 2, "stop_after": 5, "dp": 2})
    for step in (4, 5):
        shutil.rmtree(next(Path("run/checkpoints").glob(f"step-*{step}")))
    weft.train(model=SMALL["model"], data=SMALL["data"], out="run", dp=2, threads=1, resume=True)
    for key in ("loss", "val_loss", "lr"):
        assert [(row["step"], row[key]) for row in sent() if key in row] == [
            (row["step"], row[key]) for row in logged("run") if key in row
        ]
    assert len({row["id"] for row in sent()}) == 1 and Path("exit-0").exists()


def test_a_tracker_that_is_down_gets_the_steps_later(capfd: pytest.CaptureFixture[str]) -> None:
    Path("down").touch()
    assert weft.train(**TRACKED)["step"] == 6
    assert "the server is down" in capfd.readouterr().err
    Path("down").unlink()
    with pytest.raises(weft.InputError):
        weft.train(**TRACKED | {"resume": True, "seed": 1})
    weft.train(**TRACKED | {"resume": True, "report_to": "none"})
    assert not Path("sent.jsonl").exists()
    weft.train(**TRACKED | {"resume": True})
    assert [row["step"] for row in sent()] == [1, 2, 3, 4, 5, 6]


def test_the_link_of_the_first_version_is_read() -> None:
    weft.train(**TRACKED | {"stop_after": 2})
    shutil.copy(Path(__file__).parents[1] / "fixtures/stored/wandb-1.json", "run/trackers/wandb.json")
    weft.train(**TRACKED | {"resume": True})
    assert [(row["id"], row["step"]) for row in sent()[2:]] == [("5f0c2a9e41d7b368", step) for step in (3, 4, 5, 6)]


def test_megatrons_flags_name_the_run() -> None:
    flags = """megatron --num-layers 1 --hidden-size 8 --num-attention-heads 1 --seq-length 8 --micro-batch-size 1
        --max-position-embeddings 8 --train-iters 2 --lr 1e-3 --tokenizer-type NullTokenizer --vocab-size 9
        --mock-data --eval-iters 0 --threads 1 --wandb-project looms --wandb-entity mill --wandb-exp-name first"""
    done = command(*flags.split())
    assert done.returncode == 0, done.stderr
    assert json.loads(Path("began.json").read_text()) == ["mill", "looms", "first"] and len(sent()) == 2


def test_what_is_missing_is_named_before_training() -> None:
    words = ["train", "--model", "tiny", "--data", "@mock", "--out", "run"]
    bare = subprocess.run([PROGRAM, *words, "--report-to", "wandb"], capture_output=True, text=True, timeout=100)
    assert bare.returncode == 2 and "`wandb` extra" in bare.stderr
    assert "add --report-to" in command(*words, "--run-name", "a").stderr
    Path("stand-in/sitecustomize.py").write_text("import sys\nsys.modules['mlflow'] = None")
    assert "pip install mlflow" in command(*words, "--report-to", "wandb", "mlflow").stderr
    assert not Path("run/metrics.jsonl").exists()

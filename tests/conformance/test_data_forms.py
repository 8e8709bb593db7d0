"""Data as the real `datasets` writes it or fetches it from a hub on loopback, and weights as PyTorch pickles them."""

import hashlib
import json
import os
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit

import datasets
import pytest
import torch
from safetensors.torch import load_file
from support import SMALL

import weft

COMMIT = "a" * 40
CARD = """---
configs:
- config_name: sums
  default: true
  data_files:
  - {split: train, path: sums/a.jsonl}
  - {split: validation, path: sums/b.jsonl}
  - {split: test, path: sums/c.jsonl}
- config_name: two
  data_files:
  - {split: train_sft, path: sums/b.jsonl}
  - {split: train_gen, path: sums/c.jsonl}
---
"""


def chats(numbers):
    rows = [[{"role": "user", "content": f"{n}+{n}"}, {"role": "assistant", "content": str(2 * n)}] for n in numbers]
    rows[0][1]["name"] = "weaver"
    return [{"messages": messages} for messages in rows]


SPLITS = {"train": chats(range(9)), "validation": chats([20, 21]), "test": chats([30])}
FILES = {"README.md": CARD.encode()} | {
    f"sums/{name}.jsonl": "".join(json.dumps(row) + "\n" for row in rows).encode()
    for name, rows in zip("abc", SPLITS.values(), strict=True)
}


class Hub(BaseHTTPRequestHandler):
    """Has the data set org/sums."""

    def answer(self, status, body, **headers):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body), "X-Repo-Commit": COMMIT}).items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        _, found, rest = unquote(urlsplit(self.path).path).partition("/datasets/org/sums")
        verb, _, file = [*rest[1:].split("/", 2), "", ""][:3]
        entries = [{"type": "directory", "path": "sums", "oid": "0"}] + [
            {"type": "file", "path": name, "size": len(data), "oid": hashlib.sha1(data).hexdigest()}
            for name, data in FILES.items()
        ]
        if not found:
            self.answer(404, b"", X_Error_Code="RepoNotFound")
        elif verb == "resolve" and file in FILES:
            self.answer(200, FILES[file], ETag=hashlib.sha1(FILES[file]).hexdigest())
        elif verb == "tree" and file in ("", "sums"):
            self.answer(200, [entry for entry in entries if os.path.dirname(entry["path"]) == file])
        elif verb == "paths-info":
            self.answer(200, [entry for entry in entries if entry["path"] in parse_qs(body)["paths"]])
        elif verb in ("", "revision"):
            self.answer(200, {"id": "org/sums", "sha": COMMIT})
        else:
            self.answer(404, b"", X_Error_Code="EntryNotFound")

    do_HEAD = do_POST = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / ".cache"))


@pytest.fixture
def hub(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith(("HF_", "HUGGING"))]:
        monkeypatch.delenv(name)
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("HF_HOME", str(tmp_path / "hf"))
        monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
        monkeypatch.setenv("no_proxy", "*")
        yield
        server.shutdown()


def loss_on(data, model=SMALL["model"]):
    return weft.evaluate(model=model, tokenizer="bytes", data=data, seq=64, threads=1)["loss"]


def assert_has_the_splits(data, out):
    options = {"model": SMALL["model"], "tokenizer": "bytes", "seq": 64, "batch": 16, "epochs": 1, "threads": 1}
    result = weft.train(**options, data=data, lr=0, out=out)
    assert result["loss"] == pytest.approx(loss_on(SPLITS["train"]), rel=1e-5)
    assert result["val_loss"] == pytest.approx(loss_on(SPLITS["validation"]), rel=1e-5)


def test_a_data_set_of_the_hub_comes_with_its_splits(hub, monkeypatch):
    assert_has_the_splits("org/sums", "run")
    assert loss_on("org/sums/two@main:train_gen") == loss_on(SPLITS["test"])
    for name, cause in {
        "org/sums/two": "has the splits train_gen, train_sft",
        "org/sums:dev": "choose one of train, validation, test",
        "org/absent": "the hub does not give it",
    }.items():
        words = [sys.executable, "-m", "weft", "prepare", "--data", name, "--show", "1"]
        done = subprocess.run(words, capture_output=True, text=True)
        assert done.returncode == 2 and cause in done.stderr, done.stderr
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert loss_on("org/sums/sums:test") == loss_on(SPLITS["test"])


def test_what_datasets_holds_or_saves_is_read():
    for name, rows in SPLITS.items():
        Path(f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    splits = datasets.DatasetDict(
        {name: datasets.Dataset.from_json(f"{name}.jsonl", cache_dir="cache") for name in SPLITS}
    )
    splits.save_to_disk("saved")
    datasets.load_from_disk("saved").map(lambda row: {"more": 1})
    assert_has_the_splits("saved", "from-disk")
    assert_has_the_splits(splits, "from-memory")
    train = splits["train"]
    train.to_parquet("train.parquet")
    for data in ("train.parquet", train, train.to_iterable_dataset(), train.with_format("numpy"), [train]):
        assert loss_on(data) == loss_on("train.jsonl")


class MakesAFolder:
    def __reduce__(self):
        return os.mkdir, ("made-by-the-pickle",)


def test_pickled_weights_are_those_of_safetensors_and_run_no_code():
    weights = load_file(SMALL["model"] / "model.safetensors")
    for folder in ("single", "shards", "code"):
        Path(folder).mkdir()
        shutil.copy(SMALL["model"] / "config.json", folder)
    # As a state dict has them: tied ones share memory.
    weights.setdefault("lm_head.weight", weights["model.embed_tokens.weight"])
    torch.save(weights, "single/pytorch_model.bin")
    places = {name: f"part-{index % 2}.bin" for index, name in enumerate(weights)}
    for shard in set(places.values()):
        part = {name: weights[name] for name in weights if places[name] == shard}
        torch.save(part, f"shards/{shard}", _use_new_zipfile_serialization=False)
    Path("shards/pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": places}))
    expected = loss_on(SPLITS["train"])
    for folder in ("single", "single", "shards"):
        assert loss_on(SPLITS["train"], folder) == expected

    torch.save(weights | {"more": MakesAFolder()}, "code/pytorch_model.bin")
    with pytest.raises(weft.InputError, match="safe loader refuses"):
        loss_on(SPLITS["train"], "code")
    assert not Path("made-by-the-pickle").exists()

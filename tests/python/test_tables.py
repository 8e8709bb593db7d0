import json
import subprocess
from pathlib import Path
from typing import Any

import pyarrow
import pytest
from pyarrow import ipc, parquet
from support import SMALL, command, command_json

import weft
from weft._program import PROGRAM

TEXTS = [f'Row {row}: "é", a zero \0,\r\n and 😀' * (row % 9) for row in range(700)]


def prepared(data: str) -> bytes:
    command_json("prepare", "--data", data, "--out", f"{data}-tokens")
    return Path(f"{data}-tokens.bin").read_bytes()


def write_jsonl(name: str, rows: list[dict[str, Any]]) -> None:
    Path(name).write_text("".join(json.dumps(row) + "\n" for row in rows))


@pytest.mark.parametrize(
    "kind",
    [pyarrow.string(), pyarrow.large_string(), pyarrow.binary(), pyarrow.dictionary(pyarrow.int32(), pyarrow.string())],
)
def test_parquet_gives_the_tokens_of_jsonl(kind: Any) -> None:
    texts = [*TEXTS, None]
    others = {
        "score": [float("nan")] * len(texts),
        "image": [b"\xff"] * len(texts),
        "about": [{"by": "a", "score": float("inf")}] * len(texts),
    }
    Path("folder").mkdir()
    table = pyarrow.table({**others, "text": pyarrow.array(texts).cast(kind)})
    parquet.write_table(table[:0], "folder/0.parquet")
    parquet.write_table(table[:400], "folder/1.PARQUET", row_group_size=150, compression="zstd")
    parquet.write_table(table[400:], "folder/2-without-an-extension")
    write_jsonl("rows.jsonl", [{"text": text} for text in texts])
    assert prepared("folder") == prepared("rows.jsonl") != b""


def test_chat_data_in_parquet_has_the_loss_of_jsonl() -> None:
    rows = [
        {"messages": [{"role": "user", "content": "2+2"}, {"role": "assistant", "content": str(n)}]} for n in range(4)
    ]
    parquet.write_table(pyarrow.Table.from_pylist(rows), "chat.parquet")
    write_jsonl("chat.jsonl", rows)
    options = SMALL | {"seq": 64, "steps": 1}
    losses = [weft.train(**options | {"data": f"chat.{end}", "out": end})["loss"] for end in ("parquet", "jsonl")]
    assert losses[0] == losses[1]


def test_a_saved_dataset_has_its_listed_arrow_files_and_json_inside_them() -> None:
    """Laid out as `datasets` does it. tests/conformance has the real thing."""
    chats = [[{"role": "user", "content": "2+2"}, {"role": "assistant", "content": str(n)}] for n in range(300)]
    texts = pyarrow.array([json.dumps(message) for chat in chats for message in chat], pyarrow.json_())
    messages = pyarrow.ListArray.from_arrays(list(range(0, 601, 2)), texts)
    table = pyarrow.table({"messages": messages, "at": pyarrow.array(range(300), pyarrow.timestamp("ns"))})
    for split in ("train", "test"):
        Path("saved", split).mkdir(parents=True)
        Path("saved", split, "dataset_info.json").write_text("{}")
        Path("saved", split, "state.json").write_text('{"_data_files": [{"filename": "data-0.arrow"}]}')
        for name in ("data-0.arrow", "cache-0.arrow"):
            with ipc.new_stream(f"saved/{split}/{name}", table.schema) as writer:
                writer.write_table(table)
    Path("saved/dataset_dict.json").write_text('{"splits": ["train", "test"]}')
    with ipc.new_file("chats.feather", table.schema) as writer:
        writer.write_table(table)
    parquet.write_table(table, "chats.parquet")
    write_jsonl("chats.jsonl", [{"messages": chat} for chat in chats])
    assert prepared("saved") == prepared("chats.feather") == prepared("chats.parquet") == prepared("chats.jsonl")


def refusal(*words: str) -> str:
    done = command("prepare", "--data", "a.parquet", "--out", "tokens", *words)
    assert done.returncode == 2 and not Path("tokens.bin").exists()
    return done.stderr


def test_what_cannot_be_read_is_refused_with_its_cure(monkeypatch: pytest.MonkeyPatch) -> None:
    parquet.write_table(pyarrow.table({"text": TEXTS}), "a.parquet")
    assert "--field text" in refusal("--field", "test")

    bare = subprocess.run(
        [PROGRAM, "prepare", "--data", "a.parquet", "--out", "tokens"], capture_output=True, text=True
    )
    assert bare.returncode == 2 and "Python package" in bare.stderr
    for python, cause in {"/absent": "cannot be run", "false": "ended before it was done"}.items():
        with monkeypatch.context() as changed:
            changed.setenv("WEFT_PYTHON", python)
            assert cause in refusal()

    Path("a.parquet").write_bytes(Path("a.parquet").read_bytes()[:-20])
    assert "a.parquet: pyarrow cannot read it" in refusal()

    Path("stand-in").mkdir()
    Path("stand-in/pyarrow.py").write_text("raise ImportError")
    monkeypatch.setenv("PYTHONPATH", "stand-in", prepend=":")
    assert "pip install pyarrow" in refusal()

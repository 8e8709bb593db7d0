"""Records from memory, validation splits and packing."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from support import SMALL, command, logged

import weft

PAIRS = [{"prompt": f"{n}+{n}", "completion": "ab" * n, "id": np.int64(n)} for n in range(1, 9)]
CHATS: Any = {name: value for name, value in SMALL.items() if name != "val_fraction"} | {"seq": 64}


def write(name: str, rows: list[dict[str, Any]]) -> str:
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text("".join(json.dumps(row, default=int) + "\n" for row in rows))
    return name


def loss_on(data: Any) -> float:
    return float(weft.evaluate(model=SMALL["model"], tokenizer="bytes", data=data, seq=64, threads=1)["loss"])


def test_records_in_memory_are_read_as_a_file_of_them() -> None:
    expected = loss_on(write("all.jsonl", PAIRS))
    for data in (PAIRS, iter(PAIRS), [PAIRS[:3], write("rest.jsonl", PAIRS[3:])]):
        assert loss_on(data) == expected
    for data, cause in (([PAIRS[0], "text"], "record 2"), ({"text": ["a"]}, "record 1"), ({"../a": PAIRS}, "split")):
        with pytest.raises(weft.InputError, match=cause):
            loss_on(data)


def test_a_validation_split_is_validated_on_also_after_the_folder_has_moved() -> None:
    splits = {"train": PAIRS[:5], "validation": PAIRS[5:7], "test": PAIRS[7:]}
    options = CHATS | {"lr": 0, "steps": 2, "eval_every": 1}
    expected = pytest.approx(loss_on(splits["validation"]), rel=1e-6)
    assert weft.train(**options | {"data": splits, "stop_after": 1})["val_loss"] == expected
    for name, rows in splits.items():
        write(f"moved/{name}.jsonl", rows)
    assert weft.train(**options | {"data": "moved", "resume": True})["val_loss"] == expected
    assert "val_loss" not in weft.train(**options | {"data": "moved", "val_fraction": 0, "out": "other"})


def test_without_packing_each_example_has_a_sample() -> None:
    options = CHATS | {"data": PAIRS, "val_fraction": 0, "no_shuffle": True, "epochs": 1}
    weft.train(**options | {"no_packing": True, "stop_after": 1})
    with pytest.raises(weft.InputError, match="no-packing"):
        weft.train(**options | {"resume": True, "no_packing": False})
    weft.train(**options | {"resume": True})
    # Each answer has its end token too.
    assert [step["targets"] for step in logged("run")] == [8, 16, 24, 32]
    with pytest.raises(weft.InputError, match="--no-packing: is for chat"):
        weft.train(**SMALL | {"no_packing": True, "out": "text"})


def test_a_misspelt_path_is_not_looked_for_on_the_hub() -> None:
    Path("folder").mkdir()
    for path in ("folder/absent", "absent/train.jsonl", "./absent/train"):
        assert "no such file, folder or Megatron prefix" in command("prepare", "--data", path, "--show", 1).stderr

"""What the benchmarks share: running Weft, and reading what it and the papers' tables hold."""

import csv
import json
import os
import random
import subprocess
from pathlib import Path
from typing import Any

WEFT = os.environ.get("WEFT", str(Path(__file__).resolve().parents[1] / "build/weft"))


def weft(*arguments: object) -> Any:
    """What the command prints with --json. If it fails, the benchmark ends with its message."""
    words = [str(argument) for argument in arguments]
    done = subprocess.run([WEFT, *words, "--json"], capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise SystemExit(f"weft {' '.join(words)}\n{done.stderr}")
    return json.loads(done.stdout)


def write_random_text(path: Path, characters: int) -> None:
    path.write_text("".join(random.Random(0).choices("abcdefgh ", k=characters)))


def read_metrics(run: Path) -> list[Any]:
    return [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]


def step_seconds(run: Path) -> list[float]:
    return [record["step_s"] for record in read_metrics(run) if "step_s" in record]


def read_run_json(run: Path) -> Any:
    return json.loads((run / "run.json").read_text())


def read_table(path: Path) -> list[dict[str, str]]:
    """The rows of a CSV file, without lines that are blank or start with #."""
    lines = path.read_text(encoding="utf-8-sig").splitlines()
    return list(csv.DictReader(line for line in lines if line.strip() and not line.startswith("#")))

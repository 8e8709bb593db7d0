"""Times `--recompute auto` over memory limits from what `full` needs to what `none` needs, beside the fixed modes.

All take turns, and each keeps its best step after the first.
"""

import argparse
import json
import os
import random
import subprocess
import tempfile
from pathlib import Path
from typing import Any

WEFT = os.environ.get("WEFT", "build/weft")
MODES = ["none", "selective", "full"]
LIMITS = 5


def weft(*arguments: object) -> Any:
    done = subprocess.run([WEFT, *map(str, arguments), "--json"], check=True, capture_output=True)
    return json.loads(done.stdout)


def measure(flags: list[object], seq: int, steps: int) -> tuple[float, int]:
    """Seconds a step, and the peak RSS."""
    with tempfile.TemporaryDirectory() as scratch:
        text, run = Path(scratch) / "text.txt", Path(scratch) / "run"
        text.write_text("".join(random.choices("abcdefgh ", k=steps * seq)))
        weft("train", *flags, "--data", text, "--out", run, "--steps", steps, "--no-save")
        seconds = [json.loads(line)["step_s"] for line in (run / "metrics.jsonl").read_text().splitlines()]
        return min(seconds[1:]), json.loads((run / "run.json").read_text())["ranks"][0]["peak_rss_bytes"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="smollm2-135m")
    parser.add_argument("--seq", type=int, default=2048)
    parser.add_argument("--steps", type=int, default=3)
    parser.add_argument("--rounds", type=int, default=2)
    args = parser.parse_args()
    shared = ["--model", args.model, "--tokenizer", "bytes", "--batch", 1, "--seq", args.seq, "--val-fraction", 0]
    needs = {mode: weft("explain", *shared, "--recompute", mode)["memory"]["total"] for mode in MODES}
    least, most = needs["full"], needs["none"]
    runs = [(mode, needs[mode]) for mode in MODES]
    runs += [("auto", least + (most - least) * part // (LIMITS + 1)) for part in range(1, LIMITS + 1)]
    rounds = [
        [measure([*shared, "--recompute", mode, "--memory", limit], args.seq, args.steps) for mode, limit in runs]
        for _ in range(args.rounds)
    ]
    best = [min(results) for results in zip(*rounds, strict=True)]
    for (mode, limit), (seconds, peak) in zip(runs, best, strict=True):
        fixed_seconds, fixed = min((best[i][0], name) for i, name in enumerate(MODES) if needs[name] <= limit)
        sizes = f"limit {limit / 2**20:6.0f} MiB  peak {peak / 2**20:6.0f} MiB"
        print(f"{mode:10}{sizes}  {seconds:6.2f} s  {fixed_seconds / seconds:4.2f}x {fixed}", flush=True)


if __name__ == "__main__":
    main()

"""Times how long `weft train` takes from the command to the start of its first step, and to that step's end.

    python bench/start.py

Once from a config.json, with random weights, and once from a Hugging Face folder whose files are in the page cache. The
data is prepared beforehand. Much of the time goes into the kernel's clearing of pages, so all rounds are shown.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import huggingface_hub

from common import WEFT, step_seconds, weft


def first_step(model: Path, data: Path, out: Path, batch: int, seq: int) -> tuple[float, float]:
    """When it starts and ends. The step's line in the log says how long it took, and appears as it ends."""
    shutil.rmtree(out, ignore_errors=True)
    flags = f"--steps 1 --batch {batch} --seq {seq} --val-fraction 0 --no-save".split()
    log = out / "metrics.jsonl"
    with tempfile.TemporaryFile("w+") as messages:
        begin = time.perf_counter()
        command = [WEFT, "train", "--model", str(model), "--data", str(data), "--out", str(out), *flags]
        process = subprocess.Popen(command, stdout=messages, stderr=messages)
        while process.poll() is None and not (log.exists() and log.stat().st_size > 0):
            time.sleep(0.01)
        end = time.perf_counter() - begin
        if process.wait() != 0:
            messages.seek(0)
            sys.exit(messages.read())
    return end - step_seconds(out)[0], end


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M")
    parser.add_argument("--batch", type=int, default=4)
    parser.add_argument("--seq", type=int, default=256)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    folder = Path(args.model)
    if not folder.is_dir():
        folder = Path(huggingface_hub.snapshot_download(args.model, allow_patterns=["*.json", "*.safetensors"]))
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        shutil.copy(folder / "config.json", scratch)
        (scratch / "text.txt").write_text(" ".join(map(str, range(2 * args.batch * args.seq))))
        weft("prepare", "--data", scratch / "text.txt", "--tokenizer", folder, "--out", scratch / "tokens")
        for label, model in (("config.json", scratch / "config.json"), ("folder", folder)):
            rounds = [
                first_step(model, scratch / "tokens", scratch / "run", args.batch, args.seq) for _ in range(args.rounds)
            ]
            starts, ends = (", ".join(f"{seconds:.2f}" for seconds in column) for column in zip(*rounds, strict=True))
            print(f"{label:12} the first step starts after {starts} s, and ends after {ends} s", flush=True)


if __name__ == "__main__":
    main()

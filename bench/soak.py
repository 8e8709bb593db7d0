"""Kills a training job with SIGKILL at random moments, resumes it each time, and compares it with an unbroken run.

The victim is the launcher or one of the ranks. A quarter of the moments lie in the start-up, and the rest within
training, where every other step is saved. Exits 1 unless the final weights are bit-equal and metrics.jsonl has each
step once, with the same loss. With --exact, each start takes a random layout, and the unbroken run has one rank.
"""

import argparse
import contextlib
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from common import WEFT, read_metrics

MODEL = {"model_type": "gpt2", "vocab_size": 257, "n_embd": 32, "n_layer": 2, "n_head": 2, "n_positions": 16}
ENDLESS = 10**9
PATIENCE_S = 300


def children(pid: int) -> list[int]:
    return [int(word) for word in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


def records(run: Path) -> list[tuple[int, float]]:
    return [(line["step"], line.get("loss", line.get("val_loss"))) for line in read_metrics(run)]


class Soak:
    def __init__(self, folder: Path, layout: list[str] | None, seed: int) -> None:
        self.layout = layout
        self.random = random.Random(seed)
        self.folder = folder
        self.run = folder / "run"
        self.tally: Counter[str] = Counter()
        # From the start of a process to its first step, the last time that it came so far. Training gets up to as long
        # again, which is some steps and saves on a machine of any speed.
        self.start_up_s = 0.1
        (folder / "config.json").write_text(json.dumps(MODEL))
        (folder / "text.txt").write_text("".join(self.random.choices("abcdefgh ", k=20_000)))
        self.command = [WEFT, "train", "--model", str(folder / "config.json"), "--data", str(folder / "text.txt")]
        # The rate must not depend on the number of steps, which is known only at the end.
        self.command += ["--schedule", "constant", "--warmup", "50", "--dropout", "0.1", "--batch", "5"]
        self.command += ["--eval-every", "10", "--threads", "1", *["--exact"] * (layout is None)]

    def next_layout(self) -> list[str]:
        if self.layout is not None:
            return self.layout
        pick = self.random.choice
        # The model has two heads to share out.
        heads = pick(["", "--tp 2", "--tp 2 --sp", "--cp 2"])
        stages = pick(["", "--pp 2", "--pp 2 --pipeline zb-v"])
        rest = f"--zero {pick(range(4))} --micro-batch {pick([1, 2, 3])} --recompute {pick(['none', 'full'])}"
        return f"--dp {pick([1, 2, 3])} {heads} {stages} {rest}".split()

    def train(self, out: Path, steps: int, *flags: str) -> subprocess.Popen[str]:
        command = [*self.command, "--out", str(out), "--steps", str(steps), *flags]
        return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)

    def kill_once(self) -> None:
        begin = time.monotonic()
        job = self.train(self.run, ENDLESS, "--save-every", "2", "--resume", *self.next_layout())
        assert job.stderr is not None
        said = ""
        early = self.random.random() < 0.25
        if not early:
            while (line := job.stderr.readline()) and not line.startswith("step "):
                said += line
            self.start_up_s = time.monotonic() - begin
        time.sleep(self.random.uniform(0, self.start_up_s))
        if job.poll() is not None:
            sys.exit(f"the job ended by itself:\n{said}{job.stderr.read()}")
        ranks = children(job.pid)
        victim = self.random.choice(ranks) if ranks and self.random.random() < 0.5 else job.pid
        drafts = set((self.run / "checkpoints").glob(".draft-*"))
        with contextlib.suppress(ProcessLookupError):
            os.kill(victim, signal.SIGKILL)
        # The pipe ends only when the last rank is gone too.
        said += job.communicate(timeout=PATIENCE_S)[1]
        if job.returncode != (-signal.SIGKILL if victim == job.pid else 1) or "passing over" in said:
            sys.exit(f"the job ended with {job.returncode}:\n{said}")
        self.tally["of the launcher" if victim == job.pid else "of a rank"] += 1
        self.tally["in start-up" if early else "while saving or tidying" if drafts else "between saves"] += 1

    def finish(self, least_steps: int) -> bool:
        steps = max(least_steps, (self.run / "metrics.jsonl").read_text().count("grad_norm") + 10)
        whole = self.folder / "whole"
        unbroken = ["--save-every", "0", *(self.layout or [])]
        for out, flags in ((self.run, ["--resume", *self.next_layout()]), (whole, unbroken)):
            job = self.train(out, steps, *flags)
            said = job.communicate()[1]
            if job.returncode != 0 or ("resuming from" in said) != (out == self.run):
                sys.exit(f"the last run ended with {job.returncode}:\n{said}")
        ours, theirs = ((out / "model/model.safetensors").read_bytes() for out in (self.run, whole))
        same_log = records(self.run) == records(whole)
        print("kills:", ", ".join(f"{count} {kind}" for kind, count in sorted(self.tally.items())))
        print(f"{steps} steps; weights bit-equal: {ours == theirs}; each step logged once, and alike: {same_log}")
        return ours == theirs and same_log


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--layout", default="--ranks 4 --pp 2 --zero 1", help="flags of weft train")
    parser.add_argument("--exact", action="store_true", help="train with --exact, in place of --layout")
    parser.add_argument("--steps", type=int, default=0, help="train at least so many")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        soak = Soak(Path(scratch), None if args.exact else args.layout.split(), args.seed)
        for _ in range(args.kills):
            soak.kill_once()
        sys.exit(not soak.finish(args.steps))


if __name__ == "__main__":
    main()

"""Times a DPO or a GRPO step beside TRL's: same model, data, LoRA and cores.

    python bench/post_training.py dpo grpo

TRL runs as each of the --peers, given as TYPE:SEQUENCES_AT_ONCE[:checkpoint]. The ratios are against the fastest and
the leanest of them. A step is the mean of those after the first. For DPO, Weft's includes its share of scoring the
reference.
"""

import argparse
import json
import os
import random
import re
import subprocess
import sys
import time
from pathlib import Path
from statistics import mean
from tempfile import TemporaryDirectory
from typing import Any

from common import WEFT, read_metrics, step_seconds

RANK, LR, PAIRS, PROMPTS, GENERATIONS, COMPLETION_TOKENS = 16, 1e-5, 8, 4, 8, 64
REWARD = "def length(completions, **columns):\n    return [float(len(str(text))) for text in completions]\n"


def write_records(path: Path, objective: str, count: int) -> None:
    """Prompts and answers have from 40 to 160 tokens, about as GSM8K's."""
    rng = random.Random(0)

    def text() -> str:
        days = (f"On day {day} the weaver made {rng.randint(2, 99)} yards." for day in range(1, rng.randint(4, 13)))
        return " ".join(days)

    with path.open("w") as file:
        for _ in range(count):
            record = {"prompt": [{"role": "user", "content": text() + " Explain how many yards that is in all."}]}
            if objective == "dpo":
                record |= {side: [{"role": "assistant", "content": text()}] for side in ("chosen", "rejected")}
            print(json.dumps(record), file=file)


def measure(command: list[Any]) -> tuple[str, float]:
    """All that it prints, and its peak memory in MiB."""
    child = subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert child.stdout
    output = child.stdout.read()
    _, status, usage = os.wait4(child.pid, 0)
    if status != 0:
        sys.exit(output)
    return output, usage.ru_maxrss / 1024


def run_weft(args: argparse.Namespace, objective: str, folder: Path) -> tuple[float, float, float]:
    """A step's seconds, the peak memory, and for GRPO the mean length of a completion."""
    out = folder / "weft"
    command = [WEFT, "train", "--model", args.model, "--objective", objective, "--data", folder / "data.jsonl"]
    command += ["--lora", RANK, "--lr", LR, "--steps", args.steps, "--no-shuffle", "--val-fraction", 0, "--no-save"]
    command += ["--precision", args.precision, "--out", out, "--batch", PAIRS if objective == "dpo" else PROMPTS]
    if objective == "grpo":
        command += ["--reward", f"{folder}/reward.py:length", "--generations", GENERATIONS]
        command += ["--completion-tokens", COMPLETION_TOKENS]
    output, mib = measure(command)
    scoring = re.search(r"scored them in ([\d.]+) s", output)
    seconds = mean(step_seconds(out)[1:]) + (float(scoring[1]) / args.steps if scoring else 0)
    return seconds, mib, mean(line.get("completions/mean_length", 0) for line in read_metrics(out))


def run_trl(args: argparse.Namespace, objective: str, folder: Path, peer: str) -> None:
    import datasets
    import peft
    import torch
    import transformers
    import trl

    dtype, at_once, *checkpoint = peer.split(":")
    torch.set_num_threads(len(os.sched_getaffinity(0)))
    rows, size = (PAIRS, int(at_once) // 2) if objective == "dpo" else (PROMPTS * GENERATIONS, int(at_once))
    size = min(size, rows)
    settings = {
        "output_dir": str(folder / "trl"),
        "use_cpu": True,
        "bf16": False,
        "gradient_checkpointing": bool(checkpoint),
        "per_device_train_batch_size": size,
        "gradient_accumulation_steps": rows // size,
        "max_steps": args.steps,
        "learning_rate": LR,
        "save_strategy": "no",
        "report_to": "none",
        "logging_steps": 1,
    }
    ends: list[float] = []

    class Stopwatch(transformers.TrainerCallback):  # type: ignore[misc]
        def on_step_end(self, *_: Any, **__: Any) -> None:
            ends.append(time.perf_counter())

    parts = {
        "model": transformers.AutoModelForCausalLM.from_pretrained(args.model, dtype=dtype),
        "train_dataset": datasets.Dataset.from_list(list(map(json.loads, (folder / "data.jsonl").open()))),
        "peft_config": peft.LoraConfig(r=RANK, lora_alpha=2 * RANK, target_modules="all-linear"),
        "callbacks": [Stopwatch()],
    }
    if objective == "dpo":
        trainer = trl.DPOTrainer(args=trl.DPOConfig(**settings, train_sampling_strategy="sequential"), **parts)
    else:
        lengths = {"num_generations": GENERATIONS, "max_completion_length": COMPLETION_TOKENS}

        def length(completions: list[Any], **_: Any) -> list[float]:
            return [float(len(str(text))) for text in completions]

        config = trl.GRPOConfig(**settings, **lengths, shuffle_dataset=False)
        trainer = trl.GRPOTrainer(args=config, reward_funcs=length, **parts)
    trainer.train()
    tokens = mean(line.get("completions/mean_length", 0) for line in trainer.state.log_history[:-1])
    print(f"\nRESULT {(ends[-1] - ends[0]) / (len(ends) - 1)} {tokens}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("objectives", nargs="+", choices=["dpo", "grpo"])
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--precision", default="auto", help="Weft's")
    parser.add_argument(
        "--peers", nargs="*", default=["bfloat16:2", "bfloat16:8", "bfloat16:2:checkpoint", "float32:2"]
    )
    parser.add_argument("--steps", type=int, default=4)
    parser.add_argument("--as-peer", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.as_peer:
        return run_trl(args, args.objectives[0], args.as_peer, args.peers[0])

    for objective in args.objectives:
        with TemporaryDirectory() as scratch:
            folder = Path(scratch)
            write_records(folder / "data.jsonl", objective, args.steps * (PAIRS if objective == "dpo" else PROMPTS))
            (folder / "reward.py").write_text(REWARD)
            results = {"weft": run_weft(args, objective, folder)}
            for peer in args.peers:
                own = ["--model", args.model, "--steps", args.steps, "--peers", peer, "--as-peer", folder]
                output, mib = measure([sys.executable, __file__, objective, *own])
                seconds, tokens = map(float, output.rpartition("RESULT")[2].split()[:2])
                results[peer] = seconds, mib, tokens
        for name, (seconds, mib, tokens) in results.items():
            print(f"{objective} {name:22} {seconds:6.2f} s {mib:6.0f} MiB" + f" {tokens:5.1f} tokens" * (tokens > 0))
        if args.peers:
            speed = min(results[peer][0] for peer in args.peers) / results["weft"][0]
            memory = results["weft"][1] / min(results[peer][1] for peer in args.peers)
            print(f"{objective}: {speed:.2f}x the fastest peer's speed, {memory:.2f}x the leanest's memory", flush=True)


if __name__ == "__main__":
    main()

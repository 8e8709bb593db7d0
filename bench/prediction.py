"""Compares predicted with measured step times on 1 and 2 ranks, and the planner's choice with the best layout measured.

Machines drift, so each round has a short `weft bench` and then a short run of each pair of model and layout. A pair
keeps its median prediction and its median step. Your own profile is left alone.
"""

import argparse
import json
import os
import random
import shlex
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from typing import Any

from common import read_run_json, step_seconds, weft

STEPS = 4
CALIBRATION_SECONDS = 2
EXPERTS = {"num_local_experts": 8, "num_experts_per_tok": 2}
LAYOUT_OPTIONS = ["dp", "tp", "pp", "cp", "ep", "sp", "zero", "cp_mode", "pipeline", "vpp", "micro_batch"]


def config(family: str, layers: int, width: int, mlp: int, heads: int, kv_heads: int, vocab: int) -> dict[str, Any]:
    if family == "gpt2":
        return {"model_type": family, "n_layer": layers, "n_embd": width, "n_head": heads, "vocab_size": vocab}
    sizes = {"num_hidden_layers": layers, "hidden_size": width, "intermediate_size": mlp, "vocab_size": vocab}
    return {"model_type": family, "num_attention_heads": heads, "num_key_value_heads": kv_heads, **sizes}


# A config, the batch, the sequence length and layouts for two ranks. `weft bench` times none of these shapes.
WORKLOADS: dict[str, tuple[dict[str, Any], int, int, list[str]]] = {
    "llama": (config("llama", 4, 256, 704, 4, 2, 1024), 4, 128, ["--dp 2", "--tp 2 --sp", "--pp 2 --micro-batch 1"]),
    "gpt2": (config("gpt2", 2, 384, 1536, 6, 6, 4096), 2, 128, ["--dp 2", "--dp 2 --zero 3", "--tp 2"]),
    "long": (config("llama", 2, 128, 384, 4, 2, 257), 1, 2048, ["--cp 2", "--tp 2"]),
    "moe": (config("mixtral", 2, 192, 384, 4, 2, 257) | EXPERTS, 4, 192, ["--dp 2", "--dp 2 --ep 2"]),
}


@dataclass
class Pair:
    workload: str
    layout: str
    flags: list[object]
    is_choice: bool = False
    resolved: str = ""
    predictions_s: list[float] = field(default_factory=list)
    steps_s: list[float] = field(default_factory=list)

    @property
    def predicted_s(self) -> float:
        return median(self.predictions_s)

    @property
    def measured_s(self) -> float:
        return median(self.steps_s)

    @property
    def error(self) -> float:
        return self.predicted_s / self.measured_s - 1


def make_pairs(name: str, precision: str, scratch: Path) -> list[Pair]:
    fields, batch, seq, layouts = WORKLOADS[name]
    model = scratch / name / "config.json"
    model.parent.mkdir()
    model.write_text(json.dumps(fields))
    shared = ["--model", model, "--batch", batch, "--seq", seq, "--precision", precision]
    firsts = [weft("plan", *shared, "--ranks", ranks)["candidates"][0] for ranks in (1, 2)]
    best = min(firsts, key=lambda candidate: candidate["step_s"])
    _, _, choice = best["command"].partition(f"--batch {batch} ")
    texts = ["--ranks 1", *(f"--ranks 2 {layout}" for layout in layouts), choice]
    return [Pair(name, text, [*shared, *shlex.split(text)], text is choice) for text in texts]


def run_once(pair: Pair, text: Path) -> None:
    with tempfile.TemporaryDirectory() as out:
        data = ["--data", text, "--tokenizer", "bytes", "--val-fraction", 0]
        weft("train", *pair.flags, *data, "--steps", STEPS, "--out", out, "--no-save")
        pair.steps_s += step_seconds(Path(out))[1:]
        run = read_run_json(Path(out))
    pair.predictions_s.append(run["predicted_step_s"])
    pair.resolved = json.dumps([run["config"][key] for key in ("model", *LAYOUT_OPTIONS)])


def without_repeats(pairs: list[Pair]) -> list[Pair]:
    """The planner may choose a layout that is listed anyway."""
    kept: dict[str, Pair] = {}
    for pair in pairs:
        kept.setdefault(pair.resolved, pair).is_choice |= pair.is_choice
    return list(kept.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=120, help="no round starts that would end later")
    parser.add_argument("--precision", choices=["auto", "fp32", "bf16"], default="auto")
    args = parser.parse_args()
    deadline = time.monotonic() + args.seconds
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["XDG_CACHE_HOME"] = scratch
        weft("bench", "--precision", args.precision)
        text = Path(scratch, "text.txt")
        text.write_text("".join(random.choices([chr(letter) for letter in range(32, 127)], k=50_000)))
        pairs = [pair for name in WORKLOADS for pair in make_pairs(name, args.precision, Path(scratch))]
        rounds, round_s = 0, 0.0
        while rounds == 0 or time.monotonic() + round_s < deadline:
            start = time.monotonic()
            weft("bench", "--precision", args.precision, "--seconds", CALIBRATION_SECONDS)
            for pair in pairs if rounds % 2 == 0 else reversed(pairs):
                run_once(pair, text)
            pairs = without_repeats(pairs)
            rounds, round_s = rounds + 1, time.monotonic() - start

    print(f"{'model':7}{'predicted':>11}{'measured':>11}{'error':>8}  layout")
    for pair in pairs:
        times = f"{pair.predicted_s * 1e3:8.1f} ms{pair.measured_s * 1e3:8.1f} ms"
        print(f"{pair.workload:7}{times}{pair.error:+8.1%}  {pair.layout}{' (chosen)' * pair.is_choice}")
    error = median(abs(pair.error) for pair in pairs)
    worst = max(abs(pair.error) for pair in pairs)
    print(f"\nmedian error of {len(pairs)} pairs, in {rounds} rounds: {error:.1%}, and the worst {worst:.1%}")
    losses = []
    for choice in (pair for pair in pairs if pair.is_choice):
        best_s = min(pair.measured_s for pair in pairs if pair.workload == choice.workload)
        losses.append(choice.measured_s / best_s - 1)
        print(f"{choice.workload}: the chosen layout takes {losses[-1]:.1%} longer than the best")
    if error > 0.05 or worst > 0.15 or max(losses) > 0.05:
        raise SystemExit("the aim is a median error of 5%, a worst one of 15%, and a choice within 5%")


if __name__ == "__main__":
    main()

"""Trains the same run in fp32 and in bf16, and compares their losses and their activation memory.

The exit status is 1 if the loss is ever more than 1% apart, or if bf16 needs more than 0.6 of the activation memory.
"""

import argparse
import tempfile
from pathlib import Path

from common import read_metrics, weft

LAYOUTS = ["--ranks 1", "--ranks 4 --tp 2 --pp 2"]


def measure(flags: list[object], data: Path, steps: int) -> tuple[list[float], int]:
    """Each step's loss, and the bytes of activations on the fullest rank."""
    with tempfile.TemporaryDirectory() as run:
        weft("train", *flags, "--data", data, "--steps", steps, "--out", run, "--no-save")
        losses = [record["loss"] for record in read_metrics(Path(run)) if "loss" in record]
    return losses, weft("explain", *flags)["memory"]["activations"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", default="tiny")
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--flags", default="--tokenizer bytes --batch 8 --seq 128", help="for all runs")
    parser.add_argument("--layout", action="append", help=f"in place of {LAYOUTS}")
    args = parser.parse_args()
    passed = True
    for layout in args.layout or LAYOUTS:
        flags: list[object] = ["--model", args.model, "--val-fraction", 0, *args.flags.split(), *layout.split()]
        (full, full_bytes), (mixed, mixed_bytes) = (
            measure([*flags, "--precision", precision], args.data, args.steps) for precision in ("fp32", "bf16")
        )
        gap = max(abs(ours / right - 1) for ours, right in zip(mixed, full, strict=True))
        share = mixed_bytes / full_bytes
        print(
            f"{layout}: loss from {full[0]:.4f} to {full[-1]:.4f} in fp32 and {mixed[-1]:.4f} in bf16, "
            f"at most {gap:.3%} apart; {share:.3f} of the activation memory",
            flush=True,
        )
        passed = passed and gap <= 0.01 and share <= 0.6
    return 0 if passed else 1


if __name__ == "__main__":
    raise SystemExit(main())

"""Plans every preset on clusters of each size, and gives each command that a plan prints to `weft explain`.

A plan must take under a minute, and `explain` must accept each layout that fits and count the same bytes.
"""

import argparse
import shlex
import time

from common import weft

# Each with the sequence length at which it is usually pretrained.
PRESETS = {
    "tiny": 256,
    "gpt2-124m": 1024,
    "smollm2-135m": 2048,
    "llama3-8b": 8192,
    "llama3-70b": 8192,
    "llama3-405b": 8192,
    "mixtral-8x7b": 4096,
    "qwen3-30b-a3b": 4096,
    "qwen3-235b-a22b": 4096,
    "gpt-oss-20b": 4096,
    "deepseek-v3": 4096,
}
MOST_SECONDS = 60


def explained_bytes(command: str, machine: str) -> int:
    return int(weft("explain", *shlex.split(command)[2:], "--machine", machine)["memory"]["total"])


def check(model: str, ranks: int, machine: str) -> bool:
    start = time.monotonic()
    plan = weft("plan", "--model", model, "--seq", PRESETS[model], "--machine", machine, "--ranks", ranks)
    seconds = time.monotonic() - start
    fitting = [candidate for candidate in plan["candidates"] if candidate["fits"]]
    agrees = all(explained_bytes(one["command"], machine) == one["peak_bytes"] for one in fitting)
    if fitting:
        best, least_s = fitting[0], plan["search"]["least_open_step_s"]
        left_open = f"up to {1 - least_s / best['step_s']:.0%} shorter" if least_s else "nothing"
        found = f"{best['mfu']:5.1%} MFU, leaves open {left_open}"
    else:
        shortfall = plan["shortfall"]
        found = f"nothing fits, but would on {shortfall['fewest_ranks']} ranks"
        if shortfall["fewest_ranks"]:
            explained_bytes(shortfall["command"], machine)
    print(f"{model:16}{ranks:6}{seconds:6.1f} s  {found}{'' if agrees else '; explain counts other bytes'}", flush=True)
    return agrees and seconds < MOST_SECONDS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=PRESETS, default=list(PRESETS))
    parser.add_argument("--ranks", nargs="+", type=int, default=[8, 64, 512, 2048, 16384])
    parser.add_argument("--machine", default="h100")
    args = parser.parse_args()
    passed = [check(model, ranks, args.machine) for model in args.models for ranks in args.ranks]
    print(f"\n{sum(passed)} of {len(passed)} passed")
    if not all(passed):
        raise SystemExit(1)


if __name__ == "__main__":
    main()

"""Times `weft prepare` and the start of `weft train` on a corpus and on one ten times as large, with their memory.

    python bench/corpus_scale.py --tokenizer openai-community/gpt2 --megabytes 200

The corpus is JSONL of seeded random words, whose frequencies follow Zipf's law. A start is the whole process of a
run of one step of a very small model. Memory is the process's peak resident size, so mapped files count.
"""

import argparse
import itertools
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from common import WEFT

MOST_TIME_RATIO = 11
MOST_EXTRA_MIB = 8
MODEL = {
    "model_type": "llama",
    "vocab_size": 152_000,
    "hidden_size": 2,
    "intermediate_size": 2,
    "num_hidden_layers": 1,
    "num_attention_heads": 1,
}


def write_corpus(path: Path, megabytes: float) -> None:
    source = random.Random(1)
    words = ["".join(source.choices("eeettaaoinshrdlucm", k=source.randint(2, 8))) for _ in range(20_000)]
    shares = list(itertools.accumulate(1 / rank for rank in range(1, len(words) + 1)))
    sentences = [" ".join(source.choices(words, cum_weights=shares, k=14)) + "." for _ in range(20_000)]
    left = int(megabytes * 1e6)
    with path.open("w") as file:
        while left > 0:
            left -= file.write(f'{{"text": "{" ".join(source.choices(sentences, k=source.randint(1, 9)))}"}}\n')


def measure(folder: Path, arguments: list[str]) -> tuple[float, float]:
    """Seconds and MiB. A child's peak starts from its parent's size, so the small GNU time starts it."""
    with tempfile.TemporaryDirectory(dir=folder) as fresh:
        peak = Path(fresh) / "peak"
        command = ["/usr/bin/time", "-f", "%M", "-o", str(peak), WEFT, *(a.replace("FRESH", fresh) for a in arguments)]
        start = time.perf_counter()
        # With an empty cache, each run tokenizes.
        result = subprocess.run(
            command,
            cwd=folder,
            env={**os.environ, "XDG_CACHE_HOME": fresh},
            capture_output=True,
            text=True,
            check=False,
        )
        seconds = time.perf_counter() - start
        if result.returncode != 0:
            sys.exit(result.stderr)
        return seconds, int(peak.read_text()) / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tokenizer", default="bytes")
    parser.add_argument("--megabytes", type=float, default=200, help="of the smaller corpus")
    parser.add_argument("--repeats", type=int, default=1, help="the fastest of these counts")
    options = parser.parse_args()
    name = str(Path(options.tokenizer).resolve()) if Path(options.tokenizer).exists() else options.tokenizer
    train = ["train", "--model", "model.json", "--steps", "1", "--batch", "1", "--seq", "16", "--doc-mask"]
    train += ["--eval-batches", "1", "--no-save", "--out", "FRESH/run"]
    jobs = {
        "prepare": ["prepare", "--data", "corpus.jsonl", "--tokenizer", name, "--out", "prepared"],
        "start, prepared": [*train, "--data", "prepared"],
        "start, text": [*train, "--data", "corpus.jsonl", "--tokenizer", name],
    }
    results: dict[str, list[tuple[float, float]]] = {job: [] for job in jobs}
    for megabytes in (options.megabytes, 10 * options.megabytes):
        with tempfile.TemporaryDirectory() as temporary:
            folder = Path(temporary)
            (folder / "model.json").write_text(json.dumps(MODEL))
            write_corpus(folder / "corpus.jsonl", megabytes)
            os.sync()
            for job, arguments in jobs.items():
                results[job].append(min(measure(folder, arguments) for _ in range(options.repeats)))

    small, large = f"{options.megabytes:g} MB", f"{10 * options.megabytes:g} MB"
    print(f"{'':16} {small + ', s':>12} {large + ', s':>12} {'ratio':>6} {small + ', MiB':>14} {large + ', MiB':>14}")
    grows = False
    for job, ((small_s, small_mib), (large_s, large_mib)) in results.items():
        print(f"{job:16} {small_s:12.2f} {large_s:12.2f} {large_s / small_s:6.1f} {small_mib:14.1f} {large_mib:14.1f}")
        grows |= large_s > MOST_TIME_RATIO * small_s or large_mib > small_mib + MOST_EXTRA_MIB
    if grows:
        sys.exit(f"A job took over {MOST_TIME_RATIO} times as long, or over {MOST_EXTRA_MIB} MiB more.")


if __name__ == "__main__":
    main()

"""Times `weft generate --prompts` on many sequences at once beside one, in turns.

python bench/decode.py

The rate counts the tokens after the first, and so leaves out loading and the prompts. Each is the best of the rounds.
"""

import argparse
import re
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

from common import WEFT


def rate(args: argparse.Namespace, prompts: Path, sequences: int, precision: str) -> float:
    # A model goes on with such a list, and does not end the text.
    lists = (range(first, first + 3) for first in range(1, sequences + 1))
    prompts.write_text("".join(" ".join(f"The square of {n} is {n * n}." for n in each) + "\n" for each in lists))
    flags = f"--tokens {args.tokens} --temperature 0 --precision {precision} --decode-batch {sequences}".split()
    command = [WEFT, "generate", "--model", args.model, "--prompts", str(prompts), *flags]
    said = subprocess.run(command, capture_output=True, text=True, check=False).stderr
    if (times := re.search(r"(\d+) more in ([\d.]+) s", said)) is None:
        raise SystemExit(said)
    return (int(times[1]) + 1 - sequences) / float(times[2])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--sequences", type=int, nargs="+", default=[1, 8, 32])
    parser.add_argument("--precisions", nargs="+", default=["bf16", "fp32"])
    parser.add_argument("--tokens", type=int, default=64)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    with TemporaryDirectory() as folder:
        for precision in args.precisions:
            best = dict.fromkeys(args.sequences, 0.0)
            for count in args.rounds * args.sequences:
                best[count] = max(best[count], rate(args, Path(folder, "prompts.txt"), count, precision))
            for count, tokens in best.items():
                print(f"{precision} {count:3} at once {tokens:7.0f} tokens/s {tokens / best[args.sequences[0]]:5.1f}x")


if __name__ == "__main__":
    main()

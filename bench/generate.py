"""Times `weft generate` beside transformers: same model, prompt and cores, greedy, taking turns.

    python bench/generate.py

The prompt's time runs up to the first new token, and decoding covers the others. Loading is in neither. transformers
runs warm, both in fp32 and in the type of the files. Each figure is the best of the rounds, and each ratio is against
the faster of those two.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import time
from dataclasses import dataclass
from typing import Any

import torch
import transformers

from common import WEFT

TIMES = re.compile(r"loaded in ([\d.]+) s; .* in ([\d.]+) s; \d+ more in ([\d.]+) s")


@dataclass
class Result:
    prompt_s: float
    decoding_s: float
    tokens: list[int]


class Stopwatch(transformers.generation.BaseStreamer):  # type: ignore[misc]
    """It gets the prompt first, and then each new token."""

    def __init__(self) -> None:
        self.times: list[float] = []

    def put(self, value: Any) -> None:
        self.times.append(time.perf_counter())

    def end(self) -> None:
        pass


def run_weft(model: str, prompt: str, tokens: int) -> tuple[Result, list[int], float]:
    """Also the prompt's ids, and the time to load."""
    flags = ["--model", model, "--prompt", prompt, "--tokens", str(tokens), "--temperature", "0", "--json"]
    done = subprocess.run([WEFT, "generate", *flags], capture_output=True, text=True, check=False)
    times = TIMES.search(done.stderr)
    if done.returncode != 0 or times is None:
        sys.exit(done.stderr)
    load_s, prompt_s, decoding_s = map(float, times.groups())
    printed = json.loads(done.stdout)
    return Result(prompt_s, decoding_s, printed["tokens"]), printed["prompt_tokens"], load_s


def run_transformers(model: Any, ids: list[int], tokens: int) -> Result:
    watch = Stopwatch()
    prompt = torch.tensor([ids])
    lengths = {"min_new_tokens": tokens, "max_new_tokens": tokens}
    with torch.inference_mode():
        out = model.generate(prompt, attention_mask=torch.ones_like(prompt), do_sample=False, streamer=watch, **lengths)
    return Result(watch.times[1] - watch.times[0], watch.times[-1] - watch.times[1], out[0, len(ids) :].tolist())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M")
    parser.add_argument("--prompts", type=int, nargs="+", default=[32, 512], help="their lengths, in about tokens")
    parser.add_argument("--tokens", type=int, default=64)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    torch.set_num_threads(len(os.sched_getaffinity(0)))
    tokenizer = transformers.AutoTokenizer.from_pretrained(args.model)
    models = [transformers.AutoModelForCausalLM.from_pretrained(args.model, dtype=each) for each in ("float32", "auto")]
    peers = {f"transformers {str(model.dtype).removeprefix('torch.')}": model for model in models}
    # A model goes on with such a list, and does not end the text.
    text = "".join(f"The square of {number} is {number * number}. " for number in range(max(args.prompts)))
    for model in peers.values():
        run_transformers(model, tokenizer.encode(text[:40]), 2)

    for length in args.prompts:
        prompt = tokenizer.decode(tokenizer.encode(text[: 8 * length], add_special_tokens=False)[:length])
        results: dict[str, list[Result]] = {name: [] for name in ("weft", *peers)}
        loads = []
        for _ in range(args.rounds):
            own, ids, load_s = run_weft(args.model, prompt, args.tokens)
            results["weft"].append(own)
            loads.append(load_s)
            for name, model in peers.items():
                results[name].append(run_transformers(model, ids, len(own.tokens)))
        reading = {name: len(ids) / min(each.prompt_s for each in runs) for name, runs in results.items()}
        decoding = {
            name: (len(own.tokens) - 1) / min(each.decoding_s for each in runs) for name, runs in results.items()
        }
        same = "the same as" if own.tokens == results["transformers float32"][0].tokens else "NOT those of"
        print(f"{len(ids)} tokens of prompt, {len(own.tokens)} new ones, {same} transformers in fp32")
        for name in results:
            print(f"  {name:24} prompt {reading[name]:7.1f} tokens/s   decoding {decoding[name]:6.1f} tokens/s")
        ratios = [rates["weft"] / max(rates[name] for name in peers) for rates in (reading, decoding)]
        print(f"  prompt {ratios[0]:.2f}x, decoding {ratios[1]:.2f}x; Weft loads in {min(loads):.2f} s", flush=True)


if __name__ == "__main__":
    main()

"""Times GPT-2 124M in bf16 on one GPU: Weft, and with --pytorch also transformers under torch.compile.

A step has 524,288 tokens, as in llm.c's published run. Both sides' MFU counts the same FLOPs against the same peak.
"""

import argparse
import json
import os
import statistics
import tempfile
import time
from pathlib import Path

from common import read_metrics, weft, write_random_text

# Weft captures its graphs in the second step, and PyTorch compiles in the first.
WARM_STEPS = 3
NO_DROPOUT = {"attn_pdrop": 0, "embd_pdrop": 0, "resid_pdrop": 0}
GPT2_124M = {"vocab_size": 50257, "n_positions": 1024, "n_embd": 768, "n_layer": 12, "n_head": 12}
TINY = {"vocab_size": 259, "n_positions": 16, "n_embd": 16, "n_layer": 1, "n_head": 2}


def time_weft(folder: Path, seq: int, arguments: argparse.Namespace) -> tuple[float, float]:
    """Seconds of the median step, and its MFU."""
    write_random_text(folder / "text.txt", 2 * arguments.batch * seq)
    model = ["--model", folder / "config.json", "--tokenizer", "bytes", "--data", folder / "text.txt", "--seq", seq]
    run = ["--batch", arguments.batch, "--micro-batch", arguments.micro_batch, "--steps", WARM_STEPS + arguments.steps]
    bare = ["--no-save", "--eval-every", 0, "--token-cache", "off", "--out", folder / "run"]
    weft("train", *model, *run, *bare, "--device", "cuda", "--ranks", 1, "--precision", "bf16")
    steps = read_metrics(folder / "run")[WARM_STEPS:]
    return statistics.median(step["step_s"] for step in steps), statistics.median(step["mfu"] for step in steps)


def time_pytorch(folder: Path, seq: int, arguments: argparse.Namespace) -> float:
    import torch
    import transformers

    device = "cpu" if arguments.rehearse else "cuda"
    config = transformers.AutoConfig.from_pretrained(folder, use_cache=False)
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="sdpa").to(device).train()
    compiled = torch.compile(model, disable=arguments.rehearse)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    seconds = []
    for ids in torch.randint(256, (WARM_STEPS + arguments.steps, arguments.batch, seq)):
        start = time.perf_counter()
        for part in ids.to(device).split(arguments.micro_batch):
            with torch.autocast(device, torch.bfloat16):
                loss = compiled(input_ids=part, labels=part).loss
            (loss * len(part) / len(ids)).backward()
        norm = torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        norm.item()  # Waits for the GPU.
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds[WARM_STEPS:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch", type=int, default=512)
    parser.add_argument("--micro-batch", type=int, default=32, help="lower it on a GPU with less than 80 GB")
    parser.add_argument("--steps", type=int, default=10)
    parser.add_argument("--pytorch", action="store_true", help="needs torch for CUDA, and transformers")
    parser.add_argument("--rehearse", action="store_true", help="a tiny model, for the emulated module and a CPU")
    arguments = parser.parse_args()
    if "emulated" in os.environ.get("WEFT_CUDA_MODULE", "") and not arguments.rehearse:
        parser.error("WEFT_CUDA_MODULE names the emulated module; add --rehearse")
    if arguments.rehearse:
        arguments.batch, arguments.micro_batch, arguments.steps = 2, 1, 1
    sizes = TINY if arguments.rehearse else GPT2_124M
    seq = sizes["n_positions"]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "config.json").write_text(json.dumps({"model_type": "gpt2", **sizes, **NO_DROPOUT}))
        ours, mfu = time_weft(folder, seq, arguments)
        times = {"Weft": ours, **({"PyTorch": time_pytorch(folder, seq, arguments)} if arguments.pytorch else {})}
    print("A rehearsal, whose figures mean nothing" if arguments.rehearse else "GPT-2 124M, bf16, one GPU")
    for contestant, seconds in times.items():
        print(f"{contestant:8} {arguments.batch * seq / seconds:12,.0f} tokens/s   MFU {mfu * ours / seconds:6.1%}")


if __name__ == "__main__":
    main()

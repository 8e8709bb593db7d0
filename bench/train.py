"""Times whole training steps of Weft beside PyTorch with transformers: same model, batch and cores, taking turns.

Each contestant keeps the median step of its best round. Memory is the peak RSS of its largest process.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

from common import WEFT, step_seconds, write_random_text

WARM_STEPS = 2
SIZES = "vocab_size hidden_size intermediate_size num_hidden_layers num_attention_heads num_key_value_heads"


@dataclass
class Workload:
    sizes: tuple[int, ...]
    tied: bool
    batch: int
    steps: int
    seq: int = 256
    more: dict[str, object] = field(default_factory=dict)

    def config(self) -> dict[str, object]:
        sizes = dict(zip(SIZES.split(), self.sizes, strict=True))
        common = {"model_type": "llama", "tie_word_embeddings": self.tied, "use_cache": False}
        return {**common, "max_position_embeddings": self.seq, **sizes, **self.more}


MIXTRAL: dict[str, object] = {"model_type": "mixtral", "num_local_experts": 8, "num_experts_per_tok": 2}
WORKLOADS = {
    "tiny": Workload((4096, 256, 768, 4, 8, 4), tied=False, batch=8, steps=10),
    "long": Workload((4096, 256, 768, 4, 8, 4), tied=False, batch=1, steps=3, seq=8192),
    "moe": Workload((4096, 256, 512, 4, 8, 4), tied=False, batch=8, steps=10, more=MIXTRAL),
    "smol": Workload((49152, 576, 1536, 30, 9, 3), tied=True, batch=4, steps=3),
}


def pytorch_rank(rank: int, ranks: int, folder: Path, workload: Workload) -> None:
    import torch
    import transformers

    torch.set_num_threads(max(1, len(os.sched_getaffinity(0)) // ranks))
    model = transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.from_pretrained(folder)).train()
    if ranks > 1:
        torch.distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=ranks)
        model = torch.nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    lines = []
    for ids in torch.randint(workload.sizes[0], (WARM_STEPS + workload.steps, workload.batch // ranks, workload.seq)):
        start = time.perf_counter()
        optimizer.zero_grad()
        model(ids, labels=ids).loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        lines.append(json.dumps({"step_s": time.perf_counter() - start}))
    if rank == 0:
        (folder / "metrics.jsonl").write_text("\n".join(lines))


def commands(contestant: str, name: str, workload: Workload, folder: Path) -> list[list[str]]:
    """The processes to start together. They leave metrics.jsonl in the folder."""
    if contestant.startswith("pytorch"):
        ranks = 2 if contestant.endswith("DDP") else 1
        own = [sys.executable, __file__, name, "--batch", str(workload.batch), "--as-rank"]
        return [[*own, str(rank), str(ranks), str(folder)] for rank in range(ranks)]
    steps = WARM_STEPS + workload.steps
    write_random_text(folder / "text.txt", steps * workload.batch * workload.seq)
    sizes = f"--steps {steps} --batch {workload.batch} --seq {workload.seq}"
    flags = f"--tokenizer bytes {sizes} --val-fraction 0 --no-save"
    paths = ["--model", str(folder / "config.json"), "--data", str(folder / "text.txt"), "--out", str(folder)]
    return [[WEFT, "train", *paths, *flags.split(), *contestant.split()[1:]]]


def measure(contestant: str, name: str, workload: Workload) -> tuple[float, float]:
    """Seconds a step, and MiB."""
    with tempfile.TemporaryDirectory() as scratch, open(Path(scratch) / "log", "w+") as log:
        folder = Path(scratch)
        (folder / "config.json").write_text(json.dumps(workload.config()))
        environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
        started = [
            subprocess.Popen(command, stdout=log, stderr=log, env=environment)
            for command in commands(contestant, name, workload, folder)
        ]
        ends = [os.wait4(process.pid, 0) for process in started]
        if any(status for _, status, _ in ends):
            sys.exit(f"{contestant} failed:\n{(folder / 'log').read_text()}")
        seconds = step_seconds(folder)
        return statistics.median(seconds[WARM_STEPS:]), max(usage.ru_maxrss for _, _, usage in ends) / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="+", choices=WORKLOADS)
    parser.add_argument("--layout", action="append", default=[], help="also time Weft with these flags")
    parser.add_argument("--no-peers", action="store_true", help="compare with Weft on one rank")
    parser.add_argument("--batch", type=int)
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--as-rank", nargs=3, help=argparse.SUPPRESS)
    args = parser.parse_args()
    for name in args.workloads:
        workload = WORKLOADS[name]
        workload.batch = args.batch or workload.batch
        if args.as_rank:
            pytorch_rank(int(args.as_rank[0]), int(args.as_rank[1]), Path(args.as_rank[2]), workload)
            return
        peers = [] if args.no_peers else ["pytorch", "pytorch DDP"] if workload.batch % 2 == 0 else ["pytorch"]
        contestants = ["weft", *(f"weft {flags}" for flags in args.layout), *peers]
        rounds = [{each: measure(each, name, workload) for each in contestants} for _ in range(args.rounds)]
        best = {each: min(results[each] for results in rounds) for each in contestants}
        baseline = min(best[each][0] for each in peers or ["weft"])
        for each, (seconds, mebibytes) in best.items():
            rate = workload.batch * workload.seq / seconds
            print(f"{name}  {rate:8.1f} tokens/s  {baseline / seconds:5.2f}x  {mebibytes:6.0f} MiB  {each}", flush=True)


if __name__ == "__main__":
    main()

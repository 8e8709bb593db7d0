"""Times sends and all-reduces between two ranks of this host, beside Open MPI and PyTorch's Gloo.

Prints Weft's time as a share of each peer's. Build the target bench_transfer first.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SIZES = {8: "8 B", 64 << 10: "64 KiB", 4 << 20: "4 MiB", 256 << 20: "256 MiB"}


def gloo_rank(rank: int, store: str) -> None:
    """Prints, on rank 0, the median time of an all-reduce of each size."""
    import torch
    import torch.distributed as dist

    torch.set_num_threads(1)
    dist.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=2)
    times = {}
    for size in SIZES:
        tensor = torch.zeros(size // 4)
        calls = max(1, min(100, (32 << 20) // size))
        batches = []
        for _ in range(8):
            dist.barrier()
            start = time.perf_counter()
            for _ in range(calls):
                dist.all_reduce(tensor)
            batches.append((time.perf_counter() - start) / calls)
        times[size] = statistics.median(batches[1:])
    if rank == 0:
        print(json.dumps(times))
    dist.destroy_process_group()


def time_gloo() -> dict[int, float]:
    with tempfile.TemporaryDirectory() as folder:
        ranks = [
            subprocess.Popen(
                [sys.executable, __file__, "--gloo-rank", str(rank), "--store", f"{folder}/store"],
                stdout=subprocess.PIPE,
                env={**os.environ, "GLOO_SOCKET_IFNAME": "lo"},
            )
            for rank in range(2)
        ]
        outputs = [rank.communicate()[0] for rank in ranks]
    return {int(size): seconds for size, seconds in json.loads(outputs[0]).items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", type=Path, default=Path(__file__).parents[1] / "build/bench/bench_transfer")
    parser.add_argument("--gloo-rank", type=int, help=argparse.SUPPRESS)
    parser.add_argument("--store", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.gloo_rank is not None:
        gloo_rank(args.gloo_rank, args.store)
        return

    command = ["mpirun", "--allow-run-as-root", "-n", "2", str(args.program)]
    rows = [json.loads(line) for line in subprocess.check_output(command, text=True).splitlines()]
    gloo = time_gloo()
    print("| Op | Size | Weft, µs | Open MPI, µs | Share of Open MPI | Unregistered | Share of Gloo |")
    print("|---|---|---|---|---|---|---|")
    for row in rows:
        weft, mpi = row["weft"], row["mpi"]
        of_gloo = f"{weft / gloo[row['bytes']]:.3f}" if row["op"] == "all_reduce" else ""
        print(
            f"| {row['op']} | {SIZES[row['bytes']]} | {weft * 1e6:.2f} | {mpi * 1e6:.2f} | {weft / mpi:.2f} "
            f"| {row['unregistered'] / mpi:.2f} | {of_gloo} |"
        )


if __name__ == "__main__":
    main()

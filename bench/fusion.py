"""Times Weft's fused kernels beside the PyTorch ops that they replace, forward plus backward, on the same cores.

The two take turns, and each keeps the median of its best round.
"""

import argparse
import os
import statistics
import subprocess
import time
from collections.abc import Callable

import torch
from torch.nn import functional
from transformers.models.llama.modeling_llama import rotate_half

CASES = ["dropout_add_layer_norm", "dropout_add_rms_norm", "rotary", "projection_rotary"]
SIZES = [(512, 768), (4096, 1024)]
HEAD_SIZE = 64


def pytorch_case(name: str, tokens: int, width: int) -> Callable[[], object]:
    x, residual = (torch.randn(1, tokens, width, requires_grad=True) for _ in range(2))
    weight, bias = (torch.randn(width, requires_grad=True) for _ in range(2))
    matrix = torch.randn(width, width, requires_grad=True)
    cos, sin = (torch.randn(1, tokens, 1, HEAD_SIZE) for _ in range(2))
    gradient = torch.randn(1, tokens, width)

    def norm() -> object:
        total = residual + functional.dropout(x, 0.1)
        if name.endswith("rms_norm"):
            normed, sources = functional.rms_norm(total, (width,), weight, 1e-5), [x, residual, weight]
        else:
            normed, sources = functional.layer_norm(total, (width,), weight, bias), [x, residual, weight, bias]
        return torch.autograd.grad([total, normed], sources, [gradient, gradient])

    def rotary() -> object:
        projected, sources = (x, [x]) if name == "rotary" else (functional.linear(x, matrix), [x, matrix])
        heads = projected.view(1, tokens, -1, HEAD_SIZE)
        return torch.autograd.grad(heads * cos + rotate_half(heads) * sin, sources, gradient.view_as(heads))

    return norm if name.endswith("norm") else rotary


def pytorch_seconds(run: Callable[[], object]) -> float:
    seconds: list[float] = []
    while len(seconds) < 5 or sum(seconds) < 0.5:
        start = time.perf_counter()
        run()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", default="build/bench/bench_fusion")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    torch.set_num_threads(len(os.sched_getaffinity(0)))
    for name in CASES:
        for tokens, width in SIZES:
            command, peer = [args.binary, name, str(tokens), str(width)], pytorch_case(name, tokens, width)
            rounds = [(float(subprocess.check_output(command)), pytorch_seconds(peer)) for _ in range(args.rounds)]
            ours, theirs = map(min, zip(*rounds, strict=True))
            times = f"{ours * 1e3:8.3f} ms  PyTorch {theirs * 1e3:8.3f} ms"
            print(f"{name:24}{tokens:5} x {width:<5}{times}  {theirs / ours:5.2f}x", flush=True)


if __name__ == "__main__":
    main()

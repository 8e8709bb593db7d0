"""Custom models for the tests. `m` is a weft.Model, or its PyTorch twin in tests/conformance."""

import random
from collections.abc import Callable
from typing import Any

VOCAB, EMBED = {"vocab": 257}, {"embed": 12}
CONTEXT = 24


def build_random(m: Any, seed: int) -> Any:
    """Three layers of random blocks, which also reuse what earlier layers have made: activations and weights."""
    choose = random.Random(seed)
    names = (f"w{number}" for number in range(1000))
    earlier_matrices: list[tuple[Any, Any, Any]] = []

    def project(x: Any, rows: dict[str, int], columns: dict[str, int] | None = None) -> Any:
        columns = columns or x.dims
        shared = [matrix for matrix, *dims in earlier_matrices if dims == [rows, columns]]
        if not shared or choose.random() < 0.8:
            shared = [m.matrix(next(names), rows, columns, std=0.2)]
            earlier_matrices.append((shared[0], rows, columns))
        return m.linear(x, choose.choice(shared))

    def decorate(x: Any) -> Any:
        last = dict([list(x.dims.items())[-1]])
        ways: list[Callable[[], Any]] = [
            lambda: x,
            lambda: x * x * 0.5,
            lambda: x + m.vector(next(names), choose.choice([last, x.dims]), fill=0.1),
            lambda: m.vector(next(names), choose.choice([last, x.dims]), fill=0.9) * x,
            lambda: m.rms_norm(x, m.vector(next(names), last, fill=1), eps=0.01),
            lambda: m.layer_norm(x, m.vector(next(names), last, fill=1), m.vector(next(names), last), eps=0.01),
            lambda: x - m.activate(x, choose.choice(["silu", "gelu", "gelu_pytorch_tanh"])),
        ]
        return choose.choice(ways)()

    def attention(x: Any) -> Any:
        heads, group, size = choose.choice([(2, 2, 4), (1, 4, 6), (4, 1, 4)])
        keys, queries = {"heads": heads, "head_dim": size}, {"heads": heads, "group": group, "head_dim": size}
        q, k, v = (decorate(project(x, dims)) for dims in (queries, keys, keys))
        if choose.random() < 0.7:
            theta = choose.choice([50, 10000])
            q, k = m.rope(q, theta), m.rope(k, theta)
        read = m.attention(q, k, v, scale=choose.choice([None, 0.3]), window=choose.choice([None, 4]))
        if choose.random() < 0.3:
            read = project(read, {"head_dim": size}, {"head_dim": size})
        return project(decorate(read), EMBED)

    def mlp(x: Any) -> Any:
        dims = choose.choice([{"mlp": 7}, {"mlp": 1}, {"bottleneck": 3}, {"blocks": 2, "mlp": 5}])
        return project(decorate(m.gated(project(x, dims), decorate(project(x, dims)))), EMBED)

    def experts(x: Any) -> Any:
        return m.experts(next(names), x, count=3, per_token=2, width=5, std=0.2)

    table = m.matrix("table", VOCAB, EMBED, std=0.5)
    x = m.embedding(m.tokens, table)
    if choose.random() < 0.5:
        x = x + m.embedding(m.positions, m.matrix("places", {"position": CONTEXT}, EMBED, std=0.5))
    earlier = [x]
    for layer in range(3):
        with m.layer():
            for block in (attention, experts if seed % 2 and layer != 1 else mlp):
                x = (x + choose.choice(earlier) if choose.random() < 0.3 else x) + block(decorate(x))
                earlier.append(x)
            if choose.random() < 0.2:
                x = x + m.embedding(m.tokens, table)
    head = table if choose.random() < 0.5 else m.matrix("head", VOCAB, EMBED, std=0.2)
    m.logits(m.rms_norm(x + choose.choice(earlier), m.vector("norm", EMBED, fill=1)), head)
    return m

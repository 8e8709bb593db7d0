#!/usr/bin/env python3
"""Builds a model that no config.json describes, trains it on four ranks, and lets it write.

Its layers run attention and the MLP side by side, gate what attention reads, and mix in the first layer's values.
"""

import argparse
from pathlib import Path
from typing import Any

import weft

# Tensor ranks split the dimensions named vocab, heads, group and mlp.
VOCAB, EMBED, MLP = {"vocab": 257}, {"embed": 64}, {"mlp": 192}
KEYS = {"heads": 2, "head_dim": 16}
QUERIES = {"heads": 2, "group": 2, "head_dim": 16}


def build(layers: int) -> weft.Model:
    m = weft.Model(context=128)

    def project(name: str, x: weft.Tensor, dims: dict[str, int]) -> weft.Tensor:
        return m.linear(x, m.matrix(name, dims, x.dims))

    table = m.matrix("table", VOCAB, EMBED)
    x = m.embedding(m.tokens, table)
    first_values = None
    for _ in range(layers):
        with m.layer():
            h = m.rms_norm(x, m.vector("norm", EMBED, fill=1))
            v = project("v", h, KEYS)
            first_values = first_values or v
            q, k = m.rope(project("q", h, QUERIES)), m.rope(project("k", h, KEYS))
            read = m.gated(project("gate", h, QUERIES), m.attention(q, k, 0.5 * (v + first_values)))
            hidden = m.activate(project("up", h, MLP), "relu")
            x = x + project("o", read, EMBED) + project("down", hidden * hidden, EMBED)
    m.logits(m.rms_norm(x, m.vector("norm", EMBED, fill=1)), table)
    return m


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=400)
    steps = parser.parse_args().steps
    losses = []

    def note_loss(metrics: dict[str, Any]) -> None:
        losses.append(metrics["loss"])

    docs = Path(__file__).parent.parent / "docs"
    run = weft.train(
        model=build(layers=2), data=docs, out="runs/custom", steps=steps, lr=5e-3, tp=2, pp=2, on_step=note_loss
    )
    print(f"The loss went from {losses[0]:.2f} to {losses[-1]:.2f}.")
    print("A rank", weft.generate(model=run["model"], prompt="A rank ", tokens=100, temperature=0.6)["text"])


if __name__ == "__main__":
    main()

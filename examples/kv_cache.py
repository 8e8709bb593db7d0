#!/usr/bin/env python3
"""Moves a KV cache from a process that reads prompts to one that decodes, as disaggregated serving does.

Each layer leaves as soon as it is filled, and lands in the decoder's own cache.
"""

import argparse
import multiprocessing
import sys

import numpy as np
from numpy.typing import NDArray

import weft

PREFILL, DECODE = 0, 1
KV_HEADS, HEAD_DIM = 8, 128


def keys_and_values(layer: int, tokens: int) -> NDArray[np.float16]:
    """Stands in for a layer's work on the prompt."""
    return np.random.default_rng(layer).random((2, KV_HEADS, tokens, HEAD_DIM), np.float32).astype(np.float16)


def serve(rank: int, layers: int, tokens: int) -> None:
    with weft.Comm(rank, world_size=2) as comm:
        # Any array would do, but a rank of the same host reaches this memory directly.
        shape = (layers, 2, KV_HEADS, tokens, HEAD_DIM)
        cache = np.frombuffer(comm.allocate(2 * int(np.prod(shape))), np.float16).reshape(shape)
        if rank == PREFILL:
            sends = []
            for layer in range(layers):
                cache[layer] = keys_and_values(layer, tokens)
                sends.append(comm.isend(cache[layer], DECODE, tag=layer))
            for send in sends:
                send.wait()
            return
        receives = [comm.irecv(cache[layer], PREFILL, tag=layer) for layer in range(layers)]
        for layer, receive in enumerate(receives):
            receive.wait()
            np.testing.assert_array_equal(cache[layer], keys_and_values(layer, tokens))
        (link,) = comm.stats()
        print(f"All {layers} layers arrived intact: {link['received_bytes'] / 2**20:.1f} MiB over {link['route']}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", type=int, default=32)
    parser.add_argument("--tokens", type=int, default=2048)
    sizes = parser.parse_args()
    ranks = [
        multiprocessing.Process(target=serve, args=(rank, sizes.layers, sizes.tokens)) for rank in (PREFILL, DECODE)
    ]
    for process in ranks:
        process.start()
    for process in ranks:
        process.join()
    sys.exit(any(process.exitcode for process in ranks))


if __name__ == "__main__":
    main()

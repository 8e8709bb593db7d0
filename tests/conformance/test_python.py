"""The Python package beside live PyTorch: random custom models, and transfers of its tensors."""

import json
import math
import multiprocessing
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F
import training
from architectures import CONTEXT, build_random
from support import logged, read_weights, write_weights

import weft

FUNCTIONS = {"silu": F.silu, "gelu": F.gelu, "gelu_pytorch_tanh": lambda x: F.gelu(x, approximate="tanh")}


class Named:
    def __init__(self, values, dims, rows=0):
        self.values, self.dims, self.rows = values, dims, rows

    def combine(self, other, function):
        if not isinstance(other, Named):
            return Named(function(self.values, other), self.dims)
        return Named(function(self.values, other.values), max(self.dims, other.dims, key=len))

    def __add__(self, other):
        return self.combine(other, torch.add)

    def __sub__(self, other):
        return self.combine(other, torch.sub)

    def __mul__(self, other):
        return self.combine(other, torch.mul)


class Eager:
    """weft.Model's methods in PyTorch, for one sample. Weights are made on first use, shaped as in files."""

    def __init__(self, weights, tokens):
        self.weights, self.scope, self.layers = weights, "input", 0
        self.tokens, self.positions = tokens, torch.arange(len(tokens))

    @contextmanager
    def layer(self) -> Iterator[None]:
        self.scope, self.layers = f"layers.{self.layers}", self.layers + 1
        yield
        self.scope = "output"

    def weight(self, name, shape, mean, std):
        name = f"{self.scope}.{name}"
        if name not in self.weights:
            self.weights[name] = (mean + std * torch.randn(shape)).double().requires_grad_()
        return self.weights[name]

    def matrix(self, name, rows, columns, std):
        return Named(self.weight(name, [math.prod(rows.values()), math.prod(columns.values())], 0, std), columns, rows)

    def vector(self, name, dims, fill=0):
        return Named(self.weight(name, [math.prod(dims.values())], fill, 0.1).view(*dims.values()), dims)

    def embedding(self, ids, table):
        return Named(F.embedding(ids, table.values), table.dims)

    def linear(self, x, matrix):
        kept = dict(list(x.dims.items())[: len(x.dims) - len(matrix.dims)])
        y = F.linear(x.values.flatten(-len(matrix.dims)), matrix.values)
        return Named(y.unflatten(-1, list(matrix.rows.values())), kept | matrix.rows)

    def rms_norm(self, x, gain, eps=1e-5):
        return Named(F.rms_norm(x.values, gain.values.shape, gain.values, eps), x.dims)

    def layer_norm(self, x, gain, bias, eps):
        return Named(F.layer_norm(x.values, gain.values.shape, gain.values, bias.values, eps), x.dims)

    def activate(self, x, function):
        return Named(FUNCTIONS[function](x.values), x.dims)

    def gated(self, gate, up):
        return self.activate(gate, "silu") * up

    def rope(self, x, theta):
        pairs = torch.complex(*x.values.chunk(2, -1))
        count = pairs.shape[-1]
        angles = self.positions.view(-1, *[1] * len(x.dims)) * theta ** (-torch.arange(count).double() / count)
        turned = pairs * torch.exp(1j * angles)
        return Named(torch.cat([turned.real, turned.imag], -1), x.dims)

    def attention(self, q, k, v, scale, window):
        distance = self.positions[:, None] - self.positions
        heads = (x.values.flatten(1, -2).transpose(0, 1) for x in (q, k, v))
        mask = (distance >= 0) & (distance < (window or CONTEXT))
        read = F.scaled_dot_product_attention(*heads, attn_mask=mask, scale=scale, enable_gqa=True)
        return Named(read.transpose(0, 1).reshape(q.values.shape), q.dims)

    def experts(self, name, x, count, per_token, width, std):
        size = x.values.shape[-1]
        scores, chosen = F.linear(x.values, self.weight(f"{name}.gate.weight", [count, size], 0, std)).topk(per_token)
        total = 0
        for expert in range(count):
            gate, up, down = (
                self.weight(f"{name}.experts.{expert}.{part}_proj.weight", shape, 0, std)
                for part, shape in {"gate": [width, size], "up": [width, size], "down": [size, width]}.items()
            )
            share = (scores.softmax(-1) * (chosen == expert)).sum(-1, keepdim=True)
            total = total + share * F.linear(F.silu(F.linear(x.values, gate)) * F.linear(x.values, up), down)
        return Named(total, x.dims)

    def logits(self, x, head):
        self.result = F.linear(x.values, head.values)


class Twin:
    """Enough of a transformers model for training.train."""

    config = None

    def __init__(self, seed):
        torch.manual_seed(seed)
        self.seed, self.weights = seed, {}
        self(torch.zeros(1, 1, dtype=torch.long))

    def __call__(self, ids):
        return SimpleNamespace(logits=build_random(Eager(self.weights, ids[0]), self.seed).result[None])

    def parameters(self):
        return self.weights.values()


@pytest.mark.parametrize("seed", range(8))
def test_a_random_model_trains_as_in_pytorch(seed: int, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)
    Path("text.txt").write_text(training.TEXT)
    twin = Twin(seed)
    build_random(weft.Model(CONTEXT), seed).save("start")
    write_weights("start", {name: weight.detach().numpy() for name, weight in twin.weights.items()})
    wanted = training.train(twin, [*training.TEXT.encode(), training.END_OF_TEXT])
    for run, layout in {"one": "", "many": "--tp 2 --sp --pp 2 --cp 2 --zero 3" + " --ep 2" * (seed % 2)}.items():
        words = f"train --model start --data text.txt --out {run} {layout}".split()
        subprocess.run([sys.executable, "-m", "weft", *words, *training.FLAGS], check=True)
        for got, step in zip(logged(run), wanted, strict=True):
            assert {key: got[key] for key in step} == pytest.approx(step, rel=1e-5), json.dumps(got)
        ours = read_weights(f"{run}/model")
        assert ours.keys() == twin.weights.keys()
        assert max(abs(ours[name] - weight.detach().numpy()).max() for name, weight in twin.weights.items()) < 5e-6


def exchange_tensors(rank: int, address: str) -> None:
    with weft.Comm(rank, 2, address=address) as comm:
        for dtype in (torch.float32, torch.bfloat16, torch.float16):
            torch.manual_seed(0)
            both = torch.randn(2, 5, 3000).to(dtype)
            wanted = both.float().sum(0).to(dtype)
            comm.all_reduce(both[rank])
            assert torch.equal(both[rank], wanted)
        ranks = torch.empty(2, dtype=torch.int64)
        comm.all_gather(torch.tensor(rank), ranks)
        assert ranks.tolist() == [0, 1]
        with pytest.raises(weft.InputError, match="not contiguous"):
            comm.all_reduce(both[0].T)


def test_tensors_are_summed_in_place() -> None:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    peer = multiprocessing.get_context("spawn").Process(target=exchange_tensors, args=(1, address))
    peer.start()
    exchange_tensors(0, address)
    peer.join()
    assert peer.exitcode == 0

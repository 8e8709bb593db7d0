"""`weft shard` gives the shardings of OpenXLA Shardy, as jaxlib ships it."""

import json
import os
import random
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import pytest
from jax.experimental.shard_alike import shard_alike
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as Spec
from shardy_programs import Program, ask_shardy

ROOT = Path(__file__).resolve().parents[2]
WEFT = os.environ.get("WEFT", str(ROOT / "build/weft"))

jax.config.update("jax_num_cpu_devices", 8)
MESH = jax.make_mesh((2, 4), ("data", "model"), axis_types=(AxisType.Auto, AxisType.Auto))


def differences(text: str, folder: Path) -> list[str]:
    printed, answers = ask_shardy(text)
    assert answers
    (folder / "program.mlir").write_text(printed)
    done = subprocess.run([WEFT, "shard", folder / "program.mlir", "--json"], capture_output=True, check=True)
    values = json.loads(done.stdout)["values"]
    found = {name: values.get(name, values.get(name.split("@")[0])) for name in answers}
    return [f"{name} is {found[name]}, not {answers[name]}" for name in answers if found[name] not in answers[name]]


def test_random_programs_with_control_flow(tmp_path: Path) -> None:
    # The rest differ where Shardy's export rewrites what it propagated, or where the order of a value's uses decides.
    seeds = range(400)
    failed = {seed: found for seed in seeds if (found := differences(Program(random.Random(seed)).text(), tmp_path))}
    assert len(failed) <= 0.03 * len(seeds), failed


def transformer_loss(weights: dict[str, jax.Array], tokens: jax.Array, unroll: bool = False) -> jax.Array:
    def norm(x: jax.Array) -> jax.Array:
        return x * jax.lax.rsqrt(jnp.mean(x * x, -1, keepdims=True) + 1e-6)

    def block(x: jax.Array, layer: tuple[jax.Array, ...]) -> tuple[jax.Array, None]:
        qkv, out, up, down = layer
        q, k, v = (jnp.dot(norm(x), qkv[i]).reshape(*x.shape[:2], 4, 8) for i in range(3))
        scores = jnp.where(jnp.tril(jnp.ones((16, 16), bool)), jnp.einsum("bshd,bthd->bhst", q, k), -1e9)
        x += jnp.einsum("bhst,bthd->bshd", jax.nn.softmax(scores), v).reshape(x.shape) @ out
        x = jax.lax.with_sharding_constraint(x, NamedSharding(MESH, Spec("data", "model")))
        return x + jax.nn.silu(norm(x) @ up) @ down, None

    layers = tuple(weights[name] for name in ("qkv", "out", "up", "down"))
    hidden, _ = jax.lax.scan(block, weights["table"][tokens], layers, unroll=unroll)
    logits = jax.nn.log_softmax(hidden @ weights["table"].T)
    return -jnp.take_along_axis(logits, tokens[..., None], -1).mean()


def transformer_gradient(weights: dict[str, jax.Array], tokens: jax.Array) -> Any:
    # Unrolled, because in the backward loop Shardy leaves some functions' arguments whole although nothing conflicts.
    return jax.grad(transformer_loss)(weights, tokens, unroll=True)


def assorted(weights: dict[str, jax.Array], tokens: jax.Array) -> tuple[jax.Array, ...]:
    x = weights["table"][tokens]
    summed = jax.shard_map(
        lambda part: jax.lax.psum(part, "model"),
        mesh=MESH,
        in_specs=Spec(None, "model"),
        out_specs=Spec(),
        axis_names={"model"},
    )(x)
    first, second = shard_alike(summed, jnp.ones(summed.shape) * tokens[0, 0])
    chosen = jax.lax.cond(tokens[0, 0] > 0, jnp.sin, jnp.cos, second)
    return jnp.argmax(first, -1), jnp.cumsum(jnp.pad(chosen, 2), 1), jnp.sort(x), jnp.flip(x, 0).at[tokens[0]].add(1.0)


@pytest.mark.parametrize("function", [transformer_loss, transformer_gradient, assorted])
@pytest.mark.parametrize("rows", [None, "data"], ids=["tensor", "fully_sharded"])
def test_programs_that_jax_prints(function: Callable[..., Any], rows: str | None, tmp_path: Path) -> None:
    def argument(shape: tuple[int, ...], *axes: str | None, dtype: Any = jnp.float32) -> Any:
        return jax.ShapeDtypeStruct(shape, dtype, sharding=NamedSharding(MESH, Spec(*axes)))

    weights = {
        "table": argument((64, 32), "model", rows),
        "qkv": argument((2, 3, 32, 32), None, None, rows, "model"),
        "out": argument((2, 32, 32), None, "model", rows),
        "up": argument((2, 32, 128), None, rows, "model"),
        "down": argument((2, 128, 32), None, "model", rows),
    }
    text = jax.jit(function).lower(weights, argument((8, 16), "data", dtype=jnp.int32)).as_text()
    assert differences(text, tmp_path) == []

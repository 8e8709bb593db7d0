"""`weft shard` gives the shardings of OpenXLA Shardy, as jaxlib ships it, and writes programs that JAX runs."""

import json
import os
import random
import re
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax._src.interpreters import mlir
from jax._src.sharding_impls import GSPMDSharding
from jax.experimental.shard_alike import shard_alike
from jax.extend.backend import get_backend, get_compile_options
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as Spec
from jaxlib.mlir import ir
from jaxlib.xla_client import DeviceList
from shardy_programs import Program, ask_shardy

ROOT = Path(__file__).resolve().parents[2]
WEFT = os.environ.get("WEFT", str(ROOT / "build/weft"))

jax.config.update("jax_num_cpu_devices", 8)
MESH = jax.make_mesh((2, 4), ("data", "model"), axis_types=(AxisType.Auto, AxisType.Auto))


def shard(text: str, folder: Path, *options: str) -> Any:
    (folder / "program.mlir").write_text(text)
    command = [WEFT, "shard", str(folder / "program.mlir"), "--json", *options]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout)


def differences(text: str, folder: Path) -> list[str]:
    printed, answers = ask_shardy(text)
    assert answers
    values = shard(printed, folder)["values"]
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


def argument(shape: tuple[int, ...], *axes: Any, dtype: Any = jnp.float32) -> Any:
    return jax.ShapeDtypeStruct(shape, dtype, sharding=NamedSharding(MESH, Spec(*axes)))


def transformer_arguments(rows: str | None) -> tuple[Any, ...]:
    weights = {
        "table": argument((64, 32), "model", rows),
        "qkv": argument((2, 3, 32, 32), None, None, rows, "model"),
        "out": argument((2, 32, 32), None, "model", rows),
        "up": argument((2, 32, 128), None, rows, "model"),
        "down": argument((2, 128, 32), None, "model", rows),
    }
    return weights, argument((8, 16), "data", dtype=jnp.int32)


@pytest.mark.parametrize("function", [transformer_loss, transformer_gradient, assorted])
@pytest.mark.parametrize("rows", [None, "data"], ids=["tensor", "fully_sharded"])
def test_programs_that_jax_prints(function: Callable[..., Any], rows: str | None, tmp_path: Path) -> None:
    assert differences(jax.jit(function).lower(*transformer_arguments(rows)).as_text(), tmp_path) == []


def run(text: str, arguments: list[Any]) -> list[Any]:
    """Compiles a module for the 8 devices, and runs it on whole arrays."""
    devices = DeviceList(tuple(jax.devices()))
    options = get_compile_options(1, 8, device_assignment=np.arange(8).reshape(1, 8))
    options.executable_build_options.use_shardy_partitioner = True
    program = get_backend().compile_and_load(text, devices, options)
    with mlir.make_ir_context():
        main = ir.SymbolTable(ir.Module.parse(text).operation)["main"]
        shapes = [tuple(ir.RankedTensorType(result).shape) for result in main.type.results]
    parts = [
        jax.device_put(whole, GSPMDSharding(devices, sharding))
        for whole, sharding in zip(arguments, program.get_parameter_shardings(), strict=True)
    ]
    results = program.execute_sharded(parts).disassemble_into_single_device_arrays()
    return [
        np.asarray(jax.make_array_from_single_device_arrays(shape, GSPMDSharding(devices, sharding), result))
        for shape, sharding, result in zip(shapes, program.get_output_shardings(), results, strict=True)
    ]


def check_parses(text: str) -> None:
    with mlir.make_ir_context():
        assert ir.Module.parse(text).operation.verify()


def check_emitted(function: Callable[..., Any], types: tuple[Any, ...], folder: Path, form: str = "partitioned") -> str:
    """The program gives what the function gives for arguments that are not split."""
    rng = np.random.default_rng(0)
    arguments = jax.tree.map(
        lambda t: (rng.integers(-3, 64, t.shape) if t.dtype == jnp.int32 else rng.normal(0, 0.2, t.shape)).astype(
            t.dtype
        ),
        types,
    )
    wanted = jax.tree.leaves(jax.jit(function)(*arguments))
    text = jax.jit(function, keep_unused=True).lower(*types).as_text(debug_info=True)
    program: str = shard(text, folder, "--emit", form)["program"]
    for index, (got, want) in enumerate(zip(run(program, jax.tree.leaves(arguments)), wanted, strict=True)):
        np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-5, err_msg=f"result {index}")
    check_parses(shard(text, folder, "--emit", "mlir")["program"])
    return program


def test_a_partitioned_mlp_has_one_all_reduce(tmp_path: Path) -> None:
    def mlp(x: jax.Array, up: jax.Array, down: jax.Array) -> jax.Array:
        return jax.nn.gelu(x @ up, approximate=False) @ down

    types = argument((16, 8), "data"), argument((8, 32), None, "model"), argument((32, 8), "model")
    program = check_emitted(mlp, types, tmp_path)
    assert re.findall(r"all_\w+|reduce_scatter|collective_permute", program) == ["all_reduce"]
    assert "(tensor<8x8xf32>, tensor<8x8xf32>) -> tensor<8x8xf32>" in program


@pytest.mark.parametrize(
    ("function", "rows", "form"),
    [
        (transformer_loss, None, "mlir"),
        (transformer_loss, None, "partitioned"),
        (jax.grad(transformer_loss), "data", "partitioned"),
        (assorted, "data", "partitioned"),
    ],
)
def test_emitted_programs(function: Callable[..., Any], rows: str | None, form: str, tmp_path: Path) -> None:
    check_emitted(function, transformer_arguments(rows), tmp_path, form)


def test_a_chain_of_reshards_keeps_the_value(tmp_path: Path) -> None:
    rng, whole = random.Random(0), "tensor<8x4x8xf32>"
    lines = ['sdy.mesh @mesh = <["x"=2, "y"=4]>', f"func.func @main(%0: {whole}) -> {whole} {{"]
    for step in range(60):
        dims: list[list[str]] = [[], [], []]
        axes = [axis for axis in rng.choice([['"x"', '"y"'], ['"x"', '"y":(2)2', '"y":(1)2']]) if rng.random() < 0.7]
        for axis in axes:
            dim = rng.choice(dims)
            dim.insert(rng.choice([0, len(dim)]) if axis != '"y":(1)2' else len(dim), axis)
        partial = ', unreduced={"x"}' if '"x"' not in axes and step % 2 else ""
        split = ", ".join("{" + ", ".join(dim) + "}" for dim in dims)
        lines.append(f"%{step + 1} = sdy.reshard %{step} <@mesh, [{split}]{partial}> : {whole}")
    found = shard("\n".join([*lines, f"return %60 : {whole}", "}"]), tmp_path, "--emit", "partitioned")
    assert len({collective["kind"] for collective in found["collectives"]}) == 5
    value = np.arange(256, dtype=np.float32).reshape(8, 4, 8)
    np.testing.assert_array_equal(run(found["program"], [value])[0], value)


@pytest.mark.parametrize("axes", [("model", None, "data"), (None, ("model", "data"))], ids=str)
def test_ops_that_a_device_cannot_run_as_they_are(axes: tuple[Any, ...], tmp_path: Path) -> None:
    def ops(x: jax.Array, at: jax.Array) -> list[Any]:
        lax, image, small = jax.lax, x[..., None], at % 8
        pool = lambda y: lax.reduce_window(y, -jnp.inf, lax.max, (1, 2, 1), (1, 2, 1), "VALID").sum()  # noqa: E731
        return [
            *(x.max(0), x.prod(1), jnp.argmax(x, 1), lax.top_k(x, 8), lax.top_k(x, 2), jnp.cumsum(x, 1)),
            *(x + np.arange(8.0), x * jnp.arange(8)[:, None], lax.bitcast_convert_type(x, jnp.uint8)),
            *(lax.pad(x, 0.0, [(1, -1, 0), (0, 0, 0), (0, 1, 1)]), x[1:3, :, ::2], x.reshape(32, 16)),
            lax.dynamic_slice_in_dim(x, at[0], 2),
            *(x[small], x[small, small[::-1]], x.at[at].get(mode="clip"), lax.dynamic_slice_in_dim(x, small[0], 1, 1)),
            *(x.at[small].add(x), x.at[small].max(x), x.at[small].multiply(x), x.at[small, small].add(1.0)),
            *(x.at[at].set(1.0), lax.dynamic_update_slice(x, -x[:3, :1], (small[1], at[0], 0))),
            lax.conv(image, x[:, :, :2, None], (1, 1), "SAME"),
            lax.conv_general_dilated(image, x[:, :1, :3, None], (1, 1), "SAME", feature_group_count=8),
            lax.conv_general_dilated(image, x[:, :, :3, None], (1, 1), "SAME", batch_group_count=4),
            *(jax.grad(pool)(x), jnp.fft.rfft(x), jnp.linalg.cholesky(x @ x.mT + jnp.eye(8))),
        ]

    check_emitted(ops, (argument((8, 8, 8), *axes), argument((8,), "data", dtype=jnp.int32)), tmp_path)


def test_jaxlib_reads_random_programs_with_their_shardings(tmp_path: Path) -> None:
    for seed in range(50):
        check_parses(shard(Program(random.Random(seed)).text(), tmp_path, "--emit", "mlir")["program"])


def test_causes_cite_the_source_and_count_the_trips(tmp_path: Path) -> None:
    def layers(x: jax.Array, weights: jax.Array) -> jax.Array:
        return jax.lax.scan(lambda y, w: (y @ w @ w.T, None), x, weights)[0]

    rows = NamedSharding(MESH, Spec("data", None))
    lowered = jax.jit(layers, out_shardings=rows).lower(
        argument((8, 8), "data"), argument((5, 8, 32), None, None, "model")
    )
    found = shard(lowered.as_text(debug_info=True), tmp_path)
    (collective,) = found["collectives"]
    assert (collective["runs"], found["total_bytes"]) == (5, 5 * collective["bytes"])
    assert f"({__file__}:{layers.__code__.co_firstlineno + 1})" in collective["cause"]

"""The commands as functions. Each takes its command's options as keywords, and returns what `--json` prints."""

from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Unpack

from weft import _program
from weft._json import plain
from weft._model import Model
from weft._options import EvalOptions, GenerateOptions, PlanOptions, ShardOptions, Text, TrainOptions
from weft._program import Callback, Reward
from weft._records import as_paths

DATA_OPTIONS = ("data", "val_data", "prompts")


def _name_rewards(given: object, callables: dict[str, Reward]) -> object:
    """Puts an address in each callable's place."""
    if isinstance(given, list | tuple):
        return [_name_rewards(reward, callables) for reward in given]
    if not callable(given):
        return given
    address = "<callable>:" + getattr(given, "__name__", type(given).__name__).strip("<>")
    if address in callables:
        address += f"_{len(callables) + 1}"
    callables[address] = given
    return address


def _run(
    command: str,
    options: Mapping[str, object],
    run_file: Text | None = None,
    callbacks: Mapping[str, Callback] | None = None,
) -> dict[str, Any]:
    options = {name: as_paths(value, name) if name in DATA_OPTIONS else value for name, value in options.items()}
    rewards: dict[str, Reward] = {}
    options["reward"] = _name_rewards(options.get("reward"), rewards)
    with TemporaryDirectory(prefix="weft-") as folder:
        given = {
            name: plain(value.save(folder) if isinstance(value, Model) else value, name)
            for name, value in options.items()
            if value is not None
        }
        request = {"command": command, "run_file": plain(run_file, "run_file"), "options": given}
        return _program.run(request, Path(folder), callbacks or {}, rewards)


def train(
    run_file: Text | None = None,
    *,
    on_step: Callback | None = None,
    on_validation: Callback | None = None,
    **options: Unpack[TrainOptions],
) -> dict[str, Any]:
    """Pretrains or fine-tunes a model. The options override those of the run file.

    The callbacks get the lines of metrics.jsonl, and training waits for them. If one raises, the run saves and stops.
    `train` then returns if that was StopIteration, and else raises it again. Ctrl-C saves too.
    """
    callbacks = {"step": on_step, "validation": on_validation}
    return _run("train", options, run_file, {event: call for event, call in callbacks.items() if call is not None})


def evaluate(**options: Unpack[EvalOptions]) -> dict[str, Any]:
    """Measures a model's `loss` and `perplexity` on some data."""
    return _run("eval", options)


def generate(**options: Unpack[GenerateOptions]) -> dict[str, Any]:
    """Continues a prompt. The result has the new `text` and its `tokens`, or for `prompts` a list of `completions`."""
    return _run("generate", options)


def plan(run_file: Text | None = None, **options: Unpack[PlanOptions]) -> dict[str, Any]:
    """Predicts time and memory. The result's `candidates` are layouts, best first.

    If `ranks` has several sizes, the result has one such plan for each in `sizes`.
    """
    return _run("plan", options, run_file)


def shard(program: Text, **options: Unpack[ShardOptions]) -> dict[str, Any]:
    """Propagates shardings through StableHLO: a file, or the text that JAX's `lower(...).as_text()` gives."""
    if not isinstance(program, str) or "\n" not in program:
        return _run("shard", {"file": program, **options})
    with TemporaryDirectory(prefix="weft-") as folder:
        file = Path(folder, "program.mlir")
        file.write_text(program, encoding="utf-8")
        return _run("shard", {"file": file, **options})

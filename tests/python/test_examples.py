import os
import subprocess
from pathlib import Path

import pytest
from support import ROOT

# The arguments of its small form, a file that it must leave, and text that it must print.
EXAMPLES = {
    "pretrain.sh": ("--steps 4 --batch 2 --seq 32", "runs/pretrain/model/model.safetensors", "perplexity"),
    "sweep.sh": ("--tokens 16 --seq 8 --batch 2 --eval-batches 1", "runs/sweep/report.html", "report.html"),
    "chat_lora.sh": ("--model tiny --epochs 0.1", "runs/chat/adapter/adapter_model.safetensors", "adapter: runs/chat"),
    "dpo.sh": ("--model tiny --steps 2 --eval-batches 1", "runs/dpo/reference.bin", "accuracy: 0."),
    "grpo.sh": (
        "--model tiny --steps 2 --eval-batches 1 --batch 1 --completion-tokens 2",
        "runs/grpo/rollouts.jsonl",
        "prompts: 0.",
    ),
    "megatron.sh": (
        "--train-iters 3 --seq-length 16 --global-batch-size 4",
        "runs/megatron/model/config.json",
        "step 3",
    ),
    "custom_model.py": ("--steps 4", "runs/custom/model/model.safetensors", "The loss went from 5."),
    "kv_cache.py": ("--layers 3 --tokens 256", None, "All 3 layers arrived intact: 3.0 MiB over shm."),
}


@pytest.mark.parametrize("name", EXAMPLES)
def test_the_example_runs(name: str) -> None:
    arguments, file, text = EXAMPLES[name]
    done = subprocess.run([ROOT / "examples" / name, *arguments.split()], capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stderr
    assert text in done.stdout
    assert file is None or Path(file).exists()


def test_every_example_is_listed() -> None:
    scripts = {path.name for path in (ROOT / "examples").iterdir() if path.is_file() and os.access(path, os.X_OK)}
    assert scripts == EXAMPLES.keys()

"""Runs GGUF exports in llama.cpp, whose programs must be on the PATH, and compares them with transformers."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tokenizers
import torch
import training

pytestmark = pytest.mark.skipif(not shutil.which("llama-debug"), reason="needs llama.cpp, which conda-forge has")

WEFT = os.path.abspath(os.environ.get("WEFT", "build/weft"))
TOKENIZERS = Path("tests/fixtures/tokenizers").resolve()
PROMPT = "The  weaver's 12345 picks,\n\nand the <|new|> café 🧵 isn't DONE"
SIZES = {
    "vocab_size": 420,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 256,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "pad_token_id": None,
}
LLAMA3_ROPE = training.LLAMA3_ROPE | {"rope_theta": 50.0, "original_max_position_embeddings": 32}
YARN = {"rope_type": "yarn", "factor": 4.0, "rope_theta": 100.0, "original_max_position_embeddings": 64}
LONGROPE = {
    "rope_type": "longrope",
    "short_factor": [1.0, 1.5, 2, 3],
    "long_factor": [2.0, 3, 5, 9],
    "rope_theta": 90.0,
}
GEMMA_ROPE = {
    "full_attention": {"rope_type": "linear", "factor": 8.0, "rope_theta": 500.0},
    "sliding_attention": {"rope_type": "default", "rope_theta": 30.0},
}
# Each has a tokenizer of the kind that its family has.
MODELS = {
    "llama3": ("llama3", {"model_type": "llama", "head_dim": 32, "rope_parameters": LLAMA3_ROPE}),
    "llama_biases": ("smollm2", {"model_type": "llama", "attention_bias": True, "mlp_bias": True}),
    "mistral": ("llama2", {"model_type": "mistral", "sliding_window": None}),
    "qwen2": ("qwen", {"model_type": "qwen2", "tie_word_embeddings": True}),
    "qwen3": ("gpt2", {"model_type": "qwen3", "head_dim": 32, "rope_parameters": YARN}),
    "gemma3": (
        "llama2",
        {
            "model_type": "gemma3_text",
            "head_dim": 32,
            "query_pre_attn_scalar": 20,
            "sliding_window": 8,
            "layer_types": ["sliding_attention", "full_attention", "sliding_attention"],
            "rope_parameters": GEMMA_ROPE,
        },
    ),
    "phi3": ("llama2", {"model_type": "phi3"}),
    "phi4_mini": (
        "llama3",
        {
            "model_type": "phi3",
            "original_max_position_embeddings": 16,
            "rope_parameters": LONGROPE | {"partial_rotary_factor": 0.5},
        },
    ),
}


def run(*words):
    environment = os.environ | {"WEFT_PYTHON": sys.executable}
    done = subprocess.run(
        [*map(str, words)], capture_output=True, stdin=subprocess.DEVNULL, env=environment, timeout=600
    )
    assert done.returncode == 0, done.stderr.decode(errors="replace")[-3000:]
    return done.stdout.decode(errors="replace")


def last_logits(file, prompt):
    """Also gives llama.cpp's ids for the prompt."""
    exact = ["-ctk", "f32", "-ctv", "f32", "-fa", "off", "-t", 1, "-c", 256]
    run("llama-debug", "-m", file, "-p", prompt, *exact, "--save-logits", "--logits-output-dir", file.parent)
    prefix = file.parent / f"llamacpp-{file.stem}"
    return np.fromfile(f"{prefix}.bin", np.float32), np.fromfile(f"{prefix}-tokens.bin", np.int32).tolist()


def assert_same_ids(file, folder, text):
    tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.no_truncation()
    tokenizer.no_padding()
    ids = json.loads(run("llama-tokenize", "-m", file, "-p", text, "--ids", "--no-escape", "--log-disable"))
    assert ids == tokenizer.encode(text).ids


def use_gelu_table(model):
    """llama.cpp looks GELU up in a table of fp16."""
    for layer in model.model.layers:
        layer.mlp.act_fn.register_forward_pre_hook(lambda _, inputs: inputs[0].half().float())
        layer.mlp.act_fn.register_forward_hook(lambda _, inputs, output: output.half().float())


@pytest.mark.parametrize("name", MODELS)
def test_logits_and_ids_match(name, tmp_path):
    kind, config = MODELS[name]
    start, text, out = tmp_path / "start", tmp_path / "text.txt", tmp_path / "run"
    training.save_random_model(SIZES | config, start, noise=0.1)
    tokenizer = (TOKENIZERS / f"{kind}.json").read_text()
    # No real model has this, and llama.cpp lacks it.
    (start / "tokenizer.json").write_text(tokenizer.replace('"add_prefix_space":true', '"add_prefix_space":false'))
    text.write_text(training.TEXT)
    flags = ["--steps", 1, "--seq", 8, "--batch", 2, "--lora", 2, "--add-tokens", "<|new|>"]
    run(WEFT, "train", "--model", start, "--data", text, "--out", out, *flags)
    model = training.load_model(out / "model", torch.float32)
    if name == "gemma3":
        use_gelu_table(model)
    for dtype, tolerance in (("fp32", 1e-4), ("bf16", 0.03), ("q8_0", 0.1)):
        file = tmp_path / f"{dtype}.gguf"
        run(WEFT, "export", out, "--out", file, "--export-dtype", dtype)
        logits, ids = last_logits(file, PROMPT)
        expected = model(torch.tensor([ids])).logits[0, -1].detach().numpy()
        error = np.linalg.norm(logits - expected) / np.linalg.norm(expected)
        print(f"{name} in {dtype}: the logits are off by {error:.1e} of their length")
        assert error < tolerance
    assert_same_ids(file, out / "model", PROMPT)


def test_a_tuned_model_gives_the_answer_of_weft_generate(tmp_path):
    chat = [{"role": "user", "content": "What is a weft?"}, {"role": "assistant", "content": "A thread."}]
    data, out, file = tmp_path / "chat.jsonl", tmp_path / "run", tmp_path / "model.gguf"
    data.write_text(json.dumps({"messages": chat}))
    run(WEFT, "train", "--model", "HuggingFaceTB/SmolLM2-135M-Instruct", "--data", data, "--lora", 4, "--out", out)
    run(WEFT, "export", out, "--out", file)
    assert_same_ids(file, out / "model", Path("docs/architecture.md").read_text())
    question = "What is the capital of France?"
    flags = ["--chat", "--prompt", question, "--temperature", 0, "--tokens", 40, "--json"]
    ours = json.loads(run(WEFT, "generate", "--model", out / "model", *flags))["text"]
    print(f"the answer: {ours!r}")
    flags = ["--jinja", "-st", "-p", question, "--temp", 0, "-n", 40, "--no-display-prompt"]
    assert run("llama-completion", "-m", file, *flags).replace("[end of text]", "").strip() == ours.strip()

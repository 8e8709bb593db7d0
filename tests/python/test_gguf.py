"""Reads exports back with the gguf package. tests/conformance/test_llama_cpp.py runs them in llama.cpp."""

import json
import os
import shutil
from pathlib import Path

import gguf
import numpy as np
import pytest
from support import FIXTURES, ROOT, TEXT, command, command_json, read_weights

CONFIG = {
    "model_type": "llama",
    "vocab_size": 420,
    "hidden_size": 32,
    "intermediate_size": 40,
    "num_hidden_layers": 1,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
}
TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}{{ m.role }}: {{ m.content }}"
    """{{ '</s>' if m.role == 'assistant' else '"\n' }}{% endfor %}"""
    "{% if add_generation_prompt %}assistant: {% endif %}"
)


def train(model, *flags):
    command_json(
        "train", "--model", model, "--data", TEXT, "--steps", 1, "--seq", 8, "--batch", 2, "--out", "run", *flags
    )


def train_with(tokenizer):
    Path("tokenizer").mkdir()
    shutil.copy(ROOT / f"tests/fixtures/tokenizers/{tokenizer}.json", "tokenizer/tokenizer.json")
    Path("tokenizer/chat_template.jinja").write_text(TEMPLATE)
    train(json.dumps(CONFIG), "--tokenizer", "tokenizer", "--add-tokens", "<|new|>")


def test_weights_tokens_and_template_reach_the_file():
    train_with("llama2")
    weights = read_weights("run/model")
    for kind, tolerance in (("auto", 2**-8), ("q8_0", 2**-7)):
        result = command_json("export", "run", "--out", "out/m.gguf", "--export-dtype", kind)
        reader = gguf.GGUFReader("out/m.gguf")
        types = {tensor.name: tensor.tensor_type.name for tensor in reader.tensors}
        values = {tensor.name: gguf.dequantize(tensor.data, tensor.tensor_type) for tensor in reader.tensors}
        assert len(values) == len(weights)
        # Rows of 40 do not fill blocks of 32.
        expected = {"output": "BF16" if kind == "auto" else "Q8_0", "output_norm": "F32", "blk.0.ffn_down": "BF16"}
        assert {name: types[f"{name}.weight"] for name in expected} == expected
        keys = weights["model.layers.0.self_attn.k_proj.weight"][[0, 4, 1, 5, 2, 6, 3, 7, 8, 12, 9, 13, 10, 14, 11, 15]]
        np.testing.assert_allclose(values["blk.0.attn_k.weight"], keys, rtol=0, atol=tolerance * np.abs(keys).max())
    fields = {name.removeprefix("tokenizer."): field.contents() for name, field in reader.fields.items()}
    assert fields["chat_template"] == TEMPLATE
    assert (fields["ggml.tokens"][407], fields["ggml.token_type"][407]) == ("<|new|>", gguf.TokenType.CONTROL)
    assert (len(fields["ggml.tokens"]), fields["ggml.add_bos_token"], fields["ggml.eos_token_id"]) == (420, True, 2)
    assert sorted(os.listdir("out")) == ["m.Modelfile", "m.gguf"]
    modelfile = Path(result["modelfile"]).read_text()
    assert modelfile.startswith('FROM ./m.gguf\nTEMPLATE """{{ if .System }}system: {{ .System }}{{ "\\"\\nuser: " }}')


def test_nothing_of_the_users_is_overwritten():
    train_with("llama3")
    Path("theirs.gguf").write_bytes(b"GGUF")
    assert "was not written by" in command("export", "run", "--out", "theirs.gguf").stderr
    Path("m.Modelfile").write_text("mine")
    assert "is kept" in command("export", "run", "--out", "m.gguf").stderr
    assert (Path("theirs.gguf").read_bytes(), Path("m.Modelfile").read_text()) == (b"GGUF", "mine")


@pytest.mark.parametrize(
    ("model", "cause"), [("gpt2", "but this is gpt2"), ("qwen2", "no place for this model's head_dim")]
)
def test_what_llama_cpp_would_get_wrong_is_refused(model, cause):
    train(FIXTURES / model / "start", "--tokenizer", "bytes")
    done = command("export", "run", "--out", "out/m.gguf")
    assert (done.returncode, os.listdir("out")) == (2, [])
    assert cause in done.stderr

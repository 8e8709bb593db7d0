"""Loads the adapters that Weft trains in live PEFT."""

import os
import subprocess

import peft
import pytest
import torch
import training
import transformers

WEFT = os.path.abspath(os.environ.get("WEFT", "build/weft"))
TOKENS = "--add-tokens the <|new|>"
CASES = [
    ("llama3", TOKENS),
    ("llama_tied", f"{TOKENS} --tp 2"),
    ("gpt2", f"{TOKENS} --dora --lora-dropout 0.1"),
    ("qwen3", f"{TOKENS} --modules-to-save embed_tokens,lm_head,q_norm --pp 2"),
    ("llama3", f"{TOKENS} --modules-to-save lm_head --lora-rank-pattern q_proj=5 --lora-alpha-pattern 1.mlp.up_proj=9"),
    ("phi3", "--dora --lora-targets all-linear --tp 2"),
    ("gemma3", f"{TOKENS} --dora --modules-to-save norm"),
    ("mixtral", "--modules-to-save gate --lora-targets all-linear experts --ep 2 --ranks 2"),
    ("qwen3_moe", "--lora-targets all-linear"),
]


@pytest.mark.parametrize(("name", "flags"), CASES)
def test_peft_gives_the_logits_of_the_merged_model(name, flags, tmp_path):
    start, text, out = tmp_path / "start", tmp_path / "text.txt", tmp_path / "run"
    training.save_random_model(training.CONFIGS[name], start)
    text.write_text(training.TEXT)
    words = ["--model", start, "--tokenizer", "bytes", "--data", text, "--out", out, "--lora", "2", *training.FLAGS]
    subprocess.run([WEFT, "train", *words, *flags.split()], check=True)

    ids = transformers.AutoTokenizer.from_pretrained(out / "adapter")(f"<|new|>{training.TEXT[:20]}the").input_ids[-20:]
    assert (ids[-1] == 257) == (TOKENS in flags)
    adapted = peft.AutoPeftModelForCausalLM.from_pretrained(
        out / "adapter", dtype=torch.float32, experts_implementation="eager"
    )
    with torch.no_grad():
        logits = adapted(torch.tensor([ids])).logits
        merged = training.load_model(out / "model", torch.float32)(torch.tensor([ids])).logits
        with adapted.disable_adapter():
            assert (adapted(torch.tensor([ids])).logits - logits)[..., :257].abs().max() > 0.01
    print(f"{name} {flags}: the logits differ by {(logits - merged).abs().max():.1e}")
    torch.testing.assert_close(logits, merged, rtol=0, atol=1e-4)

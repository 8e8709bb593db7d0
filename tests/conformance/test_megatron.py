"""Two families of transformers that Weft does not read are mixes of Megatron's switches, with other names."""

import json
import os
import subprocess

import pytest
import torch
import training
import transformers
from safetensors.torch import load_file

WEFT = os.environ.get("WEFT", "build/weft")
FLAGS = """--num-layers 2 --hidden-size 32 --num-attention-heads 4 --seq-length 20 --max-position-embeddings 20
--micro-batch-size 2 --train-iters 3 --lr 3e-2 --init-method-std 0.3 --tokenizer-type NullTokenizer --vocab-size 257
--mock-data --eval-iters 0"""
END_OF_TEXT = 256
SIZES = {"vocab_size": 257, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}


def as_starcoder2(weights):
    config = transformers.Starcoder2Config(
        **SIZES, intermediate_size=128, num_key_value_heads=2, sliding_window=6, bos_token_id=256, eos_token_id=256
    )
    return config, {k.replace("up_proj", "c_fc").replace("down_proj", "c_proj"): v for k, v in weights.items()}


def as_opt(weights):
    config = transformers.OPTConfig(
        **SIZES, ffn_dim=128, max_position_embeddings=20, activation_function="gelu", enable_bias=False
    )
    names = {
        "model.": "model.decoder.",
        "embed_tokens.position_weight": "embed_positions.weight",
        "input_layernorm": "self_attn_layer_norm",
        "post_attention_layernorm": "final_layer_norm",
        "decoder.norm": "decoder.final_layer_norm",
        "o_proj": "out_proj",
        "mlp.up_proj": "fc1",
        "mlp.down_proj": "fc2",
    }
    for old, new in names.items():
        weights = {name.replace(old, new): value for name, value in weights.items()}
    # OPT's positions start at 2.
    table = "model.decoder.embed_positions.weight"
    return config, weights | {table: torch.nn.functional.pad(weights[table], (0, 0, 2, 0))}


@pytest.mark.parametrize(
    ("flags", "convert"),
    [
        (
            "--position-embedding-type rope --group-query-attention --num-query-groups 2 --window-size 5,0",
            as_starcoder2,
        ),
        ("--disable-bias-linear", as_opt),
    ],
)
def test_a_mix_of_switches_gives_the_loss_of_transformers(flags, convert, tmp_path):
    subprocess.run([WEFT, "megatron", *FLAGS.split(), *flags.split(), "--save", tmp_path / "run"], check=True)
    folder, text = tmp_path / "run/model", tmp_path / "text.txt"
    assert json.loads((folder / "config.json").read_text())["model_type"] == "megatron_gpt"
    text.write_text(training.TEXT)
    evaluate = [WEFT, "eval", "--model", folder, "--data", text, "--tokenizer", "bytes", "--seq", "20", "--json"]

    config, weights = convert(load_file(folder / "model.safetensors"))
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()
    assert model.load_state_dict(weights, strict=False) == (["lm_head.weight"], [])
    expected = training.mean_loss(model, [*training.TEXT.encode(), END_OF_TEXT], 20)
    assert json.loads(subprocess.check_output(evaluate))["loss"] == pytest.approx(expected, rel=1e-5)

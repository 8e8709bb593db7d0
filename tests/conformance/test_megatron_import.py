"""Checkpoints in Megatron's format, and through them the models that its flags describe.

Most are written by Megatron-LM itself, if a checkout of it is on PYTHONPATH and triton and einops are installed.
"""

import argparse
import importlib.util
import subprocess
import sys
from pathlib import Path

import megatron_core
import pytest
import torch
import torch.distributed.checkpoint as dcp
import training
import transformers

import weft

IDS = torch.tensor([*megatron_core.TEXT.encode(), training.END_OF_TEXT])
SIZES = "--num-layers 2 --hidden-size 32 --ffn-hidden-size 24 --num-attention-heads 4 --kv-channels 8 "
SIZES += "--max-position-embeddings 20 "
GROUPED = "--group-query-attention --num-query-groups 2 --position-embedding-type rope "
GATED = "--normalization RMSNorm --swiglu --disable-bias-linear --untie-embeddings-and-output-weights "
EXPERTS = "--num-experts 4 --moe-ffn-hidden-size 10 "
LATENT = "--position-embedding-type rope --multi-latent-attention --kv-lora-rank 6 --qk-head-dim 4 "
LATENT += "--qk-pos-emb-head-dim 4 --v-head-dim 6 "
SIGMOID = "--moe-router-score-function sigmoid --moe-router-topk-scaling-factor 2.5 --moe-layer-freq ([0]+[1]*1) "
# The names start with the family.
MODELS = {
    "gpt2": "",
    "llama": GATED + GROUPED + "--rotary-base 50",
    "qwen3": GATED + GROUPED + "--qk-layernorm --rotary-interleaved",
    "arcee": GROUPED + "--squared-relu --normalization RMSNorm",
    "nemotron": GROUPED + "--squared-relu --rotary-percent 0.5 --rotary-interleaved --disable-bias-linear",
    "mixtral": GATED + GROUPED + EXPERTS,
    "deepseek_v3": f"""{GATED} {EXPERTS} {LATENT} {SIGMOID} --qk-layernorm --norm-epsilon 1e-6 --q-lora-rank 5
        --moe-shared-expert-intermediate-size 20 --moe-router-enable-expert-bias --moe-router-num-groups 2
        --moe-router-group-topk 1 --rotary-scaling-factor 40 --mscale-all-dim 1""",
    "gpt_oss": f"""{GROUPED} {EXPERTS} --normalization RMSNorm --quick-geglu --glu-linear-offset 1
        --activation-func-clamp-value 7 --softmax-type learnable --window-size 3,0 --window-attn-skip-freq 2""",
    "megatron_gpt-latent": f"""{GATED} {EXPERTS} {LATENT} --qk-layernorm --norm-epsilon 0.1 --moe-router-pre-softmax
        --moe-shared-expert-intermediate-size 7 --moe-shared-expert-gate --rotary-scaling-factor 4 --mscale 0.7
        --q-lora-rank 5""",
    "megatron_gpt-unnormed": GATED + LATENT + "--rope-type rope",
    "megatron_gpt-ungated": f"""{EXPERTS} {SIGMOID} --disable-bias-linear --squared-relu --position-embedding-type none
        --moe-shared-expert-intermediate-size 7""",
    "megatron_gpt-biased": EXPERTS + "--moe-router-topk-scaling-factor 2",
    "megatron_gpt-yarn": f"""{GATED} {GROUPED} --position-embedding-type yarn --rotary-scaling-factor 4
        --yarn-original-max-position-embeddings 64 --no-rope-freq 2""",
}
SPLIT = ["gpt2", "llama", "mixtral"]


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    if not importlib.util.find_spec("megatron"):
        pytest.skip("Megatron-LM is not on PYTHONPATH")
    folders = {ranks: tmp_path_factory.mktemp("megatron") for ranks in (1, 2)}
    for ranks, names in ((1, MODELS), (2, SPLIT)):
        for name in names:
            (folders[ranks] / f"{name}.flags").write_text(SIZES + MODELS[name])
        command = [sys.executable, megatron_core.__file__, folders[ranks]]
        processes = [subprocess.Popen([*command, str(rank), str(ranks)]) for rank in range(ranks)]
        assert [process.wait() for process in processes] == [0] * ranks
    return folders


def check_model(folder, logits):
    (folder / "text.txt").write_text(megatron_core.TEXT)
    loss = weft.evaluate(model=folder, data=folder / "text.txt", tokenizer="bytes", seq=20)["loss"]
    assert loss == pytest.approx(torch.nn.functional.cross_entropy(logits, IDS[1:]).item(), rel=1e-5)


@pytest.mark.parametrize(("name", "ranks"), [(name, 1) for name in MODELS] + [(name, 2) for name in SPLIT])
def test_an_import_gives_megatrons_logits(name, ranks, written, tmp_path):
    family = weft.import_megatron(written[ranks] / name, tmp_path)["model_type"]
    assert family == name.split("-")[0]
    logits = torch.load(written[ranks] / f"{name}.logits")
    check_model(tmp_path, logits)
    if family != "megatron_gpt":
        model = training.load_model(tmp_path, torch.float32)
        torch.testing.assert_close(model(IDS[None, :-1]).logits[0], logits, rtol=0, atol=1e-4)


def as_megatrons_hybrid(model):
    """Its Mamba needs a GPU, so Nemotron-H of transformers stands in. The layers are M, *, - and E."""
    weights, tensors = model.state_dict(), {}
    for name, key in {"model.embeddings": "embedding.word_embeddings", "lm_head": "output_layer"}.items():
        tensors[key + ".weight"] = weights[name + ".weight"]
    tensors["decoder.final_norm.weight"] = weights["model.norm_f.weight"] - 1
    mamba, attention, mlp, experts = (layer.mixer for layer in model.model.layers)
    norms = [layer.norm.weight - 1 for layer in model.model.layers]
    groups = [
        projection.weight.view(2, -1, 32) for projection in (attention.q_proj, attention.k_proj, attention.v_proj)
    ]
    layers = {
        "0.mixer.in_proj.layer_norm_weight": norms[0],
        **{f"0.mixer.{name}": weights[f"model.layers.0.mixer.{name}"] for name in ("A_log", "D", "dt_bias")},
        "0.mixer.norm.weight": mamba.norm.weight,
        "0.mixer.out_proj.weight": mamba.out_proj.weight,
        "1.self_attention.linear_qkv.layer_norm_weight": norms[1],
        "1.self_attention.linear_qkv.weight": torch.cat(groups, 1).flatten(0, 1),
        "1.self_attention.linear_proj.weight": attention.o_proj.weight,
        "2.mlp.linear_fc1.layer_norm_weight": norms[2],
        "2.mlp.linear_fc1.weight": mlp.up_proj.weight,
        "2.mlp.linear_fc2.weight": mlp.down_proj.weight,
        "3.pre_mlp_layernorm.weight": norms[3],
        "3.mlp.router.weight": experts.gate.weight,
        "3.mlp.experts.experts.linear_fc1.weight": experts.experts.up_proj,
        "3.mlp.experts.experts.linear_fc2.weight": experts.experts.down_proj,
        "3.mlp.shared_experts.linear_fc1.weight": experts.shared_experts.up_proj.weight,
        "3.mlp.shared_experts.linear_fc2.weight": experts.shared_experts.down_proj.weight,
    }
    sizes = {"z": 18, "x": 18, "B": 10, "C": 10, "dt": 6}
    for name, parts in {"in_proj.weight": [*sizes], "conv1d.weight": [*"xBC"], "conv1d.bias": [*"xBC"]}.items():
        split = weights[f"model.layers.0.mixer.{name}"].split([sizes[part] for part in parts])
        layers |= {f"0.mixer.{name}.{part}": tensor for part, tensor in zip(parts, split, strict=True)}
    tensors |= {f"decoder.layers.{name}": tensor for name, tensor in layers.items()}
    return {name: tensor.detach().clone() for name, tensor in tensors.items()}


HYBRID = f"""{SIZES} --num-layers 4 --hybrid-layer-pattern M*-E {GROUPED} --position-embedding-type none --squared-relu
--normalization RMSNorm --apply-layernorm-1p --disable-bias-linear --untie-embeddings-and-output-weights {EXPERTS}
--mamba-num-heads 6 --mamba-head-dim 3 --mamba-num-groups 2 --mamba-state-dim 5 --moe-router-score-function sigmoid
--moe-shared-expert-intermediate-size 7 --hidden-dropout 0""".split()


@pytest.fixture
def hybrid(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    fields = {"vocab_size": 260, "hidden_size": 32, "intermediate_size": 24, "hybrid_override_pattern": "M*-E"}
    fields |= {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 8, "pad_token_id": None}
    fields |= {"mamba_num_heads": 6, "mamba_head_dim": 3, "n_groups": 2, "ssm_state_size": 5}
    fields |= {"n_routed_experts": 4, "moe_intermediate_size": 10, "moe_shared_expert_intermediate_size": 7}
    model = transformers.NemotronHForCausalLM(transformers.NemotronHConfig(**fields)).eval()
    model.set_experts_implementation("eager")
    # Megatron has no lower limit on the time steps.
    model.model.layers[0].mixer.time_step_limit = (0.0, float("inf"))
    for weight in model.parameters():
        weight.data.add_(torch.randn(weight.shape), alpha=0.3)
    tensors = as_megatrons_hybrid(model) | {"optimizer.state.exp_avg.output_layer.weight": torch.zeros(3)}
    dcp.save(tensors, checkpoint_id="saved", no_dist=True)
    return model, tensors


def test_a_hybrid_gives_the_loss_and_the_gradient_of_transformers(hybrid):
    model = hybrid[0]
    weft.import_megatron("saved", "model", HYBRID)
    logits = model(IDS[None, :-1], use_cache=False).logits[0]
    check_model(Path("model"), logits)
    torch.nn.functional.cross_entropy(logits, IDS[1:]).backward()
    norm = torch.nn.utils.clip_grad_norm_(model.parameters(), 1).item()
    options = {"tokenizer": "bytes", "seq": 20, "batch": 1, "steps": 1, "val_fraction": 0, "dropout": 0, "aux_loss": 0}
    for layout in ({}, {"tp": 2, "sp": True}):
        steps = []
        weft.train(
            model="model", data="model/text.txt", out=f"run{len(layout)}", **options, **layout, on_step=steps.append
        )
        assert steps[0]["grad_norm"] == pytest.approx(norm, rel=1e-5)


def test_what_cannot_be_imported_is_refused_and_leaves_nothing(hybrid):
    def refused(message, flags=HYBRID, checkpoint="saved"):
        with pytest.raises(weft.InputError, match=message):
            weft.import_megatron(checkpoint, "new/model", flags)
        assert not list(Path().glob("new/*")) and not list(Path().glob("new/.*"))

    refused("did not save Megatron's arguments", [])
    refused("has 4 layers, but its flags describe 2", SIZES.split())
    refused("layer 1 is not as its flags describe", [*HYBRID, "--kv-channels=4"])
    dcp.save(hybrid[1] | {"decoder.layers.0.gate": torch.ones(1)}, checkpoint_id="other", no_dist=True)
    refused("no place for decoder.layers.0.gate", checkpoint="other")
    torch.save({"args": argparse.Namespace(qk_l2_norm=True, backend=Path("any class"))}, "other/common.pt")
    refused("--qk-l2-norm: Weft does not support", checkpoint="other")
    for data in Path("saved").glob("*.distcp"):
        data.write_bytes(data.read_bytes()[:9000])
    refused("cannot read .*; copy the checkpoint again")

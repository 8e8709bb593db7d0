"""From a checkpoint of Megatron-LM to a Hugging Face folder."""

import json
import os
import subprocess
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from weft._errors import Error, InputError
from weft._program import PROGRAM, environment

# The arguments that decide the model. Those that Weft lacks are here too, so that `weft megatron` refuses them.
_ARGUMENTS = """num_layers hidden_size ffn_hidden_size num_attention_heads group_query_attention num_query_groups
kv_channels max_position_embeddings position_embedding_type use_rotary_position_embeddings rotary_base rotary_percent
rotary_interleaved use_rope_scaling rope_scaling_factor rotary_seq_len_interpolation_factor rotary_scaling_factor mscale
mscale_all_dim yarn_original_max_position_embeddings yarn_beta_fast yarn_beta_slow enable_gpt_oss no_rope_freq
window_size window_attn_skip_freq softmax_type normalization norm_epsilon apply_layernorm_1p swiglu squared_relu
openai_gelu quick_geglu glu_linear_offset activation_func_clamp_value add_qkv_bias qk_layernorm
untie_embeddings_and_output_weights hidden_dropout attention_dropout init_method_std multi_latent_attention rope_type
q_lora_rank kv_lora_rank qk_head_dim qk_pos_emb_head_dim v_head_dim num_experts moe_layer_freq moe_ffn_hidden_size
moe_router_topk moe_router_pre_softmax moe_router_score_function moe_router_topk_scaling_factor moe_router_num_groups
moe_router_group_topk moe_shared_expert_intermediate_size moe_shared_expert_gate hybrid_layer_pattern
hybrid_override_pattern mamba_num_heads mamba_head_dim mamba_num_groups mamba_state_dim noop_layers n_shared_experts
apply_residual_connection_post_layernorm qk_l2_norm attention_output_gate experimental_attention_variant use_mup
moe_apply_probs_on_input export_moe_apply_probs_on_input export_qk_l2_norm moe_latent_size
moe_mlp_glu_interleave_size moe_shared_expert_glu_interleave_size"""
_RENAMED = {"layernorm_epsilon": "norm_epsilon", "layernorm_zero_centered_gamma": "apply_layernorm_1p"}
_NEGATIONS = {
    "add_bias_linear": "--disable-bias-linear",
    "bias_gelu_fusion": "--no-bias-gelu-fusion",
    "yarn_correction_range_round_to_int": "--no-yarn-correction-range-round-to-int",
}
# What a run needs and a model does not.
_ANY_RUN = "--seq-length 1 --micro-batch-size 1 --train-iters 1 --lr 1 --mock-data --tokenizer-type NullTokenizer"


def flags_of(arguments: Mapping[str, Any]) -> list[str]:
    """The model's part of the command line from which Megatron parsed these."""
    values = {_RENAMED.get(name, name): value for name, value in arguments.items()}
    if not values.get("multi_latent_attention"):
        values.pop("rope_type", None)
    flags = [flag for name, flag in _NEGATIONS.items() if values.get(name) is False]
    for name in _ARGUMENTS.split():
        flag, value = "--" + name.replace("_", "-"), values.get(name)
        if name.startswith("hybrid") and value:
            value = value.split("/")[0]  # The rest is for multi-token prediction.
        if isinstance(value, tuple | set) or name == "window_size" and value:
            value = ",".join(map(str, value))
        if value is not None and value is not False:
            flags.append(flag if value is True else f"{flag}={value}")
    return flags


def _find_iteration(checkpoint: Path) -> Path:
    tracker = checkpoint / "latest_checkpointed_iteration.txt"
    if tracker.is_file():
        latest = tracker.read_text(errors="replace").strip()
        checkpoint /= f"iter_{int(latest):07}" if latest.isdecimal() else "release"
    if any(checkpoint.glob("mp_rank_*")):
        raise InputError(
            f"{checkpoint}: is in Megatron's format `torch`; convert it with its --ckpt-convert-format torch_dist"
        )
    if not (checkpoint / ".metadata").is_file():
        raise InputError(
            f"{checkpoint}: has no .metadata, so it is no whole torch_dist checkpoint; "
            "give the folder of Megatron's --save, or an iter_N in it"
        )
    return checkpoint


def _config_of(flags: Sequence[str], vocabulary: int, place: Path) -> dict[str, Any]:
    command = [PROGRAM, "megatron", *flags, *_ANY_RUN.split(), f"--vocab-size={vocabulary}", "--print", "--json"]
    # Without a launcher's variables, since every caller needs the answer.
    plain = {name: value for name, value in environment().items() if name in ("PATH", "LD_LIBRARY_PATH")}
    done = subprocess.run(command, capture_output=True, text=True, env=plain, check=False)
    if done.returncode != 0:
        raise (InputError if done.returncode == 2 else Error)(f"{place}: {done.stderr.strip()}")
    # Only the tokenizer knows these.
    config: dict[str, Any] = json.loads(done.stdout)["model"] | {"bos_token_id": None, "eos_token_id": None}
    return config


def import_megatron(
    checkpoint: str | os.PathLike[str], out: str | os.PathLike[str], flags: Sequence[str] = ()
) -> dict[str, Any]:
    """Writes the weights of a Megatron `torch_dist` checkpoint as a Hugging Face folder, and returns its config.

    `checkpoint` is the folder of Megatron's --save, or an iter_N in it. `flags` are the model's flags, as words. They
    are needed only if the checkpoint did not save its arguments, and otherwise come after those.
    """
    source, out = _find_iteration(Path(checkpoint)), Path(out)
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise InputError(f"{out}: exists already; name a new folder")
    try:
        from safetensors.torch import save_file

        from weft._megatron_weights import Converter
        from weft._torch_dist import TorchDist
    except ImportError as error:
        raise Error(f"import_megatron needs PyTorch and safetensors ({error}); pip install torch safetensors") from None

    saved = TorchDist(source)
    words = [*flags_of(saved.arguments()), *(flags.split() if isinstance(flags, str) else flags)]
    if not words:
        raise InputError(f"{source}: did not save Megatron's arguments; give the model's flags as `flags`")
    config = _config_of(words, saved.shape("embedding.word_embeddings.weight")[0], source)
    if any(key.startswith("mtp.") for key in saved.tensors):
        warnings.warn(f"{source}: its layers for multi-token prediction are left out", stacklevel=2)

    out.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".weft-", dir=out.parent) as scratch:
        folder = Path(scratch, "model")
        folder.mkdir()
        files: dict[str, str] = {}
        for number, tensors in enumerate(Converter(saved, config, words).parts(), 1):
            file = f"model-{number:05}.safetensors"
            save_file(tensors, folder / file, {"format": "pt"})
            files |= dict.fromkeys(tensors, file)
        (folder / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": files}) + "\n")
        (folder / "config.json").write_text(json.dumps(config, indent=2) + "\n")
        folder.replace(out)
    return config

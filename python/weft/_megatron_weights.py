"""From Megatron's names and layouts of weights to those of a Hugging Face folder."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from weft._errors import InputError
from weft._torch_dist import TorchDist

Tensors = dict[str, torch.Tensor]

# The starts of names. The first that fits counts. Transformer Engine keeps a norm in the projection that follows it.
_OUTSIDE_LAYERS = {
    "embedding.word_embeddings.": "model.embed_tokens.",
    "embedding.position_embeddings.": "model.embed_tokens.position_",
    "decoder.final_layernorm.": "model.norm.",
    "decoder.final_norm.": "model.norm.",
    "output_layer.": "lm_head.",
}
_IN_A_LAYER = {
    "input_layernorm.": "input_layernorm.",
    "self_attention.linear_qkv.layer_norm_": "input_layernorm.",
    "self_attention.linear_qkv.": "self_attn.qkv.",
    "self_attention.linear_proj.": "self_attn.o_proj.",
    "self_attention.q_layernorm.": "self_attn.q_norm.",
    "self_attention.k_layernorm.": "self_attn.k_norm.",
    "self_attention.core_attention.softmax_offset": "self_attn.sinks",
    "self_attention.linear_q_proj.": "self_attn.q_proj.",
    "self_attention.linear_q_down_proj.": "self_attn.q_a_proj.",
    "self_attention.linear_q_up_proj.layer_norm_": "self_attn.q_a_layernorm.",
    "self_attention.linear_q_up_proj.": "self_attn.q_b_proj.",
    "self_attention.linear_kv_down_proj.": "self_attn.kv_a_proj_with_mqa.",
    "self_attention.kv_layernorm.": "self_attn.kv_a_layernorm.",
    "self_attention.linear_kv_up_proj.layer_norm_": "self_attn.kv_a_layernorm.",
    "self_attention.linear_kv_up_proj.": "self_attn.kv_b_proj.",
    "pre_mlp_layernorm.": "post_attention_layernorm.",
    "mlp.linear_fc1.layer_norm_": "post_attention_layernorm.",
    "mlp.linear_fc1.": "mlp.fc1.",
    "mlp.linear_fc2.": "mlp.down_proj.",
    "mlp.router.expert_bias": "mlp.gate.e_score_correction_bias",
    "mlp.router.": "mlp.gate.",
    "mlp.experts.experts.linear_fc1.": "mlp.experts.fc1.",
    "mlp.experts.experts.linear_fc2.": "mlp.experts.down_proj.",
    "mlp.shared_experts.linear_fc1.": "mlp.shared_experts.fc1.",
    "mlp.shared_experts.linear_fc2.": "mlp.shared_experts.down_proj.",
    "mlp.shared_experts.gate_weight": "mlp.shared_expert_gate.weight",
    "norm.": "input_layernorm.",
    "mixer.in_proj.layer_norm_": "input_layernorm.",
    "mixer.": "mamba.",
}
# Where a family's names are not Llama's.
_FAMILIES = {
    "gpt2": {
        "model.embed_tokens.position_": "transformer.wpe.",
        "model.embed_tokens": "transformer.wte",
        "model.norm": "transformer.ln_f",
        "model.layers": "transformer.h",
        "input_layernorm": "ln_1",
        "post_attention_layernorm": "ln_2",
        "self_attn.o_proj": "attn.c_proj",
        "up_proj": "c_fc",
        "down_proj": "c_proj",
    },
    "mixtral": {"mlp.": "block_sparse_moe.", "gate_proj": "w1", "down_proj": "w2", "up_proj": "w3"},
    "gpt_oss": {"mlp.gate.": "mlp.router."},
}


class Converter:
    def __init__(self, saved: TorchDist, config: dict[str, Any], flags: Sequence[str]) -> None:
        self.saved, self.config, self.flags = saved, config, flags
        self.family = config["model_type"]
        self.renames = dict(_FAMILIES.get(self.family, {}))
        if "hybrid_layer_pattern" in config:
            self.renames["post_attention_layernorm"] = "input_layernorm"
        if "kv_lora_rank" in config:
            self.renames["q_norm"] = "q_a_layernorm"
        if config.get("shared_expert_gate"):
            self.renames["shared_experts"] = "shared_expert"
        self.is_gated = config.get("gated_mlp", self.family not in ("gpt2", "arcee", "nemotron"))

    def parts(self) -> Iterator[Tensors]:
        """What lies outside the layers, and then each layer, so that the model need not fit in memory."""
        outside: dict[str, str] = {}
        layers: dict[int, dict[str, tuple[str, int | None]]] = {}
        for key in self.saved.tensors:
            if "optimizer" in key or key.startswith("mtp.") or key.endswith("_extra_state"):
                continue
            # If all layers are alike, they are the first dimension of each tensor.
            if found := re.fullmatch(r"decoder\.layers\.(?:(\d+)\.)?(.*)", key):
                name = self.name_of(key, found[2], _IN_A_LAYER)
                for layer in [int(found[1])] if found[1] else range(self.saved.shape(key)[0]):
                    layers.setdefault(layer, {})[name] = key, None if found[1] else layer
            elif not (key == "output_layer.weight" and self.config["tie_word_embeddings"]):
                outside[self.name_of(key, key, _OUTSIDE_LAYERS)] = key
        described = self.config.get("num_hidden_layers", self.config.get("n_layer"))
        if len(layers) != described:
            raise InputError(f"{self.saved.folder}: has {len(layers)} layers, but its flags describe {described}")
        yield self.finish({name: self.saved.read(key) for name, key in outside.items()})
        for number, layer in enumerate(sorted(layers)):
            try:
                tensors = self.unfuse({name: self.saved.read(*place) for name, place in layers[layer].items()})
            except (RuntimeError, KeyError) as error:
                raise InputError(f"{self.saved.folder}: layer {layer} is not as its flags describe ({error})") from None
            yield self.finish({f"model.layers.{number}.{name}": tensor for name, tensor in tensors.items()})

    def name_of(self, key: str, end: str, names: dict[str, str]) -> str:
        for start, name in names.items():
            if end.startswith(start):
                return name + end.removeprefix(start)
        raise InputError(f"{self.saved.folder}: Weft's models have no place for {key}, so it cannot be imported")

    def unfuse(self, layer: Tensors) -> Tensors:
        result: Tensors = {}
        for name, tensor in layer.items():
            if name.startswith("self_attn.qkv."):
                result |= self.split_heads(name, tensor)
            elif name.startswith(("self_attn.q_norm.", "self_attn.k_norm.")):
                result[name] = self.in_halves(tensor)
            elif name.startswith("mlp.experts.") and "mlp.gate.bias" in layer:
                result |= self.stack_experts(name, tensor)
            elif name.startswith("mlp.experts."):
                for expert, own in enumerate(tensor):
                    result |= self.split_gate(name.replace("experts.", f"experts.{expert}."), own)
            elif name.startswith(("mamba.in_proj.", "mamba.conv1d.")):
                whole = name.rpartition(".")[0]
                parts = ["z", "x", "B", "C", "dt"] if "in_proj" in name else ["x", "B", "C"]
                if whole not in result:
                    result[whole] = torch.cat([layer[f"{whole}.{part}"] for part in parts])
            else:
                result |= self.split_gate(name, tensor)
        if "mlp.gate.weight" in layer and (self.family == "deepseek_v3" or "scoring_func" in self.config):
            result.setdefault("mlp.gate.e_score_correction_bias", torch.zeros(len(layer["mlp.gate.weight"])))
        if self.family == "gpt2":
            result = {name: tensor.t() for name, tensor in result.items()}
        return result

    def split_heads(self, name: str, fused: torch.Tensor) -> Tensors:
        """Megatron has each group's queries, its key and its value, and then the next group's."""
        heads = self.config.get("num_attention_heads") or self.config["n_head"]
        groups = self.config.get("num_key_value_heads", heads)
        size = self.config.get("head_dim") or self.config["n_embd"] // heads
        parts = fused.unflatten(0, (groups, heads // groups + 2, size)).split([heads // groups, 1, 1], 1)
        q, k, v = (self.in_halves(parts[0], 2), self.in_halves(parts[1], 2), parts[2])
        split = {name.replace("qkv", f"{x}_proj"): t.flatten(0, 2) for x, t in zip("qkv", (q, k, v), strict=True)}
        if self.family == "gpt2":
            return {name.replace("self_attn.qkv", "attn.c_attn"): torch.cat(list(split.values()))}
        return split

    def in_halves(self, heads: torch.Tensor, dim: int = 0) -> torch.Tensor:
        """Interleaved RoPE turns neighbours, where transformers turns a feature of each half."""
        if "--rotary-interleaved" not in self.flags:
            return heads
        size = heads.shape[dim]
        turning = int(size * self.config.get("partial_rotary_factor", 1))
        order = [*range(0, turning, 2), *range(1, turning, 2), *range(turning, size)]
        return heads.index_select(dim, torch.tensor(order))

    def split_gate(self, name: str, tensor: torch.Tensor) -> Tensors:
        if ".fc1." not in name:
            return {name: tensor}
        names = ["gate_proj", "up_proj"] if self.is_gated else ["up_proj"]
        return {name.replace("fc1", new): part for new, part in zip(names, tensor.chunk(len(names)), strict=True)}

    def stack_experts(self, name: str, tensor: torch.Tensor) -> Tensors:
        """Experts with biases lie as gpt-oss's do: inputs first, and the gate's features in turn with the others."""
        if ".fc1." in name and self.is_gated:
            tensor = tensor.unflatten(1, (2, -1)).transpose(1, 2).flatten(1, 2)
        name = name.replace("fc1", "gate_up_proj").removesuffix(".weight").replace(".bias", "_bias")
        return {name: tensor.transpose(1, -1)}

    def finish(self, tensors: Tensors) -> Tensors:
        # Either side may store a norm's weight as its offset from 1.
        shift = ("--apply-layernorm-1p" in self.flags) - (self.family == "nemotron")
        result: Tensors = {}
        for name, tensor in tensors.items():
            if shift and name.endswith("norm.weight") and ".mamba." not in name:
                tensor = tensor.float() + shift
            for old, new in self.renames.items():
                name = name.replace(old, new)
            result[name] = tensor.clone(memory_format=torch.contiguous_format)
        return result

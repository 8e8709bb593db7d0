"""A model's settings and weights as llama.cpp expects them."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from gguf.utility import SafetensorsLocal

from weft._child import Problem

ARCHITECTURES = {
    "llama": "llama",
    "mistral": "llama",
    "qwen2": "qwen2",
    "qwen3": "qwen3",
    "gemma3_text": "gemma3",
    "phi3": "phi3",
}
# Of the matrices, and of the file.
TYPES = {
    "fp32": ("F32", "ALL_F32"),
    "fp16": ("F16", "MOSTLY_F16"),
    "bf16": ("BF16", "MOSTLY_BF16"),
    "q8_0": ("Q8_0", "MOSTLY_Q8_0"),
}
CURE = "export a folder, and try llama.cpp's convert_hf_to_gguf.py on it"
VALUES_AT_ONCE = 1 << 22


def _text_name(name: str) -> str | None:
    """A tensor's name in the text model alone. None for those of a multimodal folder's other models."""
    name = name.removeprefix("language_model.").replace("model.language_model.", "model.")
    return name if name.startswith(("model.layers.", "model.embed_tokens.", "model.norm.", "lm_head.")) else None


class Model:
    def __init__(self, job: dict[str, Any]) -> None:
        self.job, self.config, self.rope = job, job["config"], job["rope"]
        family = self.config["model_type"]
        if family not in ARCHITECTURES:
            raise Problem(f"Weft writes GGUF for {', '.join(ARCHITECTURES)}, but this is {family}; {CURE}")
        self.architecture = ARCHITECTURES[family]
        self.is_gemma = self.architecture == "gemma3"
        self.width, self.layers = self.setting("hidden_size", 4096), self.setting("num_hidden_layers", 32)
        self.heads = self.setting("num_attention_heads", 32)
        self.head_dim = self.setting("head_dim", self.width // self.heads)
        turning = self.rope.get("partial_rotary_factor") or self.setting("partial_rotary_factor", 1)
        self.turning = int(self.head_dim * turning)
        # Tensors that follow from the config.
        self.tables: dict[str, Any] = {}

    def setting(self, key: str, default: Any) -> Any:
        return default if self.config.get(key) is None else self.config[key]

    def require(self, holds: bool, feature: str) -> None:
        if not holds:
            raise Problem(f"llama.cpp's {self.architecture} has no place for this model's {feature}; export a folder")

    def warning(self) -> str:
        window = self.setting("sliding_window", 0)
        slides = self.config["model_type"] in ("mistral", "phi3") or self.setting("use_sliding_window", False)
        if not (slides and 0 < window < self.job["context"]):
            return ""
        return f"llama.cpp ignores this model's sliding window, so its results differ past {window} tokens"

    def add_settings(self, writer: Any) -> None:
        key, activation = ("hidden_activation", "gelu_pytorch_tanh") if self.is_gemma else ("hidden_act", "silu")
        self.require(self.setting(key, activation) == activation, key)
        self.require(self.architecture not in ("qwen3", "gemma3") or not self.config.get("attention_bias"), "biases")
        self.require(self.architecture not in ("qwen2", "phi3") or self.head_dim * self.heads == self.width, "head_dim")
        writer.add_file_type(gguf.LlamaFileType[TYPES[self.job["type"]][1]])
        writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
        writer.add_vocab_size(self.job["vocab"])
        writer.add_context_length(self.job["context"])
        writer.add_block_count(self.layers)
        writer.add_embedding_length(self.width)
        writer.add_feed_forward_length(self.setting("intermediate_size", 11008))
        writer.add_head_count(self.heads)
        writer.add_head_count_kv(self.setting("num_key_value_heads", self.heads))
        writer.add_key_length(self.head_dim)
        writer.add_value_length(self.head_dim)
        writer.add_layer_norm_rms_eps(self.setting("rms_norm_eps", 1e-6))
        self.add_rope(writer)
        if self.architecture == "phi3":
            writer.add_sliding_window(0)
        if self.is_gemma:
            self.add_gemma_settings(writer)

    def add_rope(self, writer: Any) -> None:
        rope, kind = self.rope, self.rope["rope_type"]
        original = rope.get("original_max_position_embeddings") or self.setting("max_position_embeddings", 2048)
        writer.add_rope_freq_base(rope["rope_theta"])
        writer.add_rope_dimension_count(self.turning)
        if kind in ("linear", "yarn"):
            extras = rope.get("attention_factor") or rope.get("mscale_all_dim") or rope.get("truncate") is False
            self.require(not extras and (rope.get("beta_fast") or 32, rope.get("beta_slow") or 1) == (32, 1), "YaRN")
            writer.add_rope_scaling_type(gguf.RopeScalingType(kind))
            writer.add_rope_scaling_factor(rope["factor"])
            writer.add_rope_scaling_orig_ctx_len(original)
        elif kind == "llama3" and self.architecture == "llama":
            waves = 2 * np.pi * rope["rope_theta"] ** (np.arange(0, self.turning, 2) / self.turning)
            low, high = rope["low_freq_factor"], rope["high_freq_factor"]
            kept = np.clip((original / waves - low) / (high - low), 0, 1)
            self.tables["rope_freqs.weight"] = 1 / (kept + (1 - kept) / rope["factor"])
        elif kind == "longrope" and self.architecture == "phi3":
            gain = math.sqrt(1 + math.log(max(1, rope["factor"])) / math.log(original))
            writer.add_rope_scaling_attn_factors(rope.get("attention_factor") or gain)
            writer.add_rope_scaling_orig_ctx_len(original)
            self.tables = {f"rope_factors_{reach}.weight": rope[f"{reach}_factor"] for reach in ("long", "short")}
        else:
            self.require(kind == "default", f"RoPE of the type {kind}")

    def add_gemma_settings(self, writer: Any) -> None:
        def slides(period: int) -> list[bool]:
            return [(layer + 1) % period != 0 for layer in range(self.layers)]

        given = [kind != "full_attention" for kind in self.setting("layer_types", [])]
        wanted = given or slides(self.setting("sliding_window_pattern", 6))
        periods = [period for period in (6, *range(1, self.layers + 2)) if slides(period) == wanted]
        self.require(bool(periods), "layer_types")
        if any(wanted) and self.setting("sliding_window", 0):
            writer.add_sliding_window(self.config["sliding_window"])
            writer.add_sliding_window_pattern(periods[0])
            writer.add_rope_freq_base_swa(self.config["rope_local_base_freq"])
        if cap := self.setting("final_logit_softcapping", 0):
            writer.add_final_logit_softcapping(cap)

    def vector(self, name: str, values: Any) -> Any:
        if not self.is_gemma:
            return values
        # llama.cpp scales Gemma's scores by a rule of its own, in which 62 layers mean the 27B model.
        assumed = self.width // self.heads if self.layers == 62 else self.head_dim
        gain = math.sqrt(assumed / self.setting("query_pre_attn_scalar", 256)) if "attn_q_norm" in name else 1
        return (values + 1) * np.float32(gain)

    def row_order(self, name: str, rows: int) -> Any:
        """llama.cpp's Llama turns neighbouring features, and transformers' turns the halves of a head."""
        if self.architecture != "llama" or name.split(".")[-2] not in ("attn_q", "attn_k"):
            return np.arange(rows)
        return np.arange(rows).reshape(-1, 2, self.head_dim // 2).swapaxes(1, 2).ravel()

    def type_of(self, shape: tuple[int, ...]) -> Any:
        kind = gguf.GGMLQuantizationType[TYPES[self.job["type"]][0] if len(shape) > 1 else "F32"]
        return kind if shape[-1] % gguf.GGML_QUANT_SIZES[kind][0] == 0 else gguf.GGMLQuantizationType.BF16

    def encoded(self, name: str, tensor: Any) -> Any:
        shape, given, kind = tensor.shape, gguf.GGMLQuantizationType[tensor.dtype], self.type_of(tensor.shape)
        stored, order = np.asarray(tensor.mmap_bytes()), self.row_order(name, shape[0])
        if len(shape) == 1:
            return self.vector(name, gguf.dequantize(stored, given)[order])
        result = np.empty(gguf.quant_shape_to_byte_shape(shape, kind), np.uint8)
        step = max(1, VALUES_AT_ONCE // shape[1])
        for first in range(0, shape[0], step):
            rows = stored.reshape(shape[0], -1)[order[first : first + step]]
            result[first : first + step] = rows if kind == given else gguf.quantize(gguf.dequantize(rows, given), kind)
        return result

    def write(self, writer: Any, folder: Path) -> Iterator[None]:
        """Holds one tensor at a time, and yields after each."""
        architecture = next(key for key, name in gguf.MODEL_ARCH_NAMES.items() if name == self.architecture)
        names = gguf.get_tensor_name_map(architecture, self.layers)
        tensors = {
            names.get_name(own, (".weight", ".bias")): tensor
            for file in sorted(folder.glob("*.safetensors"))
            for name, tensor in SafetensorsLocal(file).tensors.items()
            if (own := _text_name(name))
        }
        for name, table in self.tables.items():
            writer.add_tensor_info(name, [len(table)], np.dtype(np.float32), 4 * len(table))
        for name, tensor in tensors.items():
            kind = self.type_of(tensor.shape)
            in_bytes = gguf.quant_shape_to_byte_shape(tensor.shape, kind)
            writer.add_tensor_info(name, in_bytes, np.dtype(np.uint8), math.prod(in_bytes), kind)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        for table in self.tables.values():
            writer.write_tensor_data(np.asarray(table, np.float32))
        for name, tensor in tensors.items():
            writer.write_tensor_data(self.encoded(name, tensor))
            yield
        writer.close()

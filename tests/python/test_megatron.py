"""The parts of the import that need no PyTorch. tests/conformance/test_megatron_import.py has the rest."""

from pathlib import Path

import pytest

import weft
from weft._megatron import _config_of, flags_of


def test_saved_arguments_become_the_models_config() -> None:
    arguments = {"num_layers": 2, "hidden_size": 8, "num_attention_heads": 2, "max_position_embeddings": 16}
    arguments |= {"add_bias_linear": False, "swiglu": True, "ffn_hidden_size": 4, "layernorm_epsilon": 0.5}
    arguments |= {"normalization": "RMSNorm", "position_embedding_type": "rope", "rope_type": "yarn", "lr": 3}
    arguments |= {"window_size": (3, 0), "num_experts": 2, "moe_layer_freq": [1, 1], "qk_l2_norm": False}
    config = _config_of(flags_of(arguments), 30, Path("saved"))
    wanted = {"model_type": "mixtral", "sliding_window": 4, "rms_norm_eps": 0.5, "vocab_size": 30, "eos_token_id": None}
    assert {key: config[key] for key in wanted} == wanted
    with pytest.raises(weft.InputError, match=r"saved: .*--qk-l2-norm: Weft does not support"):
        _config_of(flags_of(arguments | {"qk_l2_norm": True}), 30, Path("saved"))


def test_other_folders_are_refused_by_cause(tmp_path: Path) -> None:
    with pytest.raises(weft.InputError, match="no whole torch_dist checkpoint"):
        weft.import_megatron(tmp_path, tmp_path / "out")
    (tmp_path / "latest_checkpointed_iteration.txt").write_text("12\n")
    (tmp_path / "iter_0000012/mp_rank_00").mkdir(parents=True)
    with pytest.raises(weft.InputError, match="iter_0000012: is in Megatron's format `torch`"):
        weft.import_megatron(tmp_path, tmp_path / "out")
    (tmp_path / ".metadata").touch()
    (tmp_path / "latest_checkpointed_iteration.txt").unlink()
    with pytest.raises(weft.InputError, match="exists already"):
        weft.import_megatron(tmp_path, tmp_path / "iter_0000012")

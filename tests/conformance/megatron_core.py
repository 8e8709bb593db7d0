"""One rank of Megatron-LM itself, on the CPU. Arguments: a folder, the rank and the number of tensor ranks.

For each NAME.flags in the folder it builds that model with random weights, and saves its logits and a checkpoint.
"""

import argparse
import contextlib
import sys
from pathlib import Path

import torch

TEXT = "The weft goes across"


class OnTheCpu(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function is torch.Tensor.cuda:
            return args[0]
        return function(*args, **{key: "cpu" if key == "device" else value for key, value in (kwargs or {}).items()})


def start(folder, rank, ranks):
    torch.cuda.current_device = lambda: "cpu"
    torch.cuda.synchronize = lambda *_: None
    torch.distributed.init_process_group("gloo", f"file://{folder}/meeting", rank=rank, world_size=ranks)
    from megatron.core import parallel_state
    from megatron.core.tensor_parallel.random import CudaRNGStatesTracker
    from megatron.core.transformer.dot_product_attention import DotProductAttention

    parallel_state.initialize_model_parallel(ranks)
    CudaRNGStatesTracker.fork = lambda *_: contextlib.nullcontext()
    plain = DotProductAttention.__init__

    # Only Transformer Engine's attention takes the sizes of latent attention.
    def with_sizes(self, config, *args, k_channels=None, v_channels=None, **kwargs):
        plain(self, config, *args, **kwargs)
        if v_channels:
            self.hidden_size_per_partition = v_channels * self.num_attention_heads_per_partition

    DotProductAttention.__init__ = with_sizes


def parse(flags, ranks):
    from megatron.training.arguments import add_megatron_arguments

    args = add_megatron_arguments(argparse.ArgumentParser()).parse_args(flags)
    fusions = "masked_softmax bias_swiglu bias_gelu bias_dropout apply_rope gradient_accumulation"
    vars(args).update({f"{name}_fusion": False for name in fusions.split()})
    vars(args).update(params_dtype=torch.float32, use_cpu_initialization=True, transformer_impl="local")
    vars(args).update(no_persist_layer_norm=True, overlap_p2p_comm=False, virtual_pipeline_model_parallel_size=None)
    vars(args).update(tensor_model_parallel_size=ranks, cuda_graph_modules=[])
    args.add_qkv_bias |= args.add_bias_linear
    return args


def save(path, ranks):
    from megatron.core import dist_checkpointing
    from megatron.core.models.gpt import GPTModel
    from megatron.core.models.gpt.gpt_layer_specs import get_gpt_decoder_block_spec
    from megatron.training.argument_utils import core_transformer_config_from_args

    args = parse(path.read_text().split(), ranks)
    config = core_transformer_config_from_args(args)
    torch.manual_seed(0)
    with OnTheCpu(), torch.no_grad():
        model = GPTModel(
            config,
            get_gpt_decoder_block_spec(config, use_transformer_engine=False, normalization=args.normalization),
            vocab_size=260,
            max_sequence_length=args.max_position_embeddings,
            parallel_output=False,
            share_embeddings_and_output_weights=not args.untie_embeddings_and_output_weights,
            position_embedding_type=args.position_embedding_type,
            rotary_percent=args.rotary_percent,
            rotary_base=args.rotary_base,
        ).eval()
        biases = [buffer for name, buffer in model.named_buffers() if name.endswith("expert_bias")]
        for weight in [*model.parameters(), *biases]:
            weight.add_(torch.randn(weight.shape), alpha=0.3)
        logits = model(torch.tensor([list(TEXT.encode())]), torch.arange(len(TEXT))[None], None)
    iteration = path.with_suffix("") / "iter_0000007"
    iteration.mkdir(parents=True, exist_ok=True)
    dist_checkpointing.save({"args": args, "iteration": 7, "model": model.sharded_state_dict()}, iteration)
    if torch.distributed.get_rank() == 0:
        (iteration.parent / "latest_checkpointed_iteration.txt").write_text("7")
        torch.save(logits[0], path.with_suffix(".logits"))


if __name__ == "__main__":
    start(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
    for flags in sorted(Path(sys.argv[1]).glob("*.flags")):
        save(flags, int(sys.argv[3]))

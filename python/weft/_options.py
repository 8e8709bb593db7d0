# Made by `make reference` from the table of options.
# ruff: noqa: E501
# fmt: off
from collections.abc import Callable, Iterable, Mapping, Sequence
from os import PathLike
from typing import Any, Literal, TypedDict

from weft._model import Model

__version__ = "0.2.0"

Text = str | PathLike[str]
# A path, records, a mapping of splits to records, or a list of those.
Data = Text | Iterable[Any]
Reward = str | Callable[..., Any]


class TrainOptions(TypedDict, total=False):
    model: Text | Model
    r"""A Hugging Face folder or hub name, for its weights; or, for random weights, a config.json (or its text) or a preset: tiny, gpt2-124m, smollm2-135m, llama3-8b, llama3-70b, llama3-405b, mixtral-8x7b, qwen3-30b-a3b, qwen3-235b-a22b, gpt-oss-20b, deepseek-v3. eval and generate also take a checkpoint. Required. """
    set: str | Sequence[str] | Mapping[str, object]
    r"""Change the model's config, as in hidden_size=256 or rope_scaling.factor=4. A value is JSON, or else text. """
    adapter: Text
    r"""A PEFT folder with a LoRA adapter for --model. Training goes on with it alone. """
    tokenizer: Text
    r"""A tokenizer.json, a folder, a hub name, `VOCAB,MERGES` of GPT-2's kind, or `bytes`. Default: the model's, or for random weights without one `bytes`. """
    data: Data
    r"""Text; JSONL, CSV, Parquet or Arrow of text or of chat; folders; hub data sets; or Megatron prefixes. Required. """
    field: Text
    r"""Where a record has its text, or its list of messages. Default: messages, conversations or text. """
    prompt_field: Text
    r"""For chat data in two fields: the one with the user's prompt. Default: instruction or prompt. """
    response_field: Text
    r"""The one with the answer, which alone is trained on. Default: output or completion. """
    chat_template: Text
    r"""A Jinja chat template, in place of the tokenizer's own. With `none`, the answer follows the prompt directly. """
    may_drop: Literal["thoughts", "tools", "system"] | Sequence[Literal["thoughts", "tools", "system"]]
    r"""Accept that the chat template leaves these parts of a record out. Any of: thoughts, tools, system. """
    token_cache: Text
    r"""Where tokenized data is kept for later runs. Default: weft/tokens in $XDG_CACHE_HOME or ~/.cache. """
    doc_mask: bool
    r"""Keep attention inside each document, and restart positions with it. """
    seq: int | None
    r"""Tokens in a sample. Default: the model's context up to 1024, or what the chats need. """
    threads: int | None
    r"""Threads of each rank. Default: its share of the cores. """
    weights: float | Sequence[float]
    r"""Blend --data: for each path, its share of the samples, in any unit. """
    no_packing: bool
    r"""Give each chat example a sample of its own, so --batch counts examples. """
    eod_mask_loss: bool
    r"""Leave the token after each end of text out of the loss, in validation too. """
    val_data: Data
    r"""Data to validate on, in place of a part of --data. Default: `@splits`, the validation splits of --data, if it has some. """
    val_fraction: float
    r"""The share of --data, at its end, to validate on. 0 for none. Few chats get more. Default: 0.01. """
    test_fraction: float
    r"""A further share, at the very end, that nothing reads. Default: 0.0. """
    eval_every: int
    r"""Validate every N steps, or each shorter epoch, and after the last. 0 for never. Default: 100. """
    eval_batches: int | None
    r"""Validate on at most N batches. Default: 400 samples. """
    steps: int
    r"""Optimizer steps. Unless it is given, chats and short texts get a few epochs. Default: 1000. """
    epochs: float | None
    r"""In place of --steps: how often to go through the data. """
    tokens: float | None
    r"""In place of --steps: how many tokens to train on, such as 15e12. """
    batch: int
    r"""Samples in a step, over all ranks. Little data gets fewer. Default: 8. """
    batch_ramp: int | Sequence[int]
    r"""Start with so many steps of each smaller batch. The learning rate's lengths then count whole batches. """
    micro_batch: int | None
    r"""Samples that a rank takes at once. Default: chosen to fit. """
    seed: int
    r"""Selects initial weights, sample order and dropout. Default: 0. """
    no_shuffle: bool
    r"""Take the samples in the order of the data. """
    skip_data: int | Sequence[int]
    r"""At step FIRST, pass over the samples that the steps FIRST to LAST would take. The run keeps its length. """
    optimizer: Literal["adamw", "muon"]
    r"""muon is for the projections, and leaves the other weights to AdamW. One of: adamw, muon. Default: adamw. """
    optimizer_dtype: Literal["fp32", "int8"]
    r"""How the moments of matrices are held. One of: fp32, int8. Default: fp32. """
    lr: float | None
    r"""The peak learning rate. Default: 3e-4 for random weights, 2e-5 for pretrained ones, 2e-4 with LoRA. """
    min_lr: float | None
    r"""The learning rate of the last step. Default: a tenth of --lr. """
    warmup: float | None
    r"""Steps in which the learning rate rises, or below 1 their share of the run. Default: a twentieth of --steps. """
    schedule: Literal["constant", "linear", "cosine", "wsd", "inverse-sqrt"]
    r"""How the learning rate falls. wsd holds it, then falls in the last fifth. One of: constant, linear, cosine, wsd, inverse-sqrt. Default: cosine. """
    decay_steps: int | None
    r"""The step from which the rate is --min-lr. Default: the last. """
    wsd_steps: int | None
    r"""Steps in which wsd falls, in place of a fifth. """
    wsd_shape: Literal["linear", "cosine", "minus-sqrt"]
    r"""How wsd falls. minus-sqrt is 1 - sqrt(t). One of: linear, cosine, minus-sqrt. Default: linear. """
    embedding_lr: float | None
    r"""A peak rate of their own for the embeddings and the head. """
    embedding_min_lr: float | None
    r"""Their --min-lr. Default: a tenth of --embedding-lr. """
    betas: float | Sequence[float]
    r"""AdamW's decay rates. Default: 0.9 0.95. """
    eps: float
    r"""AdamW's epsilon. Default: 1e-08. """
    weight_decay: float
    r"""Decoupled, as in AdamW. Norms and biases have none. Default: 0.1. """
    clip: float
    r"""The largest global norm of the gradient. 0 for no limit. Default: 1.0. """
    skip_outliers: float
    r"""Skip a step whose gradient norm is at least X times the median of the last 32. 0 for never. Default: 0.0. """
    objective: Literal["next-token", "distill", "dpo", "grpo"]
    r"""What to train for: the data's next token, a --teacher's, preferences between two answers, or a --reward. One of: next-token, distill, dpo, grpo. Default: next-token. """
    teacher: Text
    r"""For distill: a folder or hub name of a model with the same vocabulary. """
    distill_temperature: float
    r"""Divides both models' logits. Default: 1.0. """
    beta: float | None
    r"""How close to stay to the starting model. For dpo it scales the margin, and is 0.1 unless given. For grpo it weighs a KL term, and is 0. """
    reward: Reward | Sequence[Reward]
    r"""For grpo: Python functions as FILE.py:NAME, which are summed. `exact` is built in, and compares final answers. """
    reward_timeout: float
    r"""The longest that one call of those may take. Default: 600.0. """
    generations: int
    r"""For grpo: completions of each prompt. Default: 8. """
    completion_tokens: int
    r"""The most tokens of a completion, also for --val-prompts. Default: 256. """
    val_prompts: Text | Sequence[Text]
    r"""Print the model's answers to these at each validation. """
    dropout: float | None
    r"""Replaces each dropout probability of config.json. Default for dpo and grpo: 0. """
    aux_loss: float | None
    r"""The weight of the experts' balance loss. Default: config.json's or 0.01 (1e-4 beside a selection bias) for random weights; for pretrained ones 0, unless it has output_router_logits. """
    router_bias_rate: float | None
    r"""How far a step moves the routers' selection bias towards even load. Default: 1e-3 for random weights, else 0. """
    mtp_loss: float
    r"""The weight of multi-token prediction. At 0 its layers go into the export unchanged. Default: 0.0. """
    z_loss: float
    r"""The weight of the logits' squared log-sum-exp, which keeps them from drifting. PaLM has 1e-4. Default: 0.0. """
    router_z_loss: float
    r"""The same for the logits of the experts' routers, averaged over layers. ST-MoE has 1e-3. Default: 0.0. """
    lora: int | None
    r"""Freeze the model, and train adapters of this rank. """
    lora_alpha: float | None
    r"""Adapters are scaled by X / RANK. Default: twice the rank. """
    lora_targets: Text | Sequence[Text]
    r"""The projections to adapt, such as q_proj. Default: `all-linear`, which is all in attention and, without experts, in the MLP. """
    lora_tokens: Text | Sequence[Text]
    r"""Tokens whose rows of the embedding and the head are trained too, or `none`. Default: the chat template's, if the model never learned to stop at its end of turn. """
    lora_dropout: float | None
    r"""Dropout on what the adapters read. Default: that of --adapter, or 0. """
    lora_rank_pattern: Text | Sequence[Text]
    r"""Other ranks for some projections, as in q_proj=4. """
    lora_alpha_pattern: Text | Sequence[Text]
    r"""Other alphas for some projections. """
    dora: bool
    r"""With --lora, also train the length of each output's weights. """
    modules_to_save: Text | Sequence[Text]
    r"""With --lora, modules to train whole, such as lm_head or norm. """
    add_tokens: Text | Sequence[Text]
    r"""New tokens for the tokenizer. Their rows start at the mean of the others, and are trained under LoRA too. """
    base_dtype: Literal["bf16", "int8", "int4"]
    r"""How the projections that LoRA freezes are held. Default: as --precision has them. One of: bf16, int8, int4. """
    precision: Literal["auto", "fp32", "bf16", "int8", "fp8"]
    r"""The type of activations and of the factors of matmuls. Master weights, gradients and sums stay fp32. auto is bf16 on a GPU and on a CPU that gains from it. int8 (for CPUs) and fp8 (for GPUs from Hopper on) are bf16 with 8-bit matmuls in the layers. One of: auto, fp32, bf16, int8, fp8. Default: auto. """
    device: Literal["cpu", "cuda"]
    r"""Where kernels run. cuda, for NVIDIA's GPUs, is tested under emulation and has not yet run on a GPU. One of: cpu, cuda. Default: cpu. """
    exact: bool
    r"""Give the same bits on every layout, at some cost in time and memory. For CPUs, in fp32 or bf16. """
    ranks: int | None
    r"""Processes to start. Default: those of mpirun, srun or torchrun, else --dp times --tp times --pp times --cp, or with --device cuda the visible GPUs. """
    layout: Literal["given", "auto"]
    r"""auto has the planner choose the options below that are not given. One of: given, auto. Default: given. """
    machine: Text
    r"""The profile to predict with: local, a file, or one of a100, ascend-910b, b200, h100-efa, h100, h200, rtx4090. `weft explain` also takes its memory. Default: local. """
    dp: int | None
    r"""Data-parallel ranks. Default: those that --tp, --pp and --cp leave. """
    tp: int
    r"""Tensor-parallel ranks, which split heads, MLP and vocabulary. Default: 1. """
    sp: bool
    r"""Split the sequence over the tensor ranks, outside attention and the MLP. """
    cp: int
    r"""Context-parallel ranks, which split the sequence. Default: 1. """
    cp_mode: Literal["ring", "ulysses", "gather"]
    r"""How attention gets the keys of other context ranks. One of: ring, ulysses, gather. Default: ring. """
    ep: int
    r"""Split the experts over groups of N data and context ranks. Default: 1. """
    expert_tp: int | None
    r"""Split each expert over only N of the tensor ranks. For experts the others are data ranks, which --ep may take. Default: --tp. """
    pp: int
    r"""Pipeline-parallel ranks, which split the layers. Default: 1. """
    pipeline: Text
    r"""A schedule file, or one of afab, 1f1b, interleaved, zb-h1, zb-h2, zb-v, dualpipe, dualpipe-v, auto. Default: 1f1b. """
    vpp: int | None
    r"""Stages on each rank when interleaved: 2 unless given. """
    max_activations: float | None
    r"""A limit in micro-batches of one rank's share. `auto` searches under it, or else under what 1f1b needs. """
    cut: int | Sequence[int]
    r"""How many layers each stage has. Default: cut by cost. """
    zero: int
    r"""Split over data and context ranks: 1 the optimizer's state, 2 also gradients, 3 also weights. Default: 0. """
    zero_group: int | None
    r"""Split within groups of N such ranks, and replicate across them. """
    shard: Text | Sequence[Text]
    r"""Your own sharding of named tensors, such as `*.up_proj.weight: mlp=tp, embed=dp`. """
    overlap: Literal["on", "off"]
    r"""Whether transfers run while the ranks compute. One of: on, off. Default: on. """
    recompute: Literal["none", "gathers", "selective", "full", "auto"]
    r"""What the backward pass makes again. gathers: only those of --sp, so that a rank keeps its shard. selective: also what is cheap for its size. auto: as little as fits. One of: none, gathers, selective, full, auto. Default: auto. """
    offload: Literal["none", "optimizer"]
    r"""optimizer keeps a GPU's master weights and moments in the host's memory, and updates them on its CPU. It has not yet run on a GPU. One of: none, optimizer. Default: none. """
    decode_batch: int
    r"""The most sequences that a rank generates at once. Default: 64. """
    memory: Text
    r"""The most that each rank may take, such as 2GiB: on a GPU, of its memory. Default: the ranks share what is free. """
    transport: Literal["auto", "shm", "mpi", "net"]
    r"""The route between all ranks. auto is shm within a host, and between hosts mpi if MPI started the job, else net. One of: auto, shm, mpi, net. Default: auto. """
    transfer_policy: Literal["auto", "latency", "balanced", "bandwidth"]
    r"""Whether transfers are cut small, so that others can pass, or large. auto is bandwidth while weights are loaded or saved, latency for what a step waits on, and else balanced. One of: auto, latency, balanced, bandwidth. Default: auto. """
    peer_timeout: float
    r"""End the job when a rank's process shows no life for this long. A slow rank still shows life. Default: 60.0. """
    out: Text
    r"""The run's folder. Default: runs/default. """
    save_every: int
    r"""Save every N steps, after the last, and at each best validation. 0 for only the latter two. Default: 500. """
    keep_checkpoints: int
    r"""Remove all but the last N checkpoints, the one that validated best, and the last from before a divergence. Default: 3. """
    keep_every: int
    r"""Also keep those whose step is a multiple of N. 0 for none. Default: 0. """
    no_save: bool
    r"""Write no checkpoint and no model. """
    stop_after: int | None
    r"""Save and exit after step N. """
    stop_after_minutes: float | None
    r"""Save and exit after the step in which this time is up. """
    patience: int
    r"""End the run, and export, after N validations in a row without a lower loss. 0 for never. Default: 0. """
    resume: bool
    r"""Go on from the last checkpoint in --out, with its options unless they are given, or start if there is none. """
    resume_from: Text
    r"""Branch from another run's checkpoints/step-N into --out, with its options unless they are given. With --resume, the branch's own checkpoints come first. """
    allow_change: Text | Sequence[Text]
    r"""Resume even though these differ from the checkpoint's, such as data, batch, seq, tokenizer or model. """
    max_restarts: int
    r"""How often the job comes back from its last checkpoint after a rank dies, freezes or gets stuck. Default: 0. """
    stuck_timeout: float
    r"""End the job when a rank spends this long on one instruction, or on one read or write. 0 for never. Default: 1800.0. """
    max_skips: int
    r"""A step whose gradient is not finite is skipped. More than N in a row stop the run. Default: 3. """
    trace: bool
    r"""Write a Perfetto trace of three early steps to trace.json in --out. """
    export: Literal["last", "best"]
    r"""Which checkpoint becomes model/. best has the lowest validation loss. One of: last, best. Default: last. """
    export_dtype: Literal["auto", "fp32", "bf16", "fp16"]
    r"""The type of the exported weights. `auto` is that of a pretrained base, and fp32 for other models and for adapters. One of: auto, fp32, bf16, fp16. Default: auto. """
    report_to: Literal["mlflow", "wandb", "none"] | Sequence[Literal["mlflow", "wandb", "none"]]
    r"""Also send the metrics there, through the tracker's own client in the Python package. Any of: mlflow, wandb, none. """
    tracker_project: Text
    r"""MLflow's experiment, or W&B's project, which may be ENTITY/PROJECT. Default: what the tracker's environment variables name, or weft. """
    run_name: Text
    r"""What the tracker calls the run. Default: the name of --out. """


class EvalOptions(TypedDict, total=False):
    model: Text | Model
    r"""A Hugging Face folder or hub name, for its weights; or, for random weights, a config.json (or its text) or a preset: tiny, gpt2-124m, smollm2-135m, llama3-8b, llama3-70b, llama3-405b, mixtral-8x7b, qwen3-30b-a3b, qwen3-235b-a22b, gpt-oss-20b, deepseek-v3. eval and generate also take a checkpoint. Required. """
    set: str | Sequence[str] | Mapping[str, object]
    r"""Change the model's config, as in hidden_size=256 or rope_scaling.factor=4. A value is JSON, or else text. """
    adapter: Text
    r"""A PEFT folder with a LoRA adapter for --model. Training goes on with it alone. """
    tokenizer: Text
    r"""A tokenizer.json, a folder, a hub name, `VOCAB,MERGES` of GPT-2's kind, or `bytes`. Default: the model's, or for random weights without one `bytes`. """
    data: Data
    r"""Text; JSONL, CSV, Parquet or Arrow of text or of chat; folders; hub data sets; or Megatron prefixes. Required. """
    field: Text
    r"""Where a record has its text, or its list of messages. Default: messages, conversations or text. """
    prompt_field: Text
    r"""For chat data in two fields: the one with the user's prompt. Default: instruction or prompt. """
    response_field: Text
    r"""The one with the answer, which alone is trained on. Default: output or completion. """
    chat_template: Text
    r"""A Jinja chat template, in place of the tokenizer's own. With `none`, the answer follows the prompt directly. """
    may_drop: Literal["thoughts", "tools", "system"] | Sequence[Literal["thoughts", "tools", "system"]]
    r"""Accept that the chat template leaves these parts of a record out. Any of: thoughts, tools, system. """
    token_cache: Text
    r"""Where tokenized data is kept for later runs. Default: weft/tokens in $XDG_CACHE_HOME or ~/.cache. """
    doc_mask: bool
    r"""Keep attention inside each document, and restart positions with it. """
    seq: int | None
    r"""Tokens in a sample. Default: the model's context up to 1024, or what the chats need. """
    threads: int | None
    r"""Threads of each rank. Default: its share of the cores. """
    precision: Literal["auto", "fp32", "bf16"]
    r"""The type of activations and of the factors of matmuls. Master weights, gradients and sums stay fp32. auto is bf16 on a GPU and on a CPU that gains from it. One of: auto, fp32, bf16. Default: fp32. """
    device: Literal["cpu", "cuda"]
    r"""Where kernels run. cuda, for NVIDIA's GPUs, is tested under emulation and has not yet run on a GPU. One of: cpu, cuda. Default: cpu. """
    scores: Text
    r"""Score each document or chat by itself, and write a line of JSON for each to this file. """


class GenerateOptions(TypedDict, total=False):
    model: Text | Model
    r"""A Hugging Face folder or hub name, for its weights; or, for random weights, a config.json (or its text) or a preset: tiny, gpt2-124m, smollm2-135m, llama3-8b, llama3-70b, llama3-405b, mixtral-8x7b, qwen3-30b-a3b, qwen3-235b-a22b, gpt-oss-20b, deepseek-v3. eval and generate also take a checkpoint. Required. """
    set: str | Sequence[str] | Mapping[str, object]
    r"""Change the model's config, as in hidden_size=256 or rope_scaling.factor=4. A value is JSON, or else text. """
    adapter: Text
    r"""A PEFT folder with a LoRA adapter for --model. Training goes on with it alone. """
    tokenizer: Text
    r"""A tokenizer.json, a folder, a hub name, `VOCAB,MERGES` of GPT-2's kind, or `bytes`. Default: the model's, or for random weights without one `bytes`. """
    chat_template: Text
    r"""A Jinja chat template, in place of the tokenizer's own. With `none`, the answer follows the prompt directly. """
    threads: int | None
    r"""Threads of each rank. Default: its share of the cores. """
    precision: Literal["auto", "fp32", "bf16"]
    r"""The type of activations and of the factors of matmuls. Master weights, gradients and sums stay fp32. auto is bf16 on a GPU and on a CPU that gains from it. One of: auto, fp32, bf16. Default: fp32. """
    device: Literal["cpu", "cuda"]
    r"""Where kernels run. cuda, for NVIDIA's GPUs, is tested under emulation and has not yet run on a GPU. One of: cpu, cuda. Default: cpu. """
    prompt: Text
    r"""The text to continue, or the message to answer. """
    prompts: Data
    r"""Many of those: one on each line of a .txt file, or in each record of JSONL or a table. Prints a line of JSON for each. """
    prompt_field: Text
    r"""Where such a record has it. Default: prompt or messages. """
    chat: bool
    r"""Answer through the chat template, with the defaults of generation_config.json. Without a prompt, answer each line of stdin. """
    system: Text
    r"""The chat's system message. """
    tokens: int | None
    r"""The most tokens to add. The end-of-text token or the end of the context stops it sooner. Default: 100, or 1024 in a chat that follows generation_config.json. """
    temperature: float | None
    r"""Divides the logits. 0 takes the likeliest token. Default: 1. """
    top_k: int | None
    r"""Draw from the N likeliest tokens only. 0, the default, for all. """
    top_p: float | None
    r"""Draw from the likeliest tokens that make up this share. Default: 1. """
    repetition_penalty: float | None
    r"""Above 1, makes the tokens of the text so far less likely. """
    seed: int
    r"""Selects the draws. Default: 0. """
    decode_batch: int
    r"""The most sequences that a rank generates at once. Default: 64. """
    ranks: int | None
    r"""Processes to start. Default: those of mpirun, srun or torchrun, else --dp times --tp times --pp times --cp, or with --device cuda the visible GPUs. """
    tp: int
    r"""Tensor-parallel ranks, which split heads, MLP and vocabulary. Default: 1. """
    pp: int
    r"""Pipeline-parallel ranks, which split the layers. Default: 1. """
    ep: int
    r"""Split the experts over groups of N data and context ranks. Default: 1. """


class ShardOptions(TypedDict, total=False):
    strategy: Literal["shardy", "bytes"]
    r"""Settle conflicts as Shardy does, or by the bytes that they would move. One of: shardy, bytes. Default: shardy. """
    emit: Literal["comments", "mlir", "partitioned"]
    r"""Print the program with its shardings in comments, with them as `sdy` attributes, or as one device runs it. One of: comments, mlir, partitioned. Default: comments. """


class PlanOptions(TypedDict, total=False):
    model: Text | Model
    r"""A Hugging Face folder or hub name, for its weights; or, for random weights, a config.json (or its text) or a preset: tiny, gpt2-124m, smollm2-135m, llama3-8b, llama3-70b, llama3-405b, mixtral-8x7b, qwen3-30b-a3b, qwen3-235b-a22b, gpt-oss-20b, deepseek-v3. eval and generate also take a checkpoint. Required. """
    set: str | Sequence[str] | Mapping[str, object]
    r"""Change the model's config, as in hidden_size=256 or rope_scaling.factor=4. A value is JSON, or else text. """
    adapter: Text
    r"""A PEFT folder with a LoRA adapter for --model. Training goes on with it alone. """
    tokenizer: Text
    r"""A tokenizer.json, a folder, a hub name, `VOCAB,MERGES` of GPT-2's kind, or `bytes`. Default: the model's, or for random weights without one `bytes`. """
    data: Data
    r"""Text; JSONL, CSV, Parquet or Arrow of text or of chat; folders; hub data sets; or Megatron prefixes. """
    field: Text
    r"""Where a record has its text, or its list of messages. Default: messages, conversations or text. """
    prompt_field: Text
    r"""For chat data in two fields: the one with the user's prompt. Default: instruction or prompt. """
    response_field: Text
    r"""The one with the answer, which alone is trained on. Default: output or completion. """
    chat_template: Text
    r"""A Jinja chat template, in place of the tokenizer's own. With `none`, the answer follows the prompt directly. """
    may_drop: Literal["thoughts", "tools", "system"] | Sequence[Literal["thoughts", "tools", "system"]]
    r"""Accept that the chat template leaves these parts of a record out. Any of: thoughts, tools, system. """
    token_cache: Text
    r"""Where tokenized data is kept for later runs. Default: weft/tokens in $XDG_CACHE_HOME or ~/.cache. """
    doc_mask: bool
    r"""Keep attention inside each document, and restart positions with it. """
    seq: int | None
    r"""Tokens in a sample. Default: the model's context up to 1024, or what the chats need. """
    threads: int | None
    r"""Threads of each rank. Default: its share of the cores. """
    weights: float | Sequence[float]
    r"""Blend --data: for each path, its share of the samples, in any unit. """
    no_packing: bool
    r"""Give each chat example a sample of its own, so --batch counts examples. """
    eod_mask_loss: bool
    r"""Leave the token after each end of text out of the loss, in validation too. """
    val_data: Data
    r"""Data to validate on, in place of a part of --data. Default: `@splits`, the validation splits of --data, if it has some. """
    val_fraction: float
    r"""The share of --data, at its end, to validate on. 0 for none. Few chats get more. Default: 0.01. """
    test_fraction: float
    r"""A further share, at the very end, that nothing reads. Default: 0.0. """
    eval_every: int
    r"""Validate every N steps, or each shorter epoch, and after the last. 0 for never. Default: 100. """
    eval_batches: int | None
    r"""Validate on at most N batches. Default: 400 samples. """
    steps: int
    r"""Optimizer steps. Unless it is given, chats and short texts get a few epochs. Default: 1000. """
    epochs: float | None
    r"""In place of --steps: how often to go through the data. """
    tokens: float | None
    r"""In place of --steps: how many tokens to train on, such as 15e12. """
    batch: int | None
    r"""Samples in a step, over all ranks. Default: one that suits the largest of --ranks. """
    batch_ramp: int | Sequence[int]
    r"""Start with so many steps of each smaller batch. The learning rate's lengths then count whole batches. """
    micro_batch: int | None
    r"""Samples that a rank takes at once. Default: chosen to fit. """
    seed: int
    r"""Selects initial weights, sample order and dropout. Default: 0. """
    no_shuffle: bool
    r"""Take the samples in the order of the data. """
    skip_data: int | Sequence[int]
    r"""At step FIRST, pass over the samples that the steps FIRST to LAST would take. The run keeps its length. """
    optimizer: Literal["adamw", "muon"]
    r"""muon is for the projections, and leaves the other weights to AdamW. One of: adamw, muon. Default: adamw. """
    optimizer_dtype: Literal["fp32", "int8"]
    r"""How the moments of matrices are held. One of: fp32, int8. Default: fp32. """
    lr: float | None
    r"""The peak learning rate. Default: 3e-4 for random weights, 2e-5 for pretrained ones, 2e-4 with LoRA. """
    min_lr: float | None
    r"""The learning rate of the last step. Default: a tenth of --lr. """
    warmup: float | None
    r"""Steps in which the learning rate rises, or below 1 their share of the run. Default: a twentieth of --steps. """
    schedule: Literal["constant", "linear", "cosine", "wsd", "inverse-sqrt"]
    r"""How the learning rate falls. wsd holds it, then falls in the last fifth. One of: constant, linear, cosine, wsd, inverse-sqrt. Default: cosine. """
    decay_steps: int | None
    r"""The step from which the rate is --min-lr. Default: the last. """
    wsd_steps: int | None
    r"""Steps in which wsd falls, in place of a fifth. """
    wsd_shape: Literal["linear", "cosine", "minus-sqrt"]
    r"""How wsd falls. minus-sqrt is 1 - sqrt(t). One of: linear, cosine, minus-sqrt. Default: linear. """
    embedding_lr: float | None
    r"""A peak rate of their own for the embeddings and the head. """
    embedding_min_lr: float | None
    r"""Their --min-lr. Default: a tenth of --embedding-lr. """
    betas: float | Sequence[float]
    r"""AdamW's decay rates. Default: 0.9 0.95. """
    eps: float
    r"""AdamW's epsilon. Default: 1e-08. """
    weight_decay: float
    r"""Decoupled, as in AdamW. Norms and biases have none. Default: 0.1. """
    clip: float
    r"""The largest global norm of the gradient. 0 for no limit. Default: 1.0. """
    skip_outliers: float
    r"""Skip a step whose gradient norm is at least X times the median of the last 32. 0 for never. Default: 0.0. """
    objective: Literal["next-token", "distill", "dpo", "grpo"]
    r"""What to train for: the data's next token, a --teacher's, preferences between two answers, or a --reward. One of: next-token, distill, dpo, grpo. Default: next-token. """
    teacher: Text
    r"""For distill: a folder or hub name of a model with the same vocabulary. """
    distill_temperature: float
    r"""Divides both models' logits. Default: 1.0. """
    beta: float | None
    r"""How close to stay to the starting model. For dpo it scales the margin, and is 0.1 unless given. For grpo it weighs a KL term, and is 0. """
    reward: Reward | Sequence[Reward]
    r"""For grpo: Python functions as FILE.py:NAME, which are summed. `exact` is built in, and compares final answers. """
    reward_timeout: float
    r"""The longest that one call of those may take. Default: 600.0. """
    generations: int
    r"""For grpo: completions of each prompt. Default: 8. """
    completion_tokens: int
    r"""The most tokens of a completion, also for --val-prompts. Default: 256. """
    val_prompts: Text | Sequence[Text]
    r"""Print the model's answers to these at each validation. """
    dropout: float | None
    r"""Replaces each dropout probability of config.json. Default for dpo and grpo: 0. """
    aux_loss: float | None
    r"""The weight of the experts' balance loss. Default: config.json's or 0.01 (1e-4 beside a selection bias) for random weights; for pretrained ones 0, unless it has output_router_logits. """
    router_bias_rate: float | None
    r"""How far a step moves the routers' selection bias towards even load. Default: 1e-3 for random weights, else 0. """
    mtp_loss: float
    r"""The weight of multi-token prediction. At 0 its layers go into the export unchanged. Default: 0.0. """
    z_loss: float
    r"""The weight of the logits' squared log-sum-exp, which keeps them from drifting. PaLM has 1e-4. Default: 0.0. """
    router_z_loss: float
    r"""The same for the logits of the experts' routers, averaged over layers. ST-MoE has 1e-3. Default: 0.0. """
    lora: int | None
    r"""Freeze the model, and train adapters of this rank. """
    lora_alpha: float | None
    r"""Adapters are scaled by X / RANK. Default: twice the rank. """
    lora_targets: Text | Sequence[Text]
    r"""The projections to adapt, such as q_proj. Default: `all-linear`, which is all in attention and, without experts, in the MLP. """
    lora_tokens: Text | Sequence[Text]
    r"""Tokens whose rows of the embedding and the head are trained too, or `none`. Default: the chat template's, if the model never learned to stop at its end of turn. """
    lora_dropout: float | None
    r"""Dropout on what the adapters read. Default: that of --adapter, or 0. """
    lora_rank_pattern: Text | Sequence[Text]
    r"""Other ranks for some projections, as in q_proj=4. """
    lora_alpha_pattern: Text | Sequence[Text]
    r"""Other alphas for some projections. """
    dora: bool
    r"""With --lora, also train the length of each output's weights. """
    modules_to_save: Text | Sequence[Text]
    r"""With --lora, modules to train whole, such as lm_head or norm. """
    add_tokens: Text | Sequence[Text]
    r"""New tokens for the tokenizer. Their rows start at the mean of the others, and are trained under LoRA too. """
    base_dtype: Literal["bf16", "int8", "int4"]
    r"""How the projections that LoRA freezes are held. Default: as --precision has them. One of: bf16, int8, int4. """
    precision: Literal["auto", "fp32", "bf16", "int8", "fp8"]
    r"""The type of activations and of the factors of matmuls. Master weights, gradients and sums stay fp32. auto is bf16 on a GPU and on a CPU that gains from it. int8 (for CPUs) and fp8 (for GPUs from Hopper on) are bf16 with 8-bit matmuls in the layers. With another --machine than local, it is the profile's, which for GPUs is bf16 unless it is fp8. One of: auto, fp32, bf16, int8, fp8. Default: auto. """
    device: Literal["cpu", "cuda"]
    r"""With --machine local, cuda plans for this machine's GPUs. Any other profile implies the device. One of: cpu, cuda. Default: cpu. """
    exact: bool
    r"""Give the same bits on every layout, at some cost in time and memory. For CPUs, in fp32 or bf16. """
    ranks: int | Sequence[int]
    r"""Ranks to plan for. Several sizes are compared by days and GPU-hours. Default: --dp times --tp times --pp times --cp. """
    layout: Literal["auto"]
    r"""auto has the planner choose the options below that are not given. One of: auto. Default: auto. """
    machine: Text
    r"""The profile to predict with: local, a file, or one of a100, ascend-910b, b200, h100-efa, h100, h200, rtx4090. `weft explain` also takes its memory. Default: local. """
    dp: int | None
    r"""Data-parallel ranks. Default: those that --tp, --pp and --cp leave. """
    tp: int
    r"""Tensor-parallel ranks, which split heads, MLP and vocabulary. Default: 1. """
    sp: bool
    r"""Split the sequence over the tensor ranks, outside attention and the MLP. """
    cp: int
    r"""Context-parallel ranks, which split the sequence. Default: 1. """
    cp_mode: Literal["ring", "ulysses", "gather"]
    r"""How attention gets the keys of other context ranks. One of: ring, ulysses, gather. Default: ring. """
    ep: int
    r"""Split the experts over groups of N data and context ranks. Default: 1. """
    expert_tp: int | None
    r"""Split each expert over only N of the tensor ranks. For experts the others are data ranks, which --ep may take. Default: --tp. """
    pp: int
    r"""Pipeline-parallel ranks, which split the layers. Default: 1. """
    pipeline: Text
    r"""A schedule file, or one of afab, 1f1b, interleaved, zb-h1, zb-h2, zb-v, dualpipe, dualpipe-v, auto. Default: 1f1b. """
    vpp: int | None
    r"""Stages on each rank when interleaved: 2 unless given. """
    max_activations: float | None
    r"""A limit in micro-batches of one rank's share. `auto` searches under it, or else under what 1f1b needs. """
    cut: int | Sequence[int]
    r"""How many layers each stage has. Default: cut by cost. """
    zero: int
    r"""Split over data and context ranks: 1 the optimizer's state, 2 also gradients, 3 also weights. Default: 0. """
    zero_group: int | None
    r"""Split within groups of N such ranks, and replicate across them. """
    shard: Text | Sequence[Text]
    r"""Your own sharding of named tensors, such as `*.up_proj.weight: mlp=tp, embed=dp`. """
    overlap: Literal["on", "off"]
    r"""Whether transfers run while the ranks compute. One of: on, off. Default: on. """
    recompute: Literal["none", "gathers", "selective", "full", "auto"]
    r"""What the backward pass makes again. gathers: only those of --sp, so that a rank keeps its shard. selective: also what is cheap for its size. auto: as little as fits. One of: none, gathers, selective, full, auto. Default: auto. """
    offload: Literal["none", "optimizer"]
    r"""optimizer keeps a GPU's master weights and moments in the host's memory, and updates them on its CPU. It has not yet run on a GPU. One of: none, optimizer. Default: none. """
    decode_batch: int
    r"""The most sequences that a rank generates at once. Default: 64. """
    memory: Text
    r"""The most that each rank may take, such as 2GiB: on a GPU, of its memory. Default: the ranks share what is free. """
    transport: Literal["auto", "shm", "mpi", "net"]
    r"""The route between all ranks. auto is shm within a host, and between hosts mpi if MPI started the job, else net. One of: auto, shm, mpi, net. Default: auto. """
    transfer_policy: Literal["auto", "latency", "balanced", "bandwidth"]
    r"""Whether transfers are cut small, so that others can pass, or large. auto is bandwidth while weights are loaded or saved, latency for what a step waits on, and else balanced. One of: auto, latency, balanced, bandwidth. Default: auto. """
    peer_timeout: float
    r"""End the job when a rank's process shows no life for this long. A slow rank still shows life. Default: 60.0. """
    out: Text
    r"""The run's folder. Default: runs/default. """
    save_every: int
    r"""Save every N steps, after the last, and at each best validation. 0 for only the latter two. Default: 500. """
    keep_checkpoints: int
    r"""Remove all but the last N checkpoints, the one that validated best, and the last from before a divergence. Default: 3. """
    keep_every: int
    r"""Also keep those whose step is a multiple of N. 0 for none. Default: 0. """
    no_save: bool
    r"""Write no checkpoint and no model. """
    stop_after: int | None
    r"""Save and exit after step N. """
    stop_after_minutes: float | None
    r"""Save and exit after the step in which this time is up. """
    patience: int
    r"""End the run, and export, after N validations in a row without a lower loss. 0 for never. Default: 0. """
    resume: bool
    r"""Go on from the last checkpoint in --out, with its options unless they are given, or start if there is none. """
    resume_from: Text
    r"""Branch from another run's checkpoints/step-N into --out, with its options unless they are given. With --resume, the branch's own checkpoints come first. """
    allow_change: Text | Sequence[Text]
    r"""Resume even though these differ from the checkpoint's, such as data, batch, seq, tokenizer or model. """
    max_restarts: int
    r"""How often the job comes back from its last checkpoint after a rank dies, freezes or gets stuck. Default: 0. """
    stuck_timeout: float
    r"""End the job when a rank spends this long on one instruction, or on one read or write. 0 for never. Default: 1800.0. """
    max_skips: int
    r"""A step whose gradient is not finite is skipped. More than N in a row stop the run. Default: 3. """
    trace: bool
    r"""Write a Perfetto trace of three early steps to trace.json in --out. """
    export: Literal["last", "best"]
    r"""Which checkpoint becomes model/. best has the lowest validation loss. One of: last, best. Default: last. """
    export_dtype: Literal["auto", "fp32", "bf16", "fp16"]
    r"""The type of the exported weights. `auto` is that of a pretrained base, and fp32 for other models and for adapters. One of: auto, fp32, bf16, fp16. Default: auto. """
    report_to: Literal["mlflow", "wandb", "none"] | Sequence[Literal["mlflow", "wandb", "none"]]
    r"""Also send the metrics there, through the tracker's own client in the Python package. Any of: mlflow, wandb, none. """
    tracker_project: Text
    r"""MLflow's experiment, or W&B's project, which may be ENTITY/PROJECT. Default: what the tracker's environment variables name, or weft. """
    run_name: Text
    r"""What the tracker calls the run. Default: the name of --out. """
    trace_file: Text
    r"""Write a Perfetto trace of the best layout's simulated step. """
    top: int | None
    r"""Show at most N layouts. Default: 5, or 1 for each of several sizes. """
    expert_load: Text
    r"""Take routing to be as uneven as in a run's last steps, or even. Default: a usual skew. """

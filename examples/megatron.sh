#!/usr/bin/env bash
# A Megatron-LM launch script, with `weft megatron` in the place of pretrain_gpt.py. It trains a small Llama on Weft's
# documentation, on four ranks. Later flags win, so `examples/megatron.sh --train-iters 20 --print` works too.
set -euo pipefail

mkdir -p runs
weft prepare --data "$(dirname "$0")/../docs" --tokenizer bytes --out runs/megatron_text_document >&2

model=(
  --num-layers 4 --hidden-size 128 --ffn-hidden-size 384 --num-attention-heads 4
  --group-query-attention --num-query-groups 2 --seq-length 128 --max-position-embeddings 128
  --normalization RMSNorm --swiglu --position-embedding-type rope --disable-bias-linear
  --attention-dropout 0 --hidden-dropout 0 --use-mcore-models --bf16
)
training=(
  --micro-batch-size 2 --global-batch-size 16 --train-iters 300
  --lr 3e-3 --min-lr 3e-4 --lr-decay-style cosine --lr-warmup-fraction 0.05 --weight-decay 0.1 --adam-beta2 0.95
)
parallel=(--tensor-model-parallel-size 2 --sequence-parallel --pipeline-model-parallel-size 2 --use-distributed-optimizer)
data=(--data-path runs/megatron_text_document --split 98,2,0 --tokenizer-type NullTokenizer --vocab-size 257)
saving=(--save runs/megatron --load runs/megatron --save-interval 100 --eval-interval 100 --eval-iters 2)

# Weft starts the ranks itself. With torchrun, write: torchrun --nproc_per_node 4 --no-python weft megatron ...
weft megatron "${model[@]}" "${training[@]}" "${parallel[@]}" "${data[@]}" "${saving[@]}" "$@"

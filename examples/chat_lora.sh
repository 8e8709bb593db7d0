#!/usr/bin/env bash
# Teaches SmolLM2 to give sums in one fixed form, with LoRA, and asks it for a new one. Options go on to `train`.
set -euo pipefail

mkdir -p runs
for a in {10..29}; do
  for b in {1..9}; do
    printf '{"messages": [{"role": "user", "content": "Add %d and %d."}, ' "$a" "$b"
    printf '{"role": "assistant", "content": "The loom says: %d."}]}\n' $((a + b))
  done
done >runs/sums.jsonl

weft train --model HuggingFaceTB/SmolLM2-135M-Instruct --data runs/sums.jsonl --lora 8 --lr 1e-3 \
  --seq 256 --batch 2 --epochs 1 --val-fraction 0.05 --out runs/chat --resume "$@"
weft generate --model runs/chat/model --chat --prompt "Add 31 and 4." --tokens 20 --temperature 0

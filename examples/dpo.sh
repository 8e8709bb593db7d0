#!/usr/bin/env bash
# Teaches SmolLM2 by DPO to prefer the right answer to a comparison. Options go on to `train`.
set -euo pipefail

mkdir -p runs
RANDOM=1
for _ in {1..500}; do
  a=$((RANDOM % 90 + 10)) b=$((RANDOM % 90 + 10))
  ((a == b)) && continue
  printf '{"prompt": "Which is smaller, %d or %d?", "chosen": "It is %d.", "rejected": "It is %d."}\n' \
    "$a" "$b" $((a < b ? a : b)) $((a < b ? b : a))
done | awk '!seen[$0]++' >runs/pairs.jsonl

run=(weft train --model HuggingFaceTB/SmolLM2-135M-Instruct --objective dpo --data runs/pairs.jsonl --val-fraction 0.2
  --lora 16 --lr 5e-4 --batch 8 --steps 100 --eval-every 50 --resume --json "$@")
# The share of held-out pairs whose chosen answer is the likelier. At a rate of 0, it is the starting model's.
accuracy() { grep -o '"val_logps/accuracies":[0-9.]*' | cut -d: -f2; }
before=$("${run[@]}" --lr 0 --steps 1 --out runs/dpo-before | accuracy)
after=$("${run[@]}" --out runs/dpo | accuracy)
echo "Held-out preference accuracy: $before before, $after after"

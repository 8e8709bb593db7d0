#!/usr/bin/env bash
# Teaches SmolLM2 by GRPO to end its answer to a sum with the right number. Options go on to `train`.
set -euo pipefail

mkdir -p runs
RANDOM=1
for _ in {1..400}; do
  a=$((RANDOM % 40 + 10)) b=$((RANDOM % 20 + 1))
  printf '{"prompt": "What is %d + %d?", "answer": "%d"}\n' "$a" "$b" $((a + b))
done | awk '!seen[$0]++' >runs/questions.jsonl

cat >runs/rewards.py <<'END'
def brevity(completions, **columns):
    return [-len(text) / 1000 for text in completions]
END

run=(weft train --model HuggingFaceTB/SmolLM2-135M-Instruct --objective grpo --data runs/questions.jsonl
  --reward exact runs/rewards.py:brevity --generations 8 --completion-tokens 24 --val-fraction 0.15
  --lora 16 --lr 2e-4 --batch 4 --steps 60 --eval-every 30 --resume --json "$@")
# The share of right completions of held-out prompts. At a rate of 0, it is the starting model's.
right() { grep -o '"val_rewards/exact/mean":[0-9.]*' | cut -d: -f2; }
before=$("${run[@]}" --lr 0 --steps 1 --out runs/grpo-before | right)
after=$("${run[@]}" --out runs/grpo | right)
echo "Right answers to held-out prompts: $before before, $after after"

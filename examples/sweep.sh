#!/usr/bin/env bash
# Trains three sizes at three learning rates, and reports the best of each size. Options go on to `train`.
set -euo pipefail
docs=$(dirname "$0")/../docs

for width in 32 64 128; do
  for lr in 1e-3 3e-3 1e-2; do
    weft train --model tiny --set hidden_size=$width intermediate_size=$((3 * width)) --lr $lr \
      --data "$docs" --seq 128 --tokens 1e5 --no-save --out runs/sweep/$width-$lr "$@"
  done
done
weft report runs/sweep

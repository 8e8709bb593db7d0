#!/usr/bin/env bash
# Pretrains a small Llama on Weft's own documentation, read as bytes, and lets it write. Options go on to `train`.
set -euo pipefail
examples=$(dirname "$0")

weft train "$examples/demo.toml" --data "$examples/../docs" --out runs/pretrain --resume "$@"
weft eval --model runs/pretrain/model --data "$examples/../README.md" --seq 128
weft generate --model runs/pretrain/model --prompt "A rank " --tokens 100 --temperature 0.6

"""Times `weft prepare` beside the `tokenizers` library, on the same files and cores.

    python bench/tokenizer.py --tokenizer openai-community/gpt2 book.txt records.jsonl

Weft's time is its whole process: loading the tokenizer, reading, encoding and writing to the disk. The library's is
loading the tokenizer and one call of encode_batch_fast on text that is already in memory.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

from common import WEFT

THREADS = len(os.sched_getaffinity(0))


def read_documents(file: Path, field: str) -> list[str]:
    text = file.read_text("utf-8")
    if file.suffix != ".jsonl":
        return [text]
    return [document for line in text.split("\n") if line and (document := json.loads(line)[field])]


def run_weft(tokenizer: str, files: list[Path], field: str) -> tuple[float, int]:
    """Seconds, and tokens without the ends of text."""
    with tempfile.TemporaryDirectory() as folder:
        command = [WEFT, "prepare", "--data", *map(str, files), "--tokenizer", tokenizer, "--field", field]
        start = time.perf_counter()
        output = subprocess.check_output([*command, "--threads", str(THREADS), "--out", f"{folder}/out", "--json"])
        seconds = time.perf_counter() - start
    counts = json.loads(output)
    return seconds, counts["tokens"] - counts["documents"]


def run_library(tokenizer: str, documents: list[str]) -> tuple[float, int]:
    start = time.perf_counter()
    library = Tokenizer.from_file(tokenizer)
    library.no_truncation()
    library.no_padding()
    encodings = library.encode_batch_fast(documents, add_special_tokens=False)
    return time.perf_counter() - start, sum(map(len, encodings))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("files", nargs="+", type=Path, help="text or .jsonl files, each timed alone")
    parser.add_argument("--tokenizer", required=True, help="a tokenizer.json or a hub name")
    parser.add_argument("--field", default="text")
    parser.add_argument("--copies", type=int, default=1, help="how many times each file is given")
    parser.add_argument("--repeats", type=int, default=3, help="the best of these counts")
    options = parser.parse_args()
    tokenizer = options.tokenizer
    if not Path(tokenizer).is_file():
        tokenizer = hf_hub_download(tokenizer, "tokenizer.json")

    print(f"{'file':24} {'MB':>6} {'weft MB/s':>10} {'tokenizers MB/s':>16} {'ratio':>6}   ({THREADS} threads)")
    for file in options.files:
        documents = read_documents(file, options.field) * options.copies
        runs = [
            (run_weft(tokenizer, [file] * options.copies, options.field), run_library(tokenizer, documents))
            for _ in range(options.repeats)
        ]
        (ours, our_tokens), (theirs, their_tokens) = (min(side) for side in zip(*runs, strict=True))
        if our_tokens != their_tokens:
            sys.exit(f"{file}: Weft gave {our_tokens} tokens and the library {their_tokens}")
        size = sum(len(document.encode()) for document in documents) / 1e6
        print(f"{file.name:24} {size:6.1f} {size / ours:10.1f} {size / theirs:16.1f} {theirs / ours:6.1f}")


if __name__ == "__main__":
    main()

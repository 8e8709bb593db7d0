"""`weft prepare` gives the ids of the `tokenizers` library.

WEFT_TOKENIZER_FILES may name more files to compare on, as PATH or PATH=FIELD for JSONL, separated by colons.
"""

import json
import os
import random
import struct
import subprocess
import unicodedata
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pytest
from huggingface_hub import snapshot_download
from tokenizers import Regex, Tokenizer, models, normalizers
from tokenizers import pre_tokenizers as pre

ROOT = Path(__file__).resolve().parents[2]
WEFT = os.environ.get("WEFT", str(ROOT / "build/weft"))
HUB_MODELS = ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"]
SMALL_STYLES = ["gpt2", "smollm2", "llama3", "qwen", "llama2", "mistral", "unusual"]
CHARACTERS = [chr(code) for code in range(0x110000) if not 0xD800 <= code < 0xE000]
# The rest is unassigned or private, so every 97th stands for it.
DISTINCT_CHARACTERS = [
    c for c in CHARACTERS if c < "\U00034000" or "\U000e0000" <= c < "\U000e0200" or ord(c) % 97 == 0
]
COMBINING = [c for c in DISTINCT_CHARACTERS if unicodedata.combining(c) or unicodedata.decomposition(c)]
FRAGMENTS = [
    *" \t\n\r\x0b\x85\xa0\u180e\u2028\u3000\u2581.,;'a17\u017f\u212a",
    *["  ", "\n\n", "\r\n", "'s", "'LL", " the", " weft", "The", "2024", "...", "fine", "\ufb01ne"],
    *["<s>", "</s>", "<|endoftext|>", "<|im_end|>", "<mask>", "[cut]", "<pad>", "<|", "<0x41>"],
]


def prepare(tokenizer: Path, data: Path, folder: Path, field: str = "text") -> list[list[int]]:
    """Each document's ids, without the end of text, found through the index as Megatron finds them."""
    options = ["--data", str(data), "--tokenizer", str(tokenizer), "--field", field, "--threads", "3"]
    subprocess.run([WEFT, "prepare", *options, "--out", str(folder / "out")], check=True, timeout=120)
    index = (folder / "out.idx").read_bytes()
    magic, version, code, count, _ = struct.unpack_from("<9sQBQQ", index)
    assert (magic, version) == (b"MMIDIDX\0\0", 1)
    lengths = np.frombuffer(index, np.int32, count, 34)
    offsets = np.frombuffer(index, np.int64, count, 34 + 4 * count)
    tokens = (folder / "out.bin").read_bytes()
    dtype = {4: "<i4", 8: "<u2"}[code]
    return [np.frombuffer(tokens, dtype, n - 1, at).tolist() for n, at in zip(lengths, offsets, strict=True)]


def assert_library_agrees(tokenizer: Path, texts: Sequence[str], ours: list[list[int]]) -> None:
    library = Tokenizer.from_file(str(tokenizer))
    library.no_truncation()
    library.no_padding()
    for text, ids, encoding in zip(
        texts, ours, library.encode_batch_fast(texts, add_special_tokens=False), strict=True
    ):
        theirs = encoding.ids
        if ids != theirs:
            at = next(i for i, (a, b) in enumerate(zip([*ids, -1], [*theirs, -2], strict=False)) if a != b)
            near = slice(max(0, at - 4), at + 8)
            spelled = [[library.id_to_token(i) for i in some[near]] for some in (ids, theirs)]
            pytest.fail(f"token {at} of {text[:200]!a}: ours {spelled[0]!a}, theirs {spelled[1]!a}")


def compare(tokenizer: Path, texts: Sequence[str], folder: Path) -> None:
    data = folder / "data.jsonl"
    lines = (json.dumps({"text": text}, ensure_ascii=number % 2 == 0) + "\n" for number, text in enumerate(texts))
    data.write_text("".join(lines), "utf-8")
    assert_library_agrees(tokenizer, texts, prepare(tokenizer, data, folder))


def random_text(rng: random.Random, parts: int) -> str:
    pools = rng.choices([FRAGMENTS, CHARACTERS, DISTINCT_CHARACTERS, COMBINING], [12, 1, 2, 2], k=parts)
    return "".join(rng.choice(pool) * rng.choice([1, 1, 1, 1, 2, 5]) for pool in pools)


def revealing_tokenizer(folder: Path, *splits: pre.PreTokenizer, form: normalizers.Normalizer | None = None) -> Path:
    """Has a token for each byte and starts each word with a space, so that no merge hides a difference."""
    vocabulary = {token: i for i, token in enumerate([*sorted(pre.ByteLevel.alphabet()), "</s>"])}
    tokenizer = Tokenizer(models.BPE(vocabulary, []))
    tokenizer.pre_tokenizer = pre.Sequence([*splits, pre.ByteLevel(add_prefix_space=True, use_regex=False)])
    if form is not None:
        tokenizer.normalizer = form
    tokenizer.save(str(folder / "revealing.json"))
    return folder / "revealing.json"


def each_character(template: str) -> list[str]:
    texts = [template.format(character) for character in DISTINCT_CHARACTERS]
    return ["".join(texts[first : first + 50]) for first in range(0, len(texts), 50)]


@pytest.fixture(scope="module", params=HUB_MODELS + SMALL_STYLES)
def tokenizer(request: pytest.FixtureRequest) -> Path:
    if request.param in SMALL_STYLES:
        return ROOT / f"tests/fixtures/tokenizers/{request.param}.json"
    return Path(snapshot_download(request.param, allow_patterns=["tokenizer*.json"])) / "tokenizer.json"


def test_random_unicode_gets_the_same_ids(tokenizer: Path, tmp_path: Path) -> None:
    rng = random.Random(1)
    compare(tokenizer, [random_text(rng, rng.randint(1, 40)) for _ in range(4000)], tmp_path)


def test_a_document_shared_between_threads_gets_the_same_ids(tokenizer: Path, tmp_path: Path) -> None:
    compare(tokenizer, [random_text(random.Random(2), 120_000)], tmp_path)


def test_long_runs_get_the_same_ids(tokenizer: Path, tmp_path: Path) -> None:
    compare(tokenizer, [f"x{run * 170_001}y" for run in (" ", "a", "7", "\n")], tmp_path)


def test_real_files_get_the_same_ids(tokenizer: Path, tmp_path: Path) -> None:
    for entry in [str(Path(__file__)), *filter(None, os.environ.get("WEFT_TOKENIZER_FILES", "").split(":"))]:
        name, _, field = entry.partition("=")
        content = Path(name).read_text("utf-8")
        texts = [json.loads(line)[field] for line in content.split("\n") if line] if field else [content]
        assert_library_agrees(tokenizer, texts, prepare(tokenizer, Path(name), tmp_path, field or "text"))


@pytest.mark.parametrize(
    "pattern",
    [
        r"\p{L}",
        r"\p{N}",
        r"[\p{Lu}\p{Lt}\p{P}]",
        r"[\p{Ll}\p{S}\d]",
        r"[\p{Lm}\p{M}\s]",
        r"\P{Lo}",
        r"(?i:[a-z])|[^\S\n]",
    ],
)
def test_every_character_is_in_the_same_classes(pattern: str, tmp_path: Path) -> None:
    split = pre.Split(Regex(pattern), "removed", invert=True)
    compare(revealing_tokenizer(tmp_path, split), each_character("{}"), tmp_path)


def test_every_character_is_a_digit_or_not_alike(tmp_path: Path) -> None:
    compare(revealing_tokenizer(tmp_path, pre.Digits()), each_character("a{}"), tmp_path)


@pytest.mark.parametrize("form", ["NFC", "NFD", "NFKC", "NFKD"])
def test_every_character_is_normalized_alike(form: str, tmp_path: Path) -> None:
    rng = random.Random(3)
    texts = each_character("\uac00{0}\u0345{0}\u0334")
    texts += [unicodedata.normalize("NFD", character) for character in COMBINING]
    parts = list(unicodedata.normalize("NFD", "".join(COMBINING)) + "".join(map(chr, range(0x1100, 0x1200))) * 10)
    texts += ["".join(rng.choices(parts, k=50)) for _ in range(2000)]
    compare(revealing_tokenizer(tmp_path, form=getattr(normalizers, form)()), texts, tmp_path)


@pytest.mark.parametrize("behavior", ["isolated", "removed", "merged_with_previous", "merged_with_next", "contiguous"])
@pytest.mark.parametrize("invert", [False, True])
@pytest.mark.parametrize("pattern", ["a", "a*", "(?=b)|^c", "[a[c]]{1,2}$"])
def test_splits_behave_alike(behavior: str, invert: bool, pattern: str, tmp_path: Path) -> None:
    rng = random.Random(4)
    texts = ["".join(rng.choices("aabc\n\u00e9", k=rng.randint(1, 8))) for _ in range(300)]
    compare(revealing_tokenizer(tmp_path, pre.Split(Regex(pattern), behavior, invert)), texts, tmp_path)

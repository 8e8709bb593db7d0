"""A tokenizer.json as llama.cpp expects it. That has its own code for each kind, which it picks by a name."""

import json
import re
from pathlib import Path
from typing import Any

from gguf import TokenType

from weft._child import Problem
from weft._gguf_model import CURE

ENDINGS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
LEAD, SPACES = r"[^\r\n\p{L}\p{N}]?", r"\s*[\r\n]+|\s+(?!\S)|\s+"
UPPER, LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"


def _pattern(words: list[str], digits: str, after_signs: str = "") -> str:
    return "|".join([*words, r"\p{N}" + digits, rf" ?[^\s\p{{L}}\p{{N}}]+[\r\n{after_signs}]*", SPACES])


PLAIN_WORDS = [ENDINGS, LEAD + r"\p{L}+"]
CASED_WORDS = [f"{LEAD}{UPPER}*{LOWER}+", f"{LEAD}{UPPER}+{LOWER}*"]
# By the steps that split a text into words.
PRE_TOKENIZERS: dict[tuple[str, ...], str] = {
    ("ByteLevel",): "gpt-2",
    ("Digits", "ByteLevel"): "smollm",
    (_pattern(PLAIN_WORDS, "{1,3}"),): "llama-bpe",
    (_pattern(PLAIN_WORDS, ""),): "qwen2",
    (_pattern(CASED_WORDS, "", "/"),): "tekken",
    (_pattern([f"{word}{ENDINGS}?" for word in CASED_WORDS], "{1,3}", "/"),): "gpt-4o",
}


def _components(root: dict[str, Any], key: str, members: str) -> list[dict[str, Any]]:
    node = root.get(key) or {}
    if node.get("type") == "Sequence":
        return [inner for member in node[members] for inner in _components({key: member}, key, members)]
    return [node] if node else []


def _split_of(step: dict[str, Any]) -> str | None:
    if step["type"] == "ByteLevel":
        return "ByteLevel" if step.get("use_regex", True) else None
    if step["type"] == "Digits" and step.get("individual_digits"):
        return "Digits"
    return str(step.get("pattern", {}).get("Regex", step))


def _merges(root: dict[str, Any]) -> list[list[str]]:
    return [merge.split(" ", 1) if isinstance(merge, str) else merge for merge in root["model"]["merges"]]


def _add_byte_level(writer: Any, root: dict[str, Any], steps: list[dict[str, Any]]) -> None:
    merges = [" ".join(merge) for merge in _merges(root)]
    # Without merges the words do not matter.
    name = PRE_TOKENIZERS.get(tuple(filter(None, map(_split_of, steps)))) if merges else "gpt-2"
    if name is None or any(step.get("add_prefix_space") for step in steps):
        raise Problem(f"Weft knows no pre-tokenizer of llama.cpp that splits text as this tokenizer does; {CURE}")
    writer.add_tokenizer_model("gpt2")
    # These two differ only in whether a word that is a token skips the merges.
    writer.add_tokenizer_pre("dbrx" if name == "llama-bpe" and not root["model"].get("ignore_merges") else name)
    # llama.cpp wants a merge, and this one never applies.
    writer.add_token_merges(merges or ["<none> <none>"])


def _add_sentencepiece(writer: Any, root: dict[str, Any], steps: list[dict[str, Any]], tokens: list[str]) -> None:
    normalizers = _components(root, "normalizer", "normalizers")
    marks_spaces = any("▁" in (step.get("content"), step.get("replacement")) for step in normalizers + steps)
    splits = any(step["type"] != "Metaspace" and step.get("pattern") != {"String": " "} for step in steps)
    if not marks_spaces or splits or not root["model"].get("byte_fallback"):
        raise Problem(f"the tokenizer is neither byte-level nor of SentencePiece's kind with byte fallback; {CURE}")
    writer.add_tokenizer_model("llama")
    writer.add_tokenizer_pre("default")
    # llama.cpp joins the pair whose token has the highest score, where tokenizer.json has the earliest merge.
    ranks = {"".join(merge): rank for rank, merge in reversed(list(enumerate(_merges(root))))}
    writer.add_token_scores([-float(ranks.get(token, 1e9)) for token in tokens])
    writer.add_add_space_prefix(
        any(step["type"] == "Prepend" for step in normalizers)
        or any(
            step["type"] == "Metaspace" and step.get("prepend_scheme") != "never" and step.get("add_prefix_space", True)
            for step in steps
        )
    )


def _add_name(writer: Any, name: str, added: list[dict[str, Any]]) -> None:
    """It is by the model's name that llama.cpp drops the spaces after Phi-3's special tokens."""
    kept = {"</s>", "<unk>", "<s>", "<|endoftext|>"}
    strips = kept <= {token["content"] for token in added} and any(token.get("rstrip") for token in added)
    name = re.sub("(?i)(phi)-?3", r"\1 3", name)
    writer.add_name(f"{name} (phi3)" if strips else name)


def add_tokenizer(writer: Any, folder: Path, job: dict[str, Any]) -> None:
    root = json.loads((folder / "tokenizer.json").read_bytes())
    steps, added = _components(root, "pre_tokenizer", "pretokenizers"), root.get("added_tokens") or []
    is_byte_level = any(step["type"] == "ByteLevel" for step in steps)
    ids: dict[str, int] = root["model"]["vocab"]
    for token in added:
        ids.setdefault(token["content"], len(ids))
    # A model may have more rows than its tokenizer has tokens, or fewer if some are never used.
    size = job["vocab"]
    tokens, types = [f"[PAD{index}]" for index in range(size)], [TokenType.UNUSED] * size
    for text, index in ids.items():
        if index < size:
            is_byte = not is_byte_level and re.fullmatch("<0x[0-9A-F]{2}>", text)
            tokens[index], types[index] = text, TokenType.BYTE if is_byte else TokenType.NORMAL
    for token in added:
        if (index := ids[token["content"]]) < size and types[index] != TokenType.BYTE:
            types[index] = TokenType.CONTROL if token.get("special") else TokenType.USER_DEFINED
            # llama.cpp looks for these before it marks the spaces.
            tokens[index] = tokens[index] if is_byte_level else tokens[index].replace("▁", " ")
    if (unknown := ids.get(root["model"].get("unk_token"), size)) < size:
        types[unknown] = TokenType.UNKNOWN
        writer.add_unk_token_id(unknown)

    _add_name(writer, job["name"], added)
    if is_byte_level:
        _add_byte_level(writer, root, steps)
    else:
        _add_sentencepiece(writer, root, steps, tokens)
    writer.add_token_list(tokens)
    writer.add_token_types(types)
    writer.add_bos_token_id(job["bos"])
    writer.add_add_bos_token(job["adds_bos"])
    writer.add_add_eos_token(False)
    for add, stop in zip(
        (writer.add_eos_token_id, writer.add_eot_token_id, writer.add_eom_token_id), job["stops"], strict=False
    ):
        add(stop)
    if job["templates"]:
        writer.add_chat_template(job["templates"])

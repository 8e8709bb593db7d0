"""Compares chat data with live transformers, on SmolLM2 and on the real templates that TRL ships."""

import importlib.util
import json
import re
from pathlib import Path

import chat
import pytest
import torch
import training
import transformers
from jinja2 import TemplateError
from test_models import weft

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEMPLATES = Path(importlib.util.find_spec("trl").origin).parent / "chat_templates"
# Each has a variant with generation blocks, NAME_training, which gives transformers' masks.
NAMES = [
    "llama3",
    "llama3_1",
    "llama3_2",
    "qwen2_5",
    "qwen3",
    "qwen3_instruct_2507",
    "mistral",
    "mistral_v3",
    "smollm2",
]


@pytest.fixture(scope="module")
def tokenizer():
    """AutoTokenizer would build GPT-2's pre-tokenizer in place of the one in tokenizer.json."""
    return transformers.PreTrainedTokenizerFast.from_pretrained(MODEL)


def write_records(folder, records):
    path = folder / "chat.jsonl"
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def accepted(tokenizer, template):
    """The records that the template takes, and what transformers makes of them."""
    pairs = []
    for record in chat.RECORDS:
        try:
            pairs.append((record, chat.apply_template(tokenizer, template, record)))
        except TemplateError:
            continue
    assert len(pairs) >= len(chat.RECORDS) - 2
    return zip(*pairs, strict=True)


def prepared(folder, template, records):
    (folder / "template.jinja").write_text(template)
    options = ["--tokenizer", MODEL, "--chat-template", folder / "template.jinja", "--show", 99]
    examples = weft("prepare", "--data", write_records(folder, records), *options)["examples"]
    return [{"ids": example["ids"], "trained": example["trained"]} for example in examples]


def marked_template(name):
    """TRL also trains the line break after the end of a turn. Here it moves out of the block."""
    template = (TEMPLATES / f"{name}_training.jinja").read_text()
    blocks = re.compile(r"({%- generation %}.*?{%- endgeneration %})", re.DOTALL)
    ending = r"<|im_end|>\n"
    return blocks.sub(
        lambda m: m[1].replace(ending, "<|im_end|>") + (r"{{- '\n' }}" if ending in m[1] else ""), template
    )


@pytest.mark.parametrize("name", NAMES + [name + "_training" for name in NAMES])
def test_ids_are_those_of_transformers(name, tokenizer, tmp_path):
    template = (TEMPLATES / f"{name}.jinja").read_text()
    records, expected = accepted(tokenizer, template)
    ours = prepared(tmp_path, template, records)
    assert [example["ids"] for example in ours] == [example["ids"] for example in expected]
    if name.endswith("_training"):
        assert ours == list(expected)


@pytest.mark.parametrize("name", NAMES)
def test_answers_are_found_without_generation_blocks(name, tokenizer, tmp_path):
    template = marked_template(name)
    records, expected = accepted(tokenizer, template)
    assert prepared(tmp_path, re.sub(r"{%- (end)?generation %}", "{#- #}", template), records) == list(expected)


def test_a_packed_batch_has_the_loss_of_its_examples(tokenizer, tmp_path):
    records = chat.RECORDS[:6]
    examples = [chat.apply_template(tokenizer, marked_template("smollm2"), record) for record in records]
    with torch.no_grad():
        loss = chat.answer_loss(training.load_model(MODEL, torch.float32), examples).item()
    options = ["--model", MODEL, "--data", write_records(tmp_path, records), "--seq", 256, "--token-cache", "off"]
    run = ["--batch", 3, "--epochs", 1, "--val-fraction", 0, "--no-save", "--out", tmp_path / "run"]
    step = weft("train", *options, *run)
    print(f"PyTorch {loss}, Weft {step['loss']}")
    assert (step["step"], step["targets"]) == (1, sum(sum(example["trained"]) for example in examples))
    assert step["loss"] == pytest.approx(loss, abs=1e-4)

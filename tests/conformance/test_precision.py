"""Sets --precision bf16 beside PyTorch's own ways of using bf16, with float64 as the judge of all."""

import json
import os
import subprocess

import pytest
import torch
import training

WEFT = os.environ.get("WEFT", "build/weft")
BATCH, SEQ = 8, 24
# With no first beta and a huge epsilon, one step moves each weight by its gradient.
FLAGS = f"""--steps 1 --batch {BATCH} --seq {SEQ} --no-shuffle --val-fraction 0 --schedule constant --warmup 0
    --betas 0 0.9 --lr 1e4 --eps 1e4 --weight-decay 0 --clip 0 --precision bf16""".split()
IDS = torch.tensor(list(training.TEXT.encode()))


def flat(tensors):
    return torch.cat([tensor.detach().double().flatten() for tensor in tensors])


def loss_and_gradient(start, dtype, autocast=False):
    model = training.load_model(start, dtype)
    with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
        logits = model(IDS[: BATCH * SEQ].view(BATCH, SEQ), output_router_logits=False).logits
    loss = torch.nn.functional.cross_entropy(logits.flatten(0, 1).double(), IDS[1 : BATCH * SEQ + 1])
    loss.backward()
    return loss.item(), flat(torch.zeros_like(each) if each.grad is None else each.grad for each in model.parameters())


@pytest.mark.parametrize("layout", ["", "--ranks 4 --tp 2 --pp 2"])
@pytest.mark.parametrize("name", training.CONFIGS)
def test_bf16_is_about_as_exact_as_autocast(name, layout, tmp_path):
    start, text, out = tmp_path / "start", tmp_path / "text.txt", tmp_path / "run"
    training.save_random_model(training.CONFIGS[name], start, seed=1, fused=name == "qwen3_moe")
    text.write_text(training.TEXT)
    has_experts = name in ("mixtral", "qwen3_moe")
    flags = [*FLAGS, *layout.split(), *(["--aux-loss", "0"] if has_experts else [])]
    subprocess.run([WEFT, "train", "--model", start, "--data", text, "--out", out, *flags], check=True)
    loss = json.loads((out / "metrics.jsonl").read_text())["loss"]
    gradient = flat(training.load_model(start).parameters()) - flat(training.load_model(out / "model").parameters())

    exact_loss, exact = loss_and_gradient(start, torch.float64)
    autocast_loss, autocast = loss_and_gradient(start, torch.float32, autocast=True)
    _, all_bf16 = loss_and_gradient(start, torch.bfloat16)
    ours, of_autocast, of_all_bf16 = (
        float((each - exact).norm() / exact.norm()) for each in (gradient, autocast, all_bf16)
    )
    print(f"{name} {layout}: gradient error {ours:.4f}; autocast {of_autocast:.4f}; a bf16 model {of_all_bf16:.4f}")
    assert loss == pytest.approx(exact_loss, rel=2**-8)
    assert loss == pytest.approx(autocast_loss, rel=2**-8)
    # Autocast keeps the residual stream in fp32, and Weft does not. In either, a token may go to another expert.
    assert ours < (4 if has_experts else 2) * of_autocast

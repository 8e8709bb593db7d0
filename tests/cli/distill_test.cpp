// Runs with a frozen second model: distillation, and GRPO's KL term.

#include <string>
#include <vector>

#include "cli/weft_process.h"

namespace weft {
namespace {

class Distill : public WeftTest {
 protected:
  Distill() {
    fs::copy(fixture("distillation/padded"), here / "padded");
    fs::copy(here / "llama3", here / "padded", fs::copy_options::skip_existing | fs::copy_options::recursive);
  }

  void expect_pytorchs_steps(const std::string& student, const std::string& teacher, const std::string& layout) const {
    SCOPED_TRACE(student + " from " + teacher + " " + layout);
    const Json all = read_json(fixture("distillation/expected.json")),
               expected = all["runs"][student + " from " + teacher];
    std::string arguments = fmt::format(
        "train --objective distill --model {} --teacher {} --distill-temperature {} --data text.txt --out run {}",
        student, teacher, expected["temperature"].dump(), layout);
    for (const Json& flag : all["flags"]) arguments += " " + flag.get<std::string>();
    shell("rm -rf run");
    weft(arguments);
    const std::vector<Json> steps = metrics("run");
    ASSERT_EQ(steps.size(), expected["steps"].size());
    for (size_t step = 0; step < steps.size(); ++step) {
      const Json &got = steps[step], &wanted = expected["steps"][step];
      for (const char* key : {"loss", "grad_norm", "aux_loss"})
        EXPECT_NEAR(got.value(key, 1.0) / wanted.value(key, 1.0), 1, 1e-5) << key;
      EXPECT_EQ(got.value("expert_load", Json()), wanted.value("expert_load", Json()));
    }
  }

  const std::string run =
      "train --objective distill --data text.txt --seq 11 --batch 4 --steps 4 --lr 0.01 --val-fraction 0.2 ";
};

TEST_F(Distill, MatchesPyTorch) {
  expect_pytorchs_steps("llama3", "qwen3", "");
  expect_pytorchs_steps("llama3", "qwen3", "--ranks 4 --tp 2 --pp 2 --sp --recompute full");
  expect_pytorchs_steps("llama3", "qwen3", "--ranks 2 --cp 2 --cp-mode ulysses --zero 3");
  expect_pytorchs_steps("mixtral", "gpt2", "--ranks 2 --ep 2");
  expect_pytorchs_steps("llama_tied", "qwen3_moe", "--ranks 4 --ep 2 --pp 2 --pipeline zb-h1");
}

TEST_F(Distill, MatchesPyTorchWithPaddedTablesAndCappedLogits) {
  expect_pytorchs_steps("gemma2", "padded", "");
  expect_pytorchs_steps("padded", "gemma2", "--ranks 2 --tp 2");
  expect_pytorchs_steps("padded", "qwen3", "--ranks 2 --tp 2");
}

TEST_F(Distill, StoresNoLogitsUnderTensorParallelism) {
  const auto activations = [&](int vocab) {
    const std::string model = fmt::format(
        R"('{{"model_type": "llama", "hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "vocab_size": {}}}')",
        vocab);
    const Json plan =
        weft(fmt::format("explain --objective distill --model {0} --teacher {0} --seq 2048 --batch 1 --tp 2", model));
    return plan["memory"]["activations"].get<double>();
  };
  // A rank's share of one model's logits would grow by 2048 · 2000 floats.
  EXPECT_LT(activations(8000) - activations(4000), 1e6);
}

TEST_F(Distill, ResumesToTheBitAndNeverSavesTheTeacher) {
  bf16_units = "";
  for (const std::string options :
       {"--precision bf16 --optimizer muon --ranks 2 --pp 2", "--lora 2 --precision fp32"}) {
    const std::string start = run + "--model llama3 --teacher deepseek_v3 " + options;
    weft(start + " --out whole");
    weft(start + " --out parts --stop-after 2");
    weft(start + " --out parts --resume");
    EXPECT_TRUE(same_weights("whole", "parts")) << options;
    EXPECT_GT(metrics("parts", "val_loss").at(0)["val_loss"], 0);
    EXPECT_EQ(shell("grep -rl teacher/ parts/checkpoints parts/model").out, "");
    shell("rm -r whole parts");
  }
}

TEST_F(Distill, ResumesWithAnotherTeacherOnlyIfAllowed) {
  weft(run + "--model llama3 --teacher qwen3 --out run --stop-after 2");
  const std::string again = run + "--model llama3 --out run --resume ";
  expect_refusal(again + "--teacher qwen2", "--allow-change teacher");
  expect_refusal(again + "--distill-temperature 2", "--allow-change distill-temperature");
  EXPECT_EQ(weft(again + "--teacher qwen2 --allow-change teacher")["step"], 4);
}

TEST_F(Distill, RefusesTeachersThatDoNotFit) {
  const std::string start = run + "--out run --model llama3 ";
  expect_refusal(start, "needs --teacher");
  expect_refusal(start + "--teacher ./absent", "--teacher ./absent: there is no such");
  expect_refusal(start + "--teacher qwen3/config.json", "--teacher qwen3/config.json: has no weights");
  expect_refusal(start + "--teacher gpt2 --seq 30", "24 positions of --teacher gpt2");
  expect_refusal(start + "--teacher gpt2 --ranks 4 --tp 4", "the teacher's 3 attention heads");
  expect_refusal(start + "--teacher qwen3 --add-tokens '<|new|>'", "--teacher qwen3: has another tokenizer");
  fs::remove(here / "padded/tokenizer.json");
  expect_refusal(start + "--teacher padded", "has a vocabulary of 272, but --model llama3 has 257");
}

TEST_F(Distill, IsCheckedLikeAnyObjective) {
  EXPECT_EQ(
      weft("check --objective distill --model qwen3 --teacher qwen3_next --seq 11 --batch 4 --tp 2 --cp 2 --zero 3")
          ["same"],
      true);
  expect_refusal("check --objective distill --model qwen3 --teacher qwen3 --seq 11 --tp 2", "a --teacher that differs");
}

TEST_F(Distill, PlanCountsTheTeacherFromItsConfigAlone) {
  const std::string plan = "plan --model llama3 --seq 11 --batch 4 --machine h100 --ranks 1 --top 1";
  const Json alone = weft(plan)["candidates"][0];
  const Json taught = weft(plan + " --objective distill --teacher gpt-oss-20b")["candidates"][0];
  // Its layers have 19.8 billion weights, of 2 bytes each.
  EXPECT_NEAR(taught["memory"]["weights"], 39.5e9, 0.5e9);
  EXPECT_EQ(taught["memory"]["optimizer"], alone["memory"]["optimizer"]);
  EXPECT_GT(taught["step_s"], 2 * alone["step_s"].get<double>());
}

class GrpoReference : public WeftTest {
 protected:
  GrpoReference() {
    here.write("prompts.jsonl", "{\"prompt\": \"The warp\"}\n{\"prompt\": \"A loom\"}\n");
    here.write("reward.py",
               "def odd(completions, **_):\n    return [sum(map(ord, text)) % 5 for text in completions]\n");
  }

  void expect_kl_from_the_start(const std::string& model) const {
    const std::string start =
        "train --objective grpo --data prompts.jsonl --reward reward.py:odd --beta 0.1 --batch 2 --generations 4 "
        "--completion-tokens 5 --steps 3 --lr 0.01 --eps 0.01 --warmup 0 --val-fraction 0 --model " +
        model;
    weft(start + " --out whole");
    weft(start + " --out parts --stop-after 1 --ranks 2 --tp 2");
    weft(start + " --out parts --resume --ranks 2 --pp 2");
    const std::vector<Json> whole = metrics("whole", "kl"), parts = metrics("parts", "kl");
    ASSERT_EQ(whole.size(), 3);
    ASSERT_EQ(parts.size(), 3);
    EXPECT_NEAR(whole[0]["kl"], 0, 1e-7);
    EXPECT_GT(whole[1]["kl"], 1e-5);
    for (size_t step = 0; step < 3; ++step) EXPECT_NEAR(parts[step]["kl"], whole[step]["kl"], 1e-6);
  }
};

TEST_F(GrpoReference, IsTheStartingModel) { expect_kl_from_the_start("llama3"); }

TEST_F(GrpoReference, HasTheSameRandomWeights) { expect_kl_from_the_start("llama3/config.json"); }

TEST_F(GrpoReference, HasTheAdapterThatTheRunStartsFrom) {
  weft(
      "train --model llama3 --lora 2 --data text.txt --seq 11 --batch 4 --steps 3 --lr 0.1 --warmup 0 --val-fraction 0 "
      "--out tuned");
  expect_kl_from_the_start("llama3 --adapter tuned/adapter");
}

}  // namespace
}  // namespace weft

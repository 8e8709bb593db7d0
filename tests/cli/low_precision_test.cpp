// 8-bit matmuls, quantized frozen weights and 8-bit moments, and work that is skipped.

#include "cli/weft_process.h"

namespace weft {
namespace {

class LowPrecision : public WeftTest {
 protected:
  LowPrecision() { bf16_units = ""; }
  Json train(const std::string& run, const std::string& flags) const {
    return weft(
        fmt::format("train --data text.txt --seq 11 --batch 4 --steps 4 --lr 0.01 --val-fraction 0 --precision bf16 "
                    "--out {} --model {}",
                    run, flags));
  }
};

class NarrowTypes : public LowPrecision, public testing::WithParamInterface<std::pair<std::string, std::string>> {};

TEST_P(NarrowTypes, StayNearBf16OnAnyLayoutAndRepeatToTheBit) {
  const auto [job, narrow] = GetParam();
  const std::string flags = fmt::format("{} {}", job, narrow);
  const double wide = train("wide", job)["loss"], own = train("own", flags + " --threads 1")["loss"];
  EXPECT_NE(own, wide);
  EXPECT_NEAR(own / wide, 1, 0.02);

  train("parts", flags + " --threads 3 --recompute full --stop-after 2");
  fs::copy(here / "parts", here / "moved", fs::copy_options::recursive);
  train("parts", flags + " --resume");
  EXPECT_TRUE(same_weights("own", "parts"));
  EXPECT_NEAR(train("moved", flags + " --resume --ranks 8 --tp 2 --pp 2 --zero 3")["loss"].get<double>() / wide, 1,
              0.02);
}

INSTANTIATE_TEST_SUITE_P(Options, NarrowTypes,
                         testing::Values(std::pair{"llama3", "--precision int8"},
                                         std::pair{"mixtral", "--precision int8"}, std::pair{"gpt2", "--precision fp8"},
                                         std::pair{"llama3 --lora 2", "--base-dtype int8"},
                                         std::pair{"mixtral --lora 2", "--base-dtype int8 --precision int8"},
                                         std::pair{"gpt2/config.json --lora 2", "--base-dtype int4"},
                                         std::pair{"llama3/config.json --lora 2 --precision fp32", "--base-dtype bf16"},
                                         std::pair{"llama3", "--optimizer-dtype int8"},
                                         std::pair{"mixtral --optimizer muon", "--optimizer-dtype int8"}));

// The fixtures' rows are no multiples of a block, so each of these layouts would cut some.
TEST_F(LowPrecision, BlocksAreTheSameOnAnyLayout) {
  const std::pair<const char*, const char*> jobs[] = {
      {"mixtral --lora 2 --lora-targets o_proj experts.down_proj --base-dtype int8", "--ep 3"},
      {"mixtral/config.json --lora 2 --base-dtype int4", "--ranks 4 --tp 2 --ep 2 --zero 3"},
      {"llama3 --lora 2 --base-dtype int4", "--ranks 3 --zero 3"},
      {"mixtral --optimizer-dtype int8", "--ranks 4 --tp 2 --ep 2 --zero 2"}};
  for (const auto& [job, layout] : jobs) {
    const std::string flags = fmt::format("{} --precision fp32 --steps 2 --eps 1e-3 ", job);
    train("one", flags);
    train("split", flags + layout);
    EXPECT_LT(largest_difference(here / "one/model", here / "split/model"), 2e-6) << job;
    for (const char* run : {"one", "split"}) fs::remove_all(here / run);
  }
}

TEST_F(LowPrecision, MergingUsesTheOriginalWeights) {
  train("run", "llama3 --lora 2 --lora-targets q_proj --base-dtype int4");
  const auto before = read_weights(here / "llama3");
  for (const auto& [name, values] : read_weights(here / "run/model"))
    EXPECT_EQ(values != before.at(name), name.ends_with("q_proj.weight")) << name;
}

TEST_F(LowPrecision, NarrowTypesTakeLessMemory) {
  const auto bytes = [&](const char* flags, const char* kind) {
    return weft(fmt::format("explain --model smollm2-135m --precision bf16 --seq 512 --batch 1 {}",
                            flags))["memory"][kind]
        .get<double>();
  };
  const double projections = 30 * (2 * 576 * 576 + 2 * 192 * 576 + 3 * 1536 * 576);
  EXPECT_EQ(bytes("--lora 1", "weights") - bytes("--lora 1 --base-dtype int4", "weights"),
            projections * (2 - 34.0 / 64));
  EXPECT_NEAR(bytes("--optimizer-dtype int8", "optimizer") / bytes("", "optimizer"), (4 + 2 * 68.0 / 64) / 12, 1e-3);
  EXPECT_LT(bytes("--lora 16 --recompute full", "activations"), 1.2 * bytes("--recompute full", "activations"));
}

TEST_F(LowPrecision, TheCheapestRemedyThatFitsIsNamed) {
  const std::string job = " --model smollm2-135m --lora 1 --seq 16 --batch 1 --precision fp32 --memory ";
  expect_refusal("explain" + job + "400MiB", "give --precision bf16, which fits");
  expect_refusal("train --data text.txt" + job + "170MiB", "give --precision bf16 --base-dtype int4, which fits");
  const Json shortfall = weft(
      "plan --model llama3-8b --lora 16 --seq 1024 --batch 1 --ranks 1 --machine a100 --memory 16GiB")["shortfall"];
  EXPECT_EQ(shortfall["remedy"]["flags"], "--base-dtype int8");
}

TEST_F(LowPrecision, OptionsThatCouldDoNothingAreRefused) {
  expect_refusal("train --model llama3 --data text.txt --base-dtype int4", "add --lora");
  expect_refusal("explain --model llama3 --device cuda --precision int8", "give fp8 or bf16");
  expect_refusal("bench --precision int8", "measure bf16");
}

TEST_F(LowPrecision, PaddingChangesNoResult) {
  for (const std::string model : {"llama3", "mixtral --aux-loss 0"}) {
    const std::string run =
        "train --data text.txt --precision fp32 --epochs 2 --batch 1 --lr 0.01 --eps 0.01 --val-fraction 0 --model " +
        model;
    const double full = weft(run + " --seq 197 --out full")["loss"];
    for (const char* layout : {"", "--tp 2 --sp --pp 2 --recompute full", "--cp 2"}) {
      EXPECT_NEAR(weft(fmt::format("{} --seq 900 --out padded {}", run, layout))["loss"], full, 1e-5) << layout;
      EXPECT_LT(largest_difference(here / "full/model", here / "padded/model"), 5e-6) << layout;
      const Json first = metrics("full")[0], second = metrics("padded")[0];
      EXPECT_EQ(first.value("expert_load", Json()), second.value("expert_load", Json()));
      fs::remove_all(here / "padded");
    }
    fs::remove_all(here / "full");
  }
}

}  // namespace
}  // namespace weft

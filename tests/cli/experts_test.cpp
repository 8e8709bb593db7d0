#include "cli/weft_process.h"

namespace weft {
namespace {

class Experts : public WeftTest {
 protected:
  using Edit = std::function<void(std::map<std::string, Shape>& shapes, std::map<std::string, std::vector<float>>&)>;

  void edit_weights(const std::string& model, const Edit& edit) const {
    const fs::path path = here / model / "model.safetensors";
    std::map<std::string, std::vector<float>> values = read_weights(here / model);
    std::map<std::string, Shape> shapes;
    const SafetensorsReader file(path);
    for (const auto& [name, tensor] : file.tensors()) shapes[name] = tensor.shape;
    edit(shapes, values);
    fs::remove(path);
    SafetensorsWriter writer(path, shapes, DType::f32);
    for (const auto& [name, shape] : shapes) writer.write(name, shape, Box::whole(shape), values[name]);
    writer.finish();
  }

  /// Ties go to the first expert. A lone normalized weight is 1, so the routers get no gradient, and stay at zero.
  void route_all_to_one_expert() const {
    edit_config("qwen3_moe", {{"num_experts_per_tok", 1}, {"norm_topk_prob", true}});
    edit_weights("qwen3_moe", [](auto&, auto& values) {
      for (auto& [name, weights] : values) {
        if (name.ends_with("mlp.gate.weight")) std::ranges::fill(weights, 0);
      }
    });
  }

  void train(const std::string& run, const std::string& flags) const {
    weft(fmt::format("train --data text.txt --val-fraction 0 --schedule constant --warmup 0 --out {} {}", run, flags));
  }
};

TEST_F(Experts, TheBalanceLossChangesTheRoutersEquallyOnEveryLayout) {
  const std::string flags = "--model qwen3_moe --steps 1 --batch 5 --seq 11 --lr 0.1 --eps 0.1 --clip 0 ";
  train("off", flags);
  train("on", flags + "--aux-loss 1");
  EXPECT_FALSE(metrics("off")[0].contains("aux_loss"));
  EXPECT_EQ(metrics("on")[0]["loss"], metrics("off")[0]["loss"]);
  const auto off = read_weights(here / "off/model"), on = read_weights(here / "on/model");
  EXPECT_NE(on.at("model.layers.2.mlp.gate.weight"), off.at("model.layers.2.mlp.gate.weight"));
  EXPECT_EQ(on.at("model.layers.2.mlp.experts.0.up_proj.weight"),
            off.at("model.layers.2.mlp.experts.0.up_proj.weight"));
  EXPECT_GT(largest_difference(here / "on/model", here / "off/model"), 1e-2);
  for (const char* layout :
       {"--micro-batch 2", "--ranks 3", "--tp 3 --sp", "--pp 3 --pipeline zb-h1", "--dp 2 --cp 2 --ep 4"}) {
    fs::remove_all(here / "split");
    train("split", flags + "--aux-loss 1 " + layout);
    EXPECT_LT(largest_difference(here / "split/model", here / "on/model"), 1e-6) << layout;
    EXPECT_NEAR(metrics("split")[0]["aux_loss"], metrics("on")[0]["aux_loss"], 1e-5) << layout;
  }
}

TEST_F(Experts, IdleOnesStillDecayWhenOneGetsAllTokens) {
  route_all_to_one_expert();
  const auto before = read_weights(here / "qwen3_moe");
  for (const char* layout : {"", "--ranks 4 --tp 2 --zero 2", "--ep 4"}) {
    SCOPED_TRACE(layout);
    fs::remove_all(here / "run");
    train("run", fmt::format("--model qwen3_moe --steps 2 --batch 5 --seq 11 --lr 0.1 --weight-decay 1 {}", layout));
    EXPECT_EQ(metrics("run")[1]["expert_load"], Json::parse("[[54, 0, 0, 0], [54, 0, 0, 0]]")) << "one is padding";
    const std::string idle = "model.layers.2.mlp.experts.3.down_proj.weight";
    std::vector<float> decayed = before.at(idle);
    for (float& weight : decayed) weight *= 0.9f * 0.9f;
    EXPECT_THAT(read_weights(here / "run/model").at(idle), testing::Pointwise(testing::FloatNear(1e-6), decayed));
  }
}

TEST_F(Experts, OnlyRoutedTokensTravel) {
  route_all_to_one_expert();
  here.write("text.txt", std::string(2000, 'a'));
  train("run", "--model qwen3_moe --steps 1 --batch 64 --seq 16 --ep 4");
  const Json ranks = read_json(here / "run/run.json")["ranks"];
  // In each pass of each layer, three ranks send their tokens to the first one, which answers all three.
  constexpr double tokens_bytes = 2 * 2 * 16 * 16 * 12 * sizeof(float);
  const double more = ranks[0]["sent_bytes_per_step"].get<double>() - ranks[3]["sent_bytes_per_step"].get<double>();
  // What overflows is sent three more times: the backward pass has two loops, and each needs tokens and gradients.
  constexpr double overflow = 1 - 1.5 / 4;
  EXPECT_NEAR(more / tokens_bytes, 3 - 1 - 3 * overflow / 2, 0.02);
}

TEST_F(Experts, WhatOverflowsGoesThroughInFurtherRounds) {
  route_all_to_one_expert();
  const std::string flags = "--model qwen3_moe --steps 2 --batch 8 --seq 16 --lr 0.1 --eps 0.1 ";
  train("one", flags);
  for (const char* layout :
       {"--ep 4", "--ep 3 --recompute selective", "--dp 4 --ep 4 --zero 3 --recompute full --micro-batch 1",
        "--ep 4 --pp 2 --pipeline zb-h1 --micro-batch 1", "--dp 2 --tp 2 --sp --ep 4 --expert-tp 1 --zero 2"}) {
    fs::remove_all(here / "split");
    train("split", flags + layout);
    EXPECT_LT(largest_difference(here / "split/model", here / "one/model"), 1e-6) << layout;
  }
}

TEST_F(Experts, TheirActivationsDoNotGrowWithTheGroup) {
  here.write("wide.json",
             R"({"model_type": "qwen3_moe", "hidden_size": 1024, "moe_intermediate_size": 512, "num_hidden_layers": 8,
      "head_dim": 64, "num_attention_heads": 16, "num_key_value_heads": 4, "num_experts": 64, "num_experts_per_tok": 4, "vocab_size": 1000})");
  const auto activations = [&](const std::string& layout) -> double {
    return weft(
        "plan --model wide.json --machine h100 --ranks 32 --batch 32 --seq 2048 --tp 1 --pp 1 --cp 1 --recompute "
        "none " +
        layout)["candidates"][0]["memory"]["activations"];
  };
  const double whole = activations("--ep 1 --zero 1");
  for (const char* layout : {"--ep 4 --zero 1", "--ep 32 --zero 1", "--ep 16 --zero 3"})
    EXPECT_LT(activations(layout), 1.6 * whole) << layout;
}

TEST_F(Experts, TheyMayHaveFewerTensorRanksThanTheRest) {
  for (const char* layout : {"--tp 2 --expert-tp 1", "--tp 2 --sp --expert-tp 1 --ep 2",
                             "--tp 4 --sp --expert-tp 2 --ep 2", "--tp 2 --dp 2 --expert-tp 1 --ep 4 --zero 3"}) {
    EXPECT_EQ(weft(fmt::format("check --model mixtral --seq 9 {}", layout))["same"], true) << layout;
  }
  expect_refusal("check --model mixtral --seq 9 --tp 2 --expert-tp 3", "--expert-tp 3: does not divide --tp 2");
  expect_refusal("check --model qwen3 --seq 9 --tp 2 --expert-tp 1", "the model has no experts");
}

TEST_F(Experts, TheirAdaptersTrainWithSequenceShardsAndOverANetwork) {
  for (const char* layout : {"--ep 2 --tp 2 --sp", "--ep 2 --transport net --base-dtype int8"}) {
    EXPECT_EQ(
        weft(fmt::format("check --model mixtral --seq 9 --lora 2 --lora-alpha 4 --lora-targets experts.down_proj {}",
                         layout))["same"],
        true)
        << layout;
  }
}

TEST_F(Experts, NoNewerFamilySendsActivationsBetweenDataRanks) {
  for (const char* model :
       {"gpt_oss", "deepseek_v3", "qwen3_next", "granite_hybrid", "gemma2", "gemma4", "lfm2", "olmo3"}) {
    const Json explanation = weft(fmt::format("explain --model {} --seq 16 --batch 4 --dp 4", model));
    ASSERT_FALSE(explanation["collectives"].empty());
    for (const Json& row : explanation["collectives"]) {
      if (row["block"] == "update") continue;
      EXPECT_THAT(row["cause"].get<std::string>(), testing::HasSubstr("(weight gradient)")) << model;
      EXPECT_EQ(row["kind"], "all_reduce") << model;
    }
  }
}

TEST_F(Experts, EachLayerHasTwoAllToAllsInEachPassOnEveryLayout) {
  for (const char* layout : {"--ep 2", "--dp 2 --cp 2 --ep 4 --tp 2 --sp", "--dp 4 --ep 2 --tp 2 --zero 3 --pp 2"}) {
    const Json explanation = weft(fmt::format("explain --model mixtral --seq 16 --batch 1 {}", layout));
    int count = 0;
    for (const Json& row : explanation["collectives"]) {
      if (row["cause"].get<std::string>().find("only routed") != std::string::npos) count += row["count"].get<int>();
    }
    EXPECT_EQ(count, 2 * 2 * 2) << layout;
  }
}

TEST_F(Experts, ARunRepeatsToTheBitAndResumesOnAnotherLayout) {
  const std::string flags = "--model mixtral --steps 4 --batch 5 --seq 11 --eps 0.01 ";
  train("whole", flags + "--ep 2 --threads 1");
  for (const char* run : {"same", "other"}) train(run, flags + "--ep 2 --threads 3 --stop-after 2");
  train("same", flags + "--ep 2 --resume");
  train("other", flags + "--ep 3 --tp 2 --zero 3 --resume");
  EXPECT_TRUE(same_weights("same", "whole"));
  EXPECT_LT(largest_difference(here / "other/model", here / "whole/model"), 1e-6);
}

TEST_F(Experts, AMicroBatchGrowsUntilEachExpertHasEnoughRows) {
  const std::string explain = "explain --model mixtral-8x7b --seq 256 --batch 128 --ranks 4 --ep ";
  EXPECT_EQ(weft(explain + "1")["schedule"]["micro_batch"], 8);
  EXPECT_EQ(weft(explain + "4")["schedule"]["micro_batch"], 2);
}

TEST_F(Experts, OverriddenShardingsTrainCorrectlyOrAreRefused) {
  const std::string check = "check --model mixtral --seq 9 --ep 2 --tp 2 --shard ";
  for (const char* rule : {"'*.experts.*: expert=tp'", "'*.w1.weight: embed=dp'", "'*_moe: embed=tp+dp'"}) {
    EXPECT_EQ(weft(check + rule)["same"], true) << rule;
  }
  expect_refusal(check + "'*.experts.hidden: expert=tp'", "rows at experts cannot move");
}

TEST_F(Experts, BadInputIsRefused) {
  const std::string train = "train --data text.txt --seq 8 --out run --model ";
  expect_refusal(train + "qwen3 --aux-loss 0.1", "--aux-loss 0.1: balances experts, but qwen3 has none");
  expect_refusal(train + "mixtral --ranks 6 --ep 6", "--ep 6: is more than the model's 5 experts; try --ep 3");
  expect_refusal(train + "mixtral --ranks 3 --ep 2", "--ep 2: does not divide --dp 3");
  expect_refusal(train + "mixtral --ranks 2 --tp 2 --ep 2", "try --expert-tp 1, --ep 1, or");
  edit_config("mixtral", {{"num_local_experts", 4}});
  expect_refusal(train + "mixtral", "but the configuration asks for [4, 12]");
  edit_weights("qwen3_moe", [](auto& shapes, auto&) { shapes.erase("model.layers.2.mlp.experts.3.up_proj.weight"); });
  expect_refusal(train + "qwen3_moe", "model.layers.2.mlp.experts.3.up_proj.weight");
}

TEST_F(Experts, AnExchangeThatStaysDenseSaysSo) {
  const std::string explain =
      "weft explain --model mixtral --seq 9 --ep 2 --tp 2 --sp --cp 2 --dp 2 --after-pass route-tokens ";
  EXPECT_THAT(shell(explain).out,
              testing::AllOf(testing::HasSubstr("pack_tokens"), testing::Not(testing::HasSubstr("(dense:"))));
  EXPECT_THAT(shell(explain + "--shard '*_moe: embed=tp+dp+cp'").out, testing::HasSubstr("(dense:"));
}

}  // namespace
}  // namespace weft

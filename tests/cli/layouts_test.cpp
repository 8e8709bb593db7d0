#include <random>

#include "cli/weft_process.h"

namespace weft {
namespace {

using testing::HasSubstr;
using Counts = std::map<std::string, int>;

class Layouts : public WeftTest {
 protected:
  /// How often each kind of collective runs in a step, among those whose cause has these words.
  Counts collectives(const std::string& flags, const std::string& words, bool gradients) const {
    const Json explanation = weft("explain " + flags);
    Counts counts;
    for (const Json& row : explanation["collectives"]) {
      const std::string cause = row["cause"];
      const bool is_gradient = cause.find("gradient") != std::string::npos;
      if (cause.find(words) != std::string::npos && is_gradient == gradients)
        counts[row["kind"]] += row["count"].get<int>();
    }
    return counts;
  }

  void expect_same_as_one_rank(const std::string& flags) const {
    const Outcome outcome = shell("weft check " + flags);
    EXPECT_EQ(outcome.status, 0) << flags << "\n" << outcome.err;
  }
};

TEST_F(Layouts, ALlamaBlockHasExactlyMegatronsCollectives) {
  for (const char* sizes : {"--model tiny --seq 2048 --batch 1", "--model tiny --seq 2 --batch 1"}) {
    constexpr int layers = 4;
    for (const bool backward : {false, true}) {
      EXPECT_EQ(collectives(fmt::format("{} --tp 2", sizes), "model.layers", backward),
                (Counts{{"all_reduce", 2 * layers}}));
      Counts with_sp = collectives(fmt::format("{} --tp 2 --sp", sizes), "model.layers", backward);
      // The norms see only their own tokens, so their weights' gradients are summed too, once a step.
      EXPECT_EQ(with_sp["all_reduce"], backward ? 2 * layers : 0);
      EXPECT_EQ(collectives(fmt::format("{} --tp 2 --sp", sizes), "layernorm.weight", backward)["all_reduce"],
                with_sp["all_reduce"]);
      with_sp.erase("all_reduce");
      EXPECT_EQ(with_sp, (Counts{{"all_gather", 2 * layers}, {"reduce_scatter", 2 * layers}}));
    }
  }
}

TEST_F(Layouts, EachGradientIsReducedOnceAStepUntilZeroSplitsIt) {
  constexpr int weights = 4 * 9 + 2;
  const std::string three_micro_batches = "--model tiny --ranks 2 --batch 6 --micro-batch 1 --zero ";
  EXPECT_EQ(collectives(three_micro_batches + "0", "model.", true), (Counts{{"all_reduce", weights}}));
  EXPECT_EQ(collectives(three_micro_batches + "1", "model.", true), (Counts{{"reduce_scatter", weights}}));
  EXPECT_EQ(collectives(three_micro_batches + "2", "model.layers", true), (Counts{{"reduce_scatter", 3 * 4 * 9}}));
}

TEST_F(Layouts, NoRankHoldsTheWholeModelUnderZero3) {
  const std::string explain = "explain --model llama3-8b --ranks 64 --zero 3 --seq 16";
  const Json memory = weft(explain + " --overlap off")["memory"];
  const double whole = 8'030'261'248.0 * 4;
  EXPECT_NEAR(memory["weights"], whole / 64, whole / 64 * 0.01);
  // The head and its gradient are the most that is ever gathered at once.
  EXPECT_LT(memory["activations"], whole / 7);
  // Overlap adds at most two of the 32 layers.
  EXPECT_LT(weft(explain)["memory"]["activations"], memory["activations"].get<double>() + 2 * whole / 32);
}

TEST_F(Layouts, ExplainTracesAShardingBackToItsAnnotation) {
  const Json tensors = weft("explain --model tiny --tp 2 --tensor 'gated in model.layers.1'")["tensors"];
  ASSERT_EQ(tensors.size(), 1);
  EXPECT_EQ(tensors[0]["sharding"], "[{}, {}, {tp}]");
  EXPECT_THAT(tensors[0]["origins"][0]["through"].back(), HasSubstr("model.layers.1.mlp."));
  EXPECT_EQ(tensors[0]["origins"][0]["annotation"], "--tp splits mlp");
}

TEST_F(Layouts, ExplainWarnsOfLargeReplicatedTensors) {
  const std::string flags = "explain --model llama3-8b --ranks 4 --tp 2 --seq 8192";
  EXPECT_THAT(shell("weft " + flags).out,
              HasSubstr("model.embed_tokens.weight (1002.0 MiB a rank) is replicated over dp"));
  EXPECT_EQ(weft(flags + " --sp --zero 3")["warnings"], Json::array());
}

TEST_F(Layouts, OverriddenShardingsStillTrainCorrectly) {
  here.write("2d.toml", R"(model = "llama3"
      ranks = 4
      seq = 9
      shard = ["*.gate_proj.weight: mlp=tp:(1)2, embed=tp:(2)2", "*.down_proj.weight: embed=tp:(1)2, mlp=tp:(2)2"])");
  expect_same_as_one_rank("2d.toml --model tiny --ranks 2 --tp 2 --shard '*.up_proj.weight: embed=tp'");
  edit_config("llama3", {{"num_key_value_heads", 4}});
  expect_same_as_one_rank("2d.toml --model llama3/config.json --tp 4");
  EXPECT_EQ(weft("explain 2d.toml --tp 4 --tensor '*.0.mlp.gate_proj.weight'")["tensors"][0]["sharding"],
            "[{tp:(1)2}, {tp:(2)2}]");
  for (const char* rule : {"*.weight: embed=dp", "*embed_tokens.weight: embed=tp+dp", "*.q_proj.weight: replicated",
                           "*.up_proj.weight: mlp=dp, embed=tp", "*.down_proj: embed=tp, seq=dp"}) {
    expect_same_as_one_rank(
        fmt::format("--model llama_tied --seq 9 --ranks 8 --tp 2 --pp 2 --pipeline zb-h1 --zero 2 --shard '{}'", rule));
  }
}

TEST_F(Layouts, KvHeadsThatRanksShareAreSummedAndCountedOnce) {
  expect_same_as_one_rank("--model llama3 --seq 9 --tp 4");
  expect_same_as_one_rank("--model llama3 --seq 3 --tp 4 --sp --dp 2 --zero 1");
}

TEST_F(Layouts, AnUnevenVocabularyHasNoPadding) {
  edit_config("gpt2", {{"initializer_range", 0}});
  const Json result = weft("train --model gpt2/config.json --data text.txt --seq 8 --steps 1 --tp 2 --out run");
  EXPECT_NEAR(result["loss"], std::log(257.0), 1e-6);
  EXPECT_EQ(read_weights(here / "run/model").at("transformer.wte.weight").size(), 257 * 12);
}

TEST_F(Layouts, RandomLayoutsGiveTheGradientsOfOneRank) {
  std::mt19937 random(7);
  const auto draw = [&](int least, int most) { return least + static_cast<int>(random() % (most - least + 1)); };
  const auto draw_divisor = [&](int number, int least, int most) {
    std::vector<int> divisors;
    for (int divisor = least; divisor <= most; ++divisor) {
      if (number % divisor == 0) divisors.push_back(divisor);
    }
    return divisors.empty() ? 1 : divisors[random() % divisors.size()];
  };
  struct Sizes {
    const char* name;
    int heads, experts;
  };
  const Sizes models[] = {{"llama3", 4, 0}, {"mixtral", 6, 5}, {"llama_tied", 3, 0}, {"qwen3_moe", 6, 4},
                          {"gpt2", 3, 0},   {"mixtral", 6, 5}, {"mistral", 6, 0},    {"qwen3_moe", 6, 4},
                          {"qwen2", 6, 0},  {"qwen3", 6, 0}};
  const char* pipelines[] = {"afab", "1f1b", "interleaved", "zb-h1", "zb-h2", "zb-v", "dualpipe", "dualpipe-v", "auto"};
  const char* recompute_modes[] = {"none", "selective", "full"};
  const char* context_modes[] = {"ring", "gather", "ulysses"};
  for (int round = 0; round < 48; ++round) {
    const Sizes& model = models[round % std::size(models)];
    const std::string pipeline = round < 27 ? pipelines[round % std::size(pipelines)] : "";
    const int pp = pipeline.empty() ? 1 : pipeline == "dualpipe" ? 2 : draw(1, 3);
    const int tp = draw(1, 3);
    const int cp = draw(1, std::min(3, 18 / (pp * tp)));
    const int dp = draw(1, std::min(4, 18 / (pp * tp * cp)));
    const int zero = draw(0, 3);
    std::string flags =
        fmt::format("--model {} --dropout 0.1 --tp {} --cp {} --dp {} --zero {}", model.name, tp, cp, dp, zero);
    flags += fmt::format(" --seq {}", draw(cp, 20));
    flags += fmt::format(" --batch {}", draw(1, 9));
    flags += fmt::format(" --micro-batch {}", draw(1, 3));
    if (tp > 1 && draw(0, 1) == 1) flags += " --sp";
    if (cp > 1) flags += fmt::format(" --cp-mode {}", context_modes[draw(0, tp * cp <= model.heads ? 2 : 1)]);
    if (draw(0, 1) == 1) flags += " --doc-mask";
    if (zero > 0) flags += fmt::format(" --zero-group {}", draw_divisor(dp * cp, 2, dp * cp));
    if (model.experts > 0) flags += fmt::format(" --ep {}", draw_divisor(dp * cp, 2, model.experts));
    if (model.experts > 0) flags += fmt::format(" --aux-loss {}", draw(0, 1));
    if (!pipeline.empty()) flags += fmt::format(" --pp {} --pipeline {}", pp, pipeline);
    expect_same_as_one_rank(flags + " --recompute " + recompute_modes[round / 2 % std::size(recompute_modes)]);
  }
}

}  // namespace
}  // namespace weft

#include "cli/weft_process.h"

namespace weft {
namespace {

using testing::Contains;
using testing::IsEmpty;
using testing::Not;

class Overlap : public WeftTest {
 protected:
  /// Wide and long enough for the cost model to cut collectives into chunks.
  Overlap() {
    shell("for i in $(seq 60); do cat text.txt; done > long.txt; cp -r llama3 wide");
    edit_config("wide", {{"hidden_size", 512}, {"intermediate_size", 24}, {"max_position_embeddings", 2048}});
  }

  void expect_bit_equal(const std::string& flags, std::initializer_list<const char*> variants) const {
    const std::string train = "train --data long.txt --val-fraction 0 --steps 2 --lr 0.01 --dropout 0.1 " + flags;
    weft(train + " --overlap off --recompute none --out plain");
    for (const char* variant : variants) {
      weft(fmt::format("{} --overlap on {} --out other", train, variant));
      EXPECT_TRUE(same_weights("plain", "other")) << flags << " " << variant;
      shell("rm -r other");
    }
    shell("rm -r plain");
  }

  /// For each collective whose cause has these words, the kernels that hide it.
  std::vector<std::vector<std::string>> covers(const std::string& flags, const std::string& words) const {
    const Json explanation = weft("explain " + flags);
    std::vector<std::vector<std::string>> found;
    for (const Json& row : explanation["collectives"]) {
      if (row["cause"].get<std::string>().find(words) != std::string::npos) found.push_back(row["hidden_behind"]);
    }
    EXPECT_THAT(found, Not(IsEmpty())) << flags << ": " << words;
    return found;
  }
};

TEST_F(Overlap, LeavesTheWeightsBitEqualUnderEveryRecompute) {
  for (const char* run : {"--model gpt2", "--model gpt2 --ranks 4 --tp 2 --sp --zero 3",
                          "--model llama3 --ranks 4 --tp 2 --sp --zero 3"}) {
    expect_bit_equal(fmt::format("--seq 9 --batch 5 {}", run),
                     {"--recompute none", "--recompute selective", "--recompute full", "--recompute auto"});
  }
}

TEST_F(Overlap, LeavesTheWeightsBitEqualOnEveryKindOfLayout) {
  for (const char* run : {"llama_tied --ranks 3 --zero 0", "llama_tied --ranks 3 --zero 1", "gpt2 --ranks 3 --zero 2",
                          "llama_tied --ranks 4 --zero 1 --zero-group 2", "qwen3 --cp 3 --zero 3",
                          "llama_tied --ranks 4 --pp 2 --pipeline zb-v --zero 1", "gpt2 --tp 3 --pp 2 --pipeline zb-h1",
                          "mixtral --ranks 4 --pp 2 --ep 2 --pipeline dualpipe --aux-loss 0.1",
                          "qwen3_moe --ranks 6 --pp 3 --ep 2 --pipeline dualpipe-v --zero 1"}) {
    expect_bit_equal(fmt::format("--seq 9 --batch 17 --micro-batch 1 --model {}", run), {""});
  }
}

TEST_F(Overlap, ChunksLeaveTheWeightsBitEqual) {
  for (const char* run : {"--sp --batch 1 --seq 1024", "--batch 7 --micro-batch 4 --seq 256 --dp 2 --zero 3",
                          "--sp --batch 4 --micro-batch 2 --seq 512 --pp 2 --pipeline zb-h1"}) {
    const std::string flags = fmt::format("--model wide/config.json --tp 2 --transport net {}", run);
    const Json rows = weft("explain " + flags)["collectives"];
    const auto forward = std::ranges::find_if(rows, [](const Json& row) {
      return row["cause"].dump().find("down_proj") != std::string::npos && row["axes"][0] == "tp";
    });
    EXPECT_EQ((*forward)["hidden_behind"], Json{"linear"}) << run;
    expect_bit_equal(flags, {"", "--recompute full"});
  }
}

TEST_F(Overlap, ExplainSaysWhatEachTransferHidesBehind) {
  const std::string tiny = "--model tiny --seq 64 --ranks 2 ";
  for (const auto& cover : covers(tiny + "--overlap off --zero 3", "model.layers")) EXPECT_THAT(cover, IsEmpty());
  for (const char* zero : {"--zero 0", "--zero 1", "--zero 3"}) {
    for (const auto& cover : covers(tiny + zero, "gradient.model.layers.*.mlp"))
      EXPECT_THAT(cover, Not(IsEmpty())) << zero;
  }
  EXPECT_THAT(covers(tiny + "--zero 3", "reading model.layers.*.mlp.up_proj")[0], Contains("attention"));
  EXPECT_THAT(covers(tiny + "--zero 1", "gradient.model.norm.weight")[0], Contains("attention_grad"));
  EXPECT_THAT(covers(tiny + "--cp 2", "ring shift")[0], Contains("attention"));
  EXPECT_THAT(covers(tiny + "--tp 2 --sp", "gradient of rms_norm in model.layers")[0], Contains("linear_weight_grad"));
}

TEST_F(Overlap, DualPipeHidesAForwardsTokensBehindAnotherMicroBatchsBackward) {
  edit_config("mixtral", {{"num_hidden_layers", 4}});
  const auto has_backward_cover = [&](const char* pipeline) {
    const Json explanation = weft(fmt::format(
        "explain --model mixtral/config.json --seq 9 --batch 16 --micro-batch 1 --ranks 4 --pp 2 --ep 2 --pipeline {}",
        pipeline));
    const Json& rows = explanation["collectives"];
    return std::ranges::any_of(rows, [](const Json& row) {
      return row["kind"] == "all_to_all" && row["cause"].dump().find("gradient") == std::string::npos &&
             row["hidden_behind"].dump().find("_grad") != std::string::npos;
    });
  };
  EXPECT_TRUE(has_backward_cover("dualpipe"));
  EXPECT_FALSE(has_backward_cover("1f1b"));
}

}  // namespace
}  // namespace weft

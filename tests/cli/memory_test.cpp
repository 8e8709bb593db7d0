#include <regex>

#include "cli/weft_process.h"

namespace weft {
namespace {

using testing::HasSubstr;

class Memory : public WeftTest {
 protected:
  int64_t total_bytes(const std::string& flags) const { return weft("explain " + flags)["memory"]["total"]; }

  /// Trains, and checks the plan of each rank against what it took.
  Json train_within(int64_t limit, const std::string& flags, const std::string& out) const {
    weft(fmt::format("train {} --data long.txt --val-fraction 0 --steps 2 --memory {} --out {}", flags, limit, out));
    Json run = read_json(here / out / "run.json");
    for (const Json& rank : run["ranks"]) {
      EXPECT_LE(rank["planned_bytes"], limit);
#ifndef __SANITIZE_ADDRESS__
      EXPECT_LE(rank["peak_rss_bytes"], limit);
      EXPECT_NEAR(rank["peak_rss_bytes"], rank["planned_bytes"], 16 << 20);
#endif
    }
    return run;
  }
};

TEST_F(Memory, RecomputeLeavesTheWeightsBitEqual) {
  const char* runs[] = {"--model llama3",
                        "--model gpt2",
                        "--model llama3 --ranks 4 --tp 2 --sp --zero 3",
                        "--model gpt2 --ranks 4 --tp 2 --sp --zero 3",
                        "--model gpt2 --pp 2 --pipeline zb-v --micro-batch 2",
                        "--model qwen3 --tp 2 --pp 2 --pipeline dualpipe --micro-batch 1",
                        "--model qwen2 --cp 2 --doc-mask",
                        "--model mixtral --dp 2 --cp 2 --cp-mode gather --ep 2 --aux-loss 0.1"};
  for (const char* run : runs) {
    const bool has_gathers = std::string_view(run).find("--sp") != std::string_view::npos;
    for (const std::string_view mode : {"none", "gathers", "selective", "full"}) {
      if (mode == "gathers" && !has_gathers) continue;
      weft(fmt::format("train {0} --data text.txt --seq 9 --batch 5 --steps 3 --dropout 0.1 --recompute {1} --out {1}",
                       run, mode));
    }
    EXPECT_TRUE(same_weights("none", "selective")) << run;
    EXPECT_TRUE(same_weights("none", "full")) << run;
    EXPECT_TRUE(!has_gathers || same_weights("none", "gathers")) << run;
    shell("rm -rf none gathers selective full");
  }
}

#ifndef __SANITIZE_ADDRESS__
TEST_F(Memory, SavingAndExportingNeedNoCopyOfTheModel) {
  edit_config("llama3", {{"vocab_size", 600'000}});
  weft(
      "train --model llama3/config.json --data text.txt --seq 4 --batch 1 --steps 2 --save-every 1 --val-fraction 0 "
      "--out run");
  const Json rank = read_json(here / "run/run.json")["ranks"][0];
  EXPECT_NEAR(rank["peak_rss_bytes"].get<double>() / rank["planned_bytes"].get<double>(), 1, 0.05);
  // The limit is on the heap, in KiB.
  EXPECT_EQ(shell("ulimit -d 16000; weft export run --out model").status, 0);
  EXPECT_GT(fs::file_size(here / "model/model.safetensors"), 3 * 16000 * 1024);
}
#endif

TEST_F(Memory, AutoRecomputesLessAsTheLimitRises) {
  const std::string flags = "--model smollm2-135m --batch 1 --seq 2048";
  const int64_t none = total_bytes(flags + " --recompute none");
  const int64_t full = total_bytes(flags + " --recompute full");
  size_t earlier_ops = SIZE_MAX;
  for (int part = 0; part <= 4; ++part) {
    const int64_t limit = full + (none - full) * part / 4;
    const Json explanation = weft(fmt::format("explain {} --memory {}", flags, limit));
    EXPECT_LE(explanation["memory"]["total"], limit);
    // No more than about one layer's activations are left unused.
    EXPECT_GE(explanation["memory"]["total"], limit - (none - full) / 25);
    size_t ops = 0;
    for (const Json& row : explanation["recompute"]) ops += row["ops"].size() * row["layers"].size();
    EXPECT_LT(ops, std::exchange(earlier_ops, ops));
  }
  EXPECT_EQ(earlier_ops, 0);
}

TEST_F(Memory, AutoPrefersASmallerMicroBatchToReplayingMatmuls) {
  const std::string flags = "--model smollm2-135m --batch 4 --seq 128";
  const Json explanation = weft(fmt::format("explain {} --memory {}", flags, total_bytes(flags + " --micro-batch 2")));
  EXPECT_EQ(explanation["schedule"]["micro_batch"], 2);
  EXPECT_EQ(explanation["recompute"], Json::array());
}

TEST_F(Memory, ARunStaysWithinItsLimitAndGivesTheSameWeights) {
  shell("seq 2000 > long.txt");
  for (const std::string layout : {"--batch 1", "--batch 2 --pp 2"}) {
    const std::string flags = "--model tiny --seq 1024 --dropout 0.1 " + layout;
    const int64_t none = total_bytes(flags);
    const int64_t between = (none + total_bytes(flags + " --recompute full")) / 2;
    EXPECT_LT(train_within(between, flags, "tight")["ranks"][0]["arena_bytes"],
              train_within(none, flags, "loose")["ranks"][0]["arena_bytes"]);
    EXPECT_TRUE(same_weights("tight", "loose"));
    shell("rm -r tight loose");
  }
}

#ifndef __SANITIZE_ADDRESS__
TEST_F(Memory, ThePlanCoversThePagesOfPeersThatASumReads) {
  shell("yes 'some short words' | head -c 20000 > long.txt");
  const std::string flags = "--model tiny --set hidden_size=512 --seq 16 --batch 8 --ranks 8 --precision fp32";
  weft("train --data long.txt --val-fraction 0 --steps 2 --out run " + flags);
  const int64_t planned = total_bytes(flags);
  const Json run = read_json(here / "run/run.json");
  for (const Json& rank : run["ranks"]) EXPECT_LE(rank["peak_rss_bytes"], planned);
}
#endif

TEST_F(Memory, ATokenFileDoesNotStayResident) {
  shell("yes 'some short words' | head -c 24000000 > long.txt");
  weft("train --model tiny --data long.txt --seq 8 --batch 64 --steps 8 --val-fraction 0 --no-save --out run");
  const Json rank = read_json(here / "run/run.json")["ranks"][0];
#ifndef __SANITIZE_ADDRESS__
  EXPECT_LE(rank["peak_rss_bytes"], total_bytes("--model tiny --seq 8 --batch 64 --val-fraction 0"));
#endif
}

TEST_F(Memory, ALimitThatCannotBeMetIsRefusedWithTheLeastThatWouldDo) {
  const std::string flags = "--model tiny --seq 1024 --batch 4 --dp 2";
  const Outcome outcome = shell("weft train --data text.txt --out run --memory 1MiB " + flags);
  EXPECT_EQ(outcome.status, 2);
  EXPECT_THAT(outcome.err, HasSubstr("--zero 3"));
  EXPECT_FALSE(fs::exists(here / "run"));
  std::smatch least;
  ASSERT_TRUE(std::regex_search(outcome.err, least, std::regex("would do is --memory ([0-9]+)MiB"))) << outcome.err;
  const int mebibytes = std::stoi(least[1]);
  EXPECT_LE(total_bytes(fmt::format("{} --memory {}MiB", flags, mebibytes)), mebibytes << 20);
  expect_refusal(fmt::format("explain {} --memory {}MiB", flags, mebibytes - 1), "is too little");
  expect_refusal(fmt::format("explain {} --memory {}MiB --recompute none", flags, mebibytes), "try --recompute auto");
  expect_refusal("explain --model tiny --memory lots", "--memory: cannot be 'lots'; give a size such as");
  expect_refusal("train --model llama3-405b --data text.txt --memory 900TiB", "this machine has");
}

using MemoryLimit = WeftTest;

TEST_F(MemoryLimit, AHugeBatchIsRefusedBeforeItIsCompiled) {
  expect_refusal("train --model tiny --data text.txt --batch 1000000 --memory 64MiB", "too many micro-batches");
}

}  // namespace
}  // namespace weft

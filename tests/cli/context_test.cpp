#include "cli/weft_process.h"

namespace weft {
namespace {

const char* const context_modes[] = {"ring", "ulysses", "gather"};

class Context : public WeftTest {
 protected:
  /// Writes the documents as data.jsonl.
  void write_documents(const std::vector<std::string>& documents) const {
    std::string lines;
    for (const std::string& text : documents) lines += Json{{"text", text}}.dump() + "\n";
    here.write("data.jsonl", lines);
  }

  double loss_sum(const std::string& model, const std::vector<std::string>& documents, const char* flags) const {
    write_documents(documents);
    const Json result = weft(fmt::format("eval --model {} --data data.jsonl --seq 24 {}", model, flags));
    return result["loss"].get<double>() * result["tokens"].get<double>();
  }
};

TEST_F(Context, AMaskedDocumentScoresAsIfItStoodAlone) {
  for (const char* model : {"llama3", "gpt2"}) {
    const auto rest_of_second = [&](const std::string& first, const char* flags) {
      return loss_sum(model, {first, "Second one"}, flags) - loss_sum(model, {first, "S"}, flags);
    };
    const double alone = loss_sum(model, {"Second one"}, "") - loss_sum(model, {"S"}, "");
    EXPECT_NEAR(rest_of_second("First", "--doc-mask"), alone, 1e-4) << model;
    EXPECT_NEAR(rest_of_second("Another text", "--doc-mask"), alone, 1e-4) << model;
    EXPECT_GT(std::abs(rest_of_second("First", "") - alone), 1e-2) << model;
  }
}

TEST_F(Context, DocumentsAreMaskedAlikeInEveryModeAndInTokenFiles) {
  write_documents({"One", "A second, which is longer than a whole sample", "3", "The fourth one", "And five"});
  const std::string shared = " --model llama3 --seq 23 --doc-mask";
  const double expected = weft("eval --data data.jsonl" + shared)["loss"];
  weft("prepare --data data.jsonl --tokenizer bytes --out tokens");
  EXPECT_EQ(weft("eval --data tokens" + shared)["loss"], expected);
  for (const char* mode : context_modes) {
    const Json result = weft(fmt::format(
        "train --data text.txt --val-data tokens --batch 2 --steps 1 --lr 0 --cp 3 --cp-mode {0} --out {0}{1}", mode,
        shared));
    EXPECT_NEAR(result["val_loss"], expected, 1e-5) << mode;
  }
}

TEST_F(Context, LongSequencesGiveTheGradientsOfOneRank) {
  for (const char* mode : context_modes) {
    const std::string check = "check --model llama3 --batch 2 --dropout 0.1 --cp-mode " + std::string(mode);
    EXPECT_EQ(weft(check + " --seq 331 --cp 3 --doc-mask")["same"], true) << mode;
    EXPECT_EQ(weft(check + " --seq 256 --cp 2 --tp 2 --sp --zero 3")["same"], true) << mode;
  }
}

TEST_F(Context, EachModeMovesOnlyWhatItNeeds) {
  const auto kinds = [&](const char* mode) {
    const Json explanation = weft(fmt::format("explain --model tiny --seq 64 --batch 1 --cp 2 --cp-mode {}", mode));
    std::map<std::string, int> counts;
    for (const Json& row : explanation["collectives"]) counts[row["kind"]] += row["count"].get<int>();
    // Those are of the weights' gradients.
    counts.erase("all_reduce");
    return counts;
  };
  using Counts = std::map<std::string, int>;
  constexpr int layers = 4;
  // Keys, values and ordinals go round in both passes, and dk and dv come back.
  EXPECT_EQ(kinds("ring"), (Counts{{"permute", 8 * layers}}));
  EXPECT_EQ(kinds("ulysses"), (Counts{{"all_to_all", 8 * layers}}));
  EXPECT_EQ(kinds("gather"), (Counts{{"all_gather", 2 * layers}, {"reduce_scatter", 2 * layers}}));
}

}  // namespace
}  // namespace weft

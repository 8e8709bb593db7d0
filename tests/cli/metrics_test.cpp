// What a run and `weft eval` measure beside the loss.
#include <numbers>

#include "cli/pytorch_results.h"

namespace weft {
namespace {

class Metrics : public WeftTest {
 protected:
  /// PyTorch's, in float64.
  const Json expected = read_json(fixture("scores.json"));

  void write_documents(const std::string& name, const Json& examples) const {
    std::string lines;
    for (const Json& example : examples) lines += dump_json({{"text", example["text"]}}) + "\n";
    here.write(name, lines);
  }

  std::vector<Json> lines_of(const std::string& name) const {
    std::vector<Json> records;
    std::istringstream lines(read_file(here / name));
    for (std::string line; std::getline(lines, line);) records.push_back(Json::parse(line));
    return records;
  }
};

TEST_F(Metrics, BothZLossesTrainAsInPyTorch) {
  const std::pair<std::string, std::string> runs[] = {{"mixtral", ""},
                                                      {"mixtral", "--tp 2 --sp --pp 2"},
                                                      {"mixtral", "--dp 2 --cp 2 --ep 2 --recompute full"},
                                                      {"deepseek_v3", "--dp 2 --ep 2"},
                                                      {"gemma2", "--tp 2"}};
  for (int index = 0; const auto& [model, layout] : runs) {
    SCOPED_TRACE(model + " " + layout);
    const Json &wanted = expected["z"][model], flags = expected_for(model)["flags"];
    const std::string out = fmt::format("run{}", index++);
    std::string command = fmt::format("train --model {} --data text.txt --out {} --no-save {} {}", model, out, layout,
                                      wanted["flags"].get<std::string>());
    for (const Json& flag : flags) command += " " + flag.get<std::string>();
    weft(command);
    const std::vector<Json> steps = metrics(out);
    ASSERT_EQ(steps.size(), wanted["steps"].size());
    for (size_t step = 0; step < steps.size(); ++step) {
      for (const char* key : {"loss", "grad_norm", "aux_loss", "z_loss", "router_z_loss"})
        EXPECT_NEAR(steps[step].value(key, 1.0) / wanted["steps"][step].value(key, 1.0), 1, 1e-5) << key;
    }
  }
  expect_refusal("train --model gemma2 --data text.txt --out no --router-z-loss 0.1", "but gemma2 has none");
}

TEST_F(Metrics, EvalScoresEachExampleAsPyTorchDoes) {
  for (const std::string model : {"llama_tied", "gemma2"}) {
    const Json& examples = expected["examples"][model];
    write_documents("documents.jsonl", examples);
    const Json total = weft("eval --data documents.jsonl --seq 24 --scores scores.jsonl --model " + model);
    const std::vector<Json> scores = lines_of("scores.jsonl");
    ASSERT_EQ(scores.size(), examples.size());
    double log_prob = 0, hits = 0, bytes = 0;
    for (size_t i = 0; i < scores.size(); ++i) {
      EXPECT_EQ(scores[i]["example"], i);
      EXPECT_EQ(scores[i]["tokens"], examples[i]["tokens"]);
      EXPECT_EQ(scores[i]["accuracy"], examples[i]["accuracy"]);
      EXPECT_NEAR(scores[i]["log_prob"], examples[i]["log_prob"], 1e-4);
      log_prob += examples[i]["log_prob"].get<double>();
      hits += examples[i]["accuracy"].get<double>() * examples[i]["tokens"].get<double>();
      // Nothing predicts the first byte.
      bytes += static_cast<double>(examples[i]["text"].get<std::string>().size() - 1);
    }
    ASSERT_GT(hits, 0);
    EXPECT_NEAR(total["accuracy"], hits / total["tokens"].get<double>(), 1e-9);
    EXPECT_NEAR(total["bits_per_byte"], -log_prob / std::numbers::ln2 / bytes, 1e-5);
  }
  const std::string eval = "eval --model gemma2 --data documents.jsonl --scores ";
  EXPECT_THAT(shell("weft " + eval + "scores.jsonl --seq 12").err, testing::HasSubstr("--seq 12: 2; --seq 23 holds"));
  EXPECT_EQ(lines_of("scores.jsonl")[3]["tokens"], 23);
  expect_refusal(eval + "documents.jsonl", "would be overwritten");
  expect_refusal(eval + "gemma2", "is a folder");
  expect_refusal(eval + "nowhere/scores.jsonl", "its folder does not exist");
}

TEST_F(Metrics, EvalScoresOnlyTheAnswersOfEachChat) {
  const std::string chats[] = {
      R"({"messages": [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Yes"}]})",
      R"({"messages": [{"role": "user", "content": "So"}, {"role": "assistant", "content": "No way"}]})"};
  here.write("both.jsonl", chats[0] + "\n" + chats[1] + "\n");
  here.write("second.jsonl", chats[1] + "\n");
  weft("eval --model llama_tied --data both.jsonl --scores scores.jsonl");
  const Json alone = weft("eval --model llama_tied --data second.jsonl"), score = lines_of("scores.jsonl").at(1);
  EXPECT_NEAR(score["loss"], alone["loss"], 1e-5);
  EXPECT_EQ(score["tokens"], alone["tokens"]);
  EXPECT_EQ(score["bytes"], alone["bytes"]);
}

TEST_F(Metrics, BytesAreThoseOfTheTextWithAnyTokenizer) {
  const Json documents = {{{"text", "Größe: 5 € and  two spaces"}}, {{"text", "The weft 織\nruns across."}}};
  write_documents("documents.jsonl", documents);
  const size_t bytes = (documents[0]["text"].get<std::string>() + documents[1]["text"].get<std::string>()).size();
  // Both start a document with a BOS, so all its text is predicted. One also adds a space.
  for (const std::string name : {"llama2", "llama3"}) {
    here.write(name + "-tokens/tokenizer.json", read_file(fixture("tokenizers") / (name + ".json")));
    here.write(name + "-tokens/config.json", R"({"eos_token_id": 2})");
    weft(
        fmt::format("train --model tiny --tokenizer {0}-tokens --data documents.jsonl --val-data documents.jsonl "
                    "--seq 8 --batch 1 --steps 1 --out {0}-run",
                    name));
    const Json result = weft(fmt::format("eval --model {}-run/model --data documents.jsonl --seq 8", name));
    EXPECT_EQ(result["bytes"], bytes) << name;
    EXPECT_NEAR(metrics(name + "-run", "val_loss").at(0)["val_bits_per_byte"], result["bits_per_byte"], 1e-4);
  }
}

TEST_F(Metrics, EachSourceOfABlendHasItsOwnLosses) {
  // Each file is two samples, and the weights never change.
  const Json& examples = expected["examples"]["llama_tied"];
  here.write("a.txt", "The warp runs along th");
  here.write("b.txt", examples.back()["text"].get<std::string>() + "0123456789-+");
  const Json a = weft("eval --model llama_tied --data a.txt --seq 11"),
             b = weft("eval --model llama_tied --data b.txt --seq 11");
  ASSERT_GT(b["accuracy"], 0);
  const std::string train =
      "train --model llama_tied --data a.txt text.txt b.txt --weights 2 0 1 --seq 11 --batch 6 --steps 1 "
      "--lr 1e-12 --no-save ";
  for (int index = 0; const std::string layout : {"", "--tp 2 --sp --pp 2", "--dp 2 --cp 2"}) {
    const std::string out = fmt::format("run{}", index++);
    const Json result = weft(fmt::format("{} --val-data b.txt a.txt --out {} {}", train, out, layout));
    for (const std::string loss : {"loss/", "val_loss/"}) {
      EXPECT_NEAR(result.at(loss + "a.txt"), a["loss"], 1e-5) << layout;
      EXPECT_NEAR(result.at(loss + "b.txt"), b["loss"], 1e-5) << layout;
    }
    EXPECT_NEAR(result["val_loss"], (a["loss"].get<double>() + b["loss"].get<double>()) / 2, 1e-5) << layout;
    EXPECT_NEAR(result["val_accuracy"], (a["accuracy"].get<double>() + b["accuracy"].get<double>()) / 2, 1e-9)
        << layout;
  }
  const Json held_out = weft(train + "--val-fraction 0.2 --out held");
  EXPECT_NE(held_out.at("val_loss/a.txt"), held_out.at("val_loss/b.txt"));
}

TEST_F(Metrics, RunJsonCountsParametersAndFlops) {
  here.write("config.json", R"({"model_type": "llama", "vocab_size": 257, "hidden_size": 8, "intermediate_size": 16,
                                "num_hidden_layers": 1, "num_attention_heads": 2, "tie_word_embeddings": false})");
  // Neither the z-loss nor the sources' losses may cost another pass over the logits.
  weft(
      "train --model config.json --data text.txt text.txt --weights 1 1 --z-loss 0.1 --seq 4 --batch 3 --steps 2 "
      "--no-save --out run");
  const Json run = read_json(here / "run/run.json");
  constexpr int matrices = 4 * 8 * 8 + 3 * 8 * 16, table = 257 * 8;
  EXPECT_EQ(run["parameters"], matrices + 2 * table + 3 * 8);
  EXPECT_EQ(run["trained_parameters"], run["parameters"]);
  EXPECT_EQ(run["embedding_parameters"], 2 * table);
  // Attention adds 12 for each dimension and key, and a token sees about half of the 4 keys.
  EXPECT_NEAR(run["flops_per_token"], 6 * (matrices + table) + 12 * 8 * 2, 12 * 8);
  EXPECT_DOUBLE_EQ(run["flops"], 24 * run["flops_per_token"].get<double>());
}

}  // namespace
}  // namespace weft

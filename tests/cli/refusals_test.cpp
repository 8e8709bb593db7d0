#include "cli/weft_process.h"

namespace weft {
namespace {

const std::string train_gpt2 = "train --model gpt2 --data text.txt --seq 8 --steps 2 --out run";

using Refusals = WeftTest;

TEST_F(Refusals, BadOptionsAreNamedWithACure) {
  expect_refusal("trian", "did you mean train?");
  expect_refusal("train --data text.txt", "--model is missing");
  const std::pair<const char*, const char*> cases[] = {
      {"--loss-type ipo", "--objective dpo has TRL's sigmoid loss"},
      {"--mirco-batch 2", "unknown option --mirco-batch; did you mean --micro-batch?"},
      {"--lr fast", "--lr: cannot be 'fast'"},
      {"--batch 0", "give a whole number from 1"},
      {"--steps", "--steps"},
      {"--precision fp4", "this version has auto, fp32"},
      {"--seq 25", "past the model's 24 positions"},
      {"--batch 40", "has 196 tokens to train on, but one step of --batch 40 and --seq 8 takes 314"},
      {"--out text.txt/run", "cannot write there"},
      {"--ranks 3 --tp 2", "try --ranks 2 --dp 1 --tp 2"},
      {"--pp 2 --cut 1 2", "must deal the model's 2 layers to the schedule's 2 stages; try --cut 1 1"},
      {"--pp 2 --pipeline zb-h3", "zb-h1"},
      {"--ranks 4 --tp 4", "more than the model's 3 attention heads; try --tp 2 --dp 2"},
      {"--ranks 4 --zero 1 --zero-group 3", "try --zero-group 2"},
      {"--data . --out inside/run", "lies in the data folder"},
      {"--xy 2", "unknown option --xy; --help lists"},
      {"--cp 4 --cp-mode ulysses", "but the model has 3; try --cp-mode ring, or --cp 2 --dp 2"},
      {"--cp-mode gather", "has no effect while --cp is 1"},
      {"--cp 9", "is more than the 8 tokens of --seq"},
      {"--ep 2", "the model has no experts"},
      {"--sp", "--tp is 1"},
      {"--tp 2 --shard '*.c_fc.weight: embed=tp, mlp=tp'", "cannot split transformer.h.0.mlp.c_fc.weight"},
      {"--tp 2 --shard 'transformer.wte.wieght: vocab=tp'", "did you mean transformer.wte.weight?"},
      {"--tp 2 --shard '*.c_fc.weight: rows=tp'", "has no dimension 'rows'; use embed, mlp"},
      {"--tp 2 --shard '*.c_fc.weight: mlp=x'", "there is no axis 'x'"},
  };
  for (const auto& [flags, message] : cases) expect_refusal(train_gpt2 + " " + flags, message);
  // None of them left anything that stands in the way.
  EXPECT_EQ(weft(train_gpt2)["step"], 2);
}

TEST_F(Refusals, BadModelsAreNamedBeforeTraining) {
  expect_refusal(train_gpt2 + " --model llama3-405b", "TiB of memory");
  expect_refusal(train_gpt2 + " --model ./nowhere", "no such file or folder");
  expect_refusal("eval --model tiny --data text.txt", "has no weights");
  shell("cp -r gpt2 old; rm old/tokenizer*");
  expect_refusal(train_gpt2 + " --model old", "has weights but no tokenizer.json");
  shell("touch old/vocab.json");
  expect_refusal(train_gpt2 + " --model old", "has vocab.json but no tokenizer.json");
  edit_config("gpt2", {{"n_layer", 3}});
  expect_refusal(train_gpt2, "h.2.ln_1.weight");
  shell("truncate -s -100 llama3/model.safetensors; rm llama_tied/model.safetensors");
  expect_refusal(train_gpt2 + " --model llama3", "llama3/model.safetensors");
  expect_refusal(train_gpt2 + " --model llama_tied", "safetensors");
  edit_config("gpt2", {{"vocab_size", 100}});
  expect_refusal(train_gpt2 + " --model gpt2/config.json", "text.txt");
  EXPECT_FALSE(fs::exists(here / "run/metrics.jsonl"));
}

TEST_F(Refusals, ARunIsNeitherOverwrittenNorResumedAsAnother) {
  weft(train_gpt2 + " --stop-after 1");
  expect_refusal(train_gpt2, "already holds a run; add --resume");
  expect_refusal(train_gpt2 + " --resume --batch 3", "was made with --batch 8, not 3");
  expect_refusal(train_gpt2 + " --resume --model llama3", "was made with a config");
  shell("weft " + train_gpt2 + " --out other");
  shell(
      "cp other/model/model.safetensors other.safetensors; cp -r gpt2 tuned; mv other.safetensors "
      "tuned/model.safetensors");
  expect_refusal(train_gpt2 + " --resume --model tuned", "was made with --model");
  shell("rm -r other/checkpoints");
  expect_refusal(train_gpt2 + " --resume --out other", "has a finished model but no checkpoint");
  shell("echo more >> text.txt");
  expect_refusal(train_gpt2 + " --resume", "was made with --data");
  EXPECT_EQ(metrics("run").size(), 1);
}

TEST_F(Refusals, GenerationStaysWithinLearnedPositions) {
  expect_refusal("generate --model gpt2 --prompt " + std::string(25, 'a'), "shorten the prompt");
  EXPECT_EQ(weft("generate --model gpt2 --prompt abcd --temperature 0")["tokens"].size(), 21);
}

using Docs = WeftTest;

TEST_F(Docs, TheReferencePageIsCurrent) {
  EXPECT_EQ(shell("weft --reference").out, read_file(fs::path(WEFT_ROOT) / "docs/reference.md"))
      << "run `make reference`";
}

}  // namespace
}  // namespace weft

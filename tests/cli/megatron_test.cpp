#include "weft_process.h"

namespace weft {
namespace {

class MegatronCommand : public WeftTest {
 protected:
  MegatronCommand() { weft("prepare --data text.txt --out text"); }

  static std::string line(const std::string& more) {
    return "megatron --num-layers 2 --hidden-size 16 --num-attention-heads 2 --seq-length 8 --max-position-embeddings "
           "8 "
           "--micro-batch-size 1 --global-batch-size 4 --train-iters 4 --lr 1e-2 --min-lr 1e-3 --threads 1 "
           "--tokenizer-type NullTokenizer --vocab-size 257 --eval-iters 1 " +
           more;
  }

  void expect_same_losses(const std::string& run, const std::string& other, size_t steps) const {
    for (size_t step = 0; step < steps; ++step) {
      for (const char* key : {"loss", "grad_norm"}) {
        const auto expected = metrics(other).at(step)[key].get<double>();
        EXPECT_NEAR(metrics(run).at(step)[key].get<double>(), expected, 1e-5 * expected) << key << step;
      }
    }
  }
};

TEST_F(MegatronCommand, ThePrintedRunFileTrainsTheSameAndSoDoesAnotherLayout) {
  // LayerNorm, learned positions and dropout, with grouped queries: a mix that only Megatron has.
  const std::string flags = line(
      "--group-query-attention --qk-layernorm --data-path 1 text 3 text --split 9,1 "
      "--decoupled-lr 3e-2 --rampup-batch-size 1 3 2 --fp16 --save ");
  const Outcome direct = shell("weft " + flags + "direct");
  ASSERT_EQ(direct.status, 0) << direct.err;
  EXPECT_THAT(direct.err, testing::HasSubstr("note: --fp16: "));
  ASSERT_EQ(shell("weft " + flags + "printed --print > run.toml").status, 0);
  EXPECT_FALSE(fs::exists(here / "printed"));
  weft("train run.toml");
  EXPECT_TRUE(same_weights("direct", "printed"));
  weft(flags + "split --tensor-model-parallel-size 2 --sequence-parallel --pipeline-model-parallel-size 2");
  expect_same_losses("split", "direct", 4);
  EXPECT_LT(weft("eval --model direct/model --data text")["loss"].get<double>(), std::log(257));
}

TEST_F(MegatronCommand, AStepOfARampIsAStepOfASmallerBatch) {
  const std::string flags = line("--data-path text --split 1 --lr-decay-style constant --save ");
  weft(flags + "ramp --rampup-batch-size 2 2 6");
  weft(flags + "small --global-batch-size 2");
  expect_same_losses("ramp", "small", 3);
  EXPECT_EQ(metrics("ramp").at(3)["tokens"], (3 * 2 + 4) * 8);
}

TEST_F(MegatronCommand, TheDecoupledRateMovesOnlyTheEmbeddingsAndTheHead) {
  const std::string flags = line("--mock-data --untie-embeddings-and-output-weights --train-iters 1 --save ");
  weft(flags + "plain");
  weft(flags + "decoupled --decoupled-lr 0.5");
  weft(flags + "fast --lr 0.5");
  auto plain = read_weights(here / "plain/model"), fast = read_weights(here / "fast/model");
  for (const auto& [name, values] : read_weights(here / "decoupled/model")) {
    const bool is_decoupled =
        name == "transformer.wte.weight" || name == "transformer.wpe.weight" || name == "lm_head.weight";
    EXPECT_EQ(values, (is_decoupled ? fast : plain)[name]) << name;
  }
  EXPECT_NE(plain["lm_head.weight"], fast["lm_head.weight"]);
}

TEST_F(MegatronCommand, AScriptThatExitsEarlyGoesOnWhenItIsRunAgain) {
  const std::string flags = line("--data-path text --rampup-batch-size 1 3 2 ");
  weft(flags + "--save whole");
  EXPECT_EQ(weft(flags + "--save run --load run/ --exit-duration-in-mins 0")["step"], 1);
  EXPECT_EQ(weft(flags + "--save run --load run --exit-interval 3")["step"], 3);
  expect_refusal(flags + "--save run --lr 0.5", "holds a run with another lr; name another folder, or add --load run");
  expect_refusal(flags + "--save other --load run --no-load-optim", "add --finetune");
  EXPECT_EQ(weft(flags + "--save branch --load run --ckpt-step 1 --exit-interval 1")["step"], 2);
  weft(flags + "--save branch --load run --ckpt-step 1");
  EXPECT_TRUE(same_weights("branch", "whole"));
  weft(flags + "--save run --load run --exit-interval 3 --no-load-optim");
  EXPECT_TRUE(same_weights("run", "whole"));
  EXPECT_EQ(weft(flags + "--save whole")["step"], 4);

  EXPECT_EQ(weft(flags + "--save tuned --load run --finetune --exit-interval 2")["step"], 2);
  EXPECT_EQ(weft(flags + "--save tuned --load run --finetune --exit-interval 2")["step"], 4);
  EXPECT_LT(metrics("tuned")[0]["loss"], metrics("whole")[0]["loss"]);
  expect_refusal(flags + "--save run/model --load run/model", "is a Hugging Face folder");
  EXPECT_THAT(shell("weft " + line("--data-path text text --split 9,1 --print")).out,
              testing::HasSubstr("weights = [396,396]"));
  expect_refusal(flags + "--pretrained-checkpoint run --hidden-size 32", "has other weights");
}

TEST_F(MegatronCommand, ACureThatNamesAnOptionOfTrainCanBeAdded) {
  const std::string flags = line("--data-path text --save run --load run --exit-interval 2 ");
  weft(flags);
  expect_refusal(flags + "--global-batch-size 2", "--allow-change");
  EXPECT_EQ(weft(flags + "--global-batch-size 2 --allow-change batch")["step"], 4);
}

TEST_F(MegatronCommand, AHybridWithExpertsTrainsTheSameOnAnotherLayout) {
  const std::string flags = line(
      "--mock-data --num-layers 4 --hybrid-layer-pattern 'M*E-' --position-embedding-type none --squared-relu "
      "--disable-bias-linear --mamba-head-dim 8 --mamba-num-groups 2 --mamba-state-dim 4 --num-experts 4 "
      "--moe-router-score-function sigmoid --moe-router-enable-expert-bias --moe-shared-expert-intermediate-size 8 "
      "--train-iters 2 --save ");
  weft(flags + "one");
  weft(flags + "split --tensor-model-parallel-size 2 --sequence-parallel --pipeline-model-parallel-size 2");
  expect_same_losses("split", "one", 2);
}

TEST_F(MegatronCommand, WhatFollowsAnEndOfTextIsLeftOutOfTheLoss) {
  // The first sample's targets are b, the end of text, and the second text's letter.
  const auto loss = [&](const std::string& run, const std::string& second, const std::string& more) {
    write_file(here / "two.jsonl", "{\"text\": \"ab\"}\n{\"text\": \"" + second + "\"}\n");
    weft("train --model tiny --data two.jsonl --no-shuffle --batch 1 --steps 1 --val-fraction 0 --out " + run + more);
    return metrics(run).at(0)["loss"].get<double>();
  };
  const double masked = loss("x", "x", " --seq 3 --eod-mask-loss");
  EXPECT_EQ(loss("y", "y", " --seq 3 --eod-mask-loss"), masked);
  EXPECT_NEAR(loss("short", "x", " --seq 2"), masked, 1e-5);
  EXPECT_GT(std::abs(loss("plain", "x", " --seq 3") - masked), 1e-3);
}

TEST_F(MegatronCommand, AFlagThatDisagreesWithThePretrainedModelIsRefused) {
  const std::string llama = line(
      "--data-path text --ffn-hidden-size 8 --normalization RMSNorm --swiglu --position-embedding-type rope "
      "--disable-bias-linear ");
  weft(llama + "--rotary-base 500 --save base");
  const std::string tuning = llama + "--pretrained-checkpoint base --save tuned ";
  for (const char* flag : {"--rotary-base 10000", "--norm-epsilon 0.1", "--hidden-dropout 0.3", "--window-size 3,0"}) {
    expect_refusal(tuning + flag, "disagrees with base/model/config.json");
  }
  weft(tuning + "--rotary-base 500 --seq-length 16 --max-position-embeddings 16");
  EXPECT_EQ(read_json(here / "tuned/model/config.json")["max_position_embeddings"], 16);
}

}  // namespace
}  // namespace weft

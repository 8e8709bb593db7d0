#include <nlohmann/json.hpp>
#include <sstream>

#include "support/scratch.h"
#include "weft/commands/megatron/translate.h"
#include "weft/config/rates.h"
#include "weft/config/run_file.h"
#include "weft/load/model_source.h"
#include "weft/models/model.h"

namespace weft {
namespace {

class MegatronFlags : public testing::Test {
 protected:
  static constexpr const char* llama_flags =
      "--normalization RMSNorm --swiglu --position-embedding-type rope --disable-bias-linear ";

  static MegatronRun translate(const std::string& more, std::optional<int64_t> ranks = {},
                               const std::string& usual = "--train-iters 100 --mock-data") {
    std::istringstream line(
        "--num-layers 8 --hidden-size 96 --num-attention-heads 4 --seq-length 10 --max-position-embeddings 16 "
        "--micro-batch-size 2 --lr 1 --tokenizer-type NullTokenizer --vocab-size 50 " +
        usual + " " + more);
    std::vector<std::string> words;
    for (std::string word; line >> word;) words.push_back(word);
    return translate_megatron(words, ranks);
  }

  static Json model_json(const std::string& flags) { return Json::parse(translate(flags).config.model); }

  static TrainConfig resolved(TrainConfig config) {
    resolve_options(config);
    return config;
  }

  Scratch scratch;
};

TEST_F(MegatronFlags, DefaultsAreMegatrons) {
  const TrainConfig config = translate("", 3, "--train-iters 100 --data-path books").config;
  EXPECT_THAT(config.betas, testing::ElementsAre(0.9, 0.999));
  EXPECT_EQ(std::tuple(config.weight_decay, config.clip, config.seed, config.batch), std::tuple(0.01, 1, 1234, 6));
  EXPECT_EQ(std::tuple(config.schedule, *config.min_lr, *config.warmup), std::tuple("linear", 0, 0));
  EXPECT_DOUBLE_EQ(config.val_fraction, 0.03);
  EXPECT_DOUBLE_EQ(config.test_fraction, 0.001);
  EXPECT_TRUE(config.no_save);
  const Json model = Json::parse(config.model);
  EXPECT_EQ(model["model_type"], "gpt2");
  EXPECT_EQ(model["n_inner"], 384);
  EXPECT_EQ(model["resid_pdrop"], 0.1);
  EXPECT_EQ(model["tie_word_embeddings"], true);
  EXPECT_EQ(model["eos_token_id"], 49);
  EXPECT_EQ(model_json("--swiglu")["intermediate_size"], 256);
}

TEST_F(MegatronFlags, AMixIsTheFamilyOfTransformersThatHasTheSameWeights) {
  const std::pair<const char*, const char*> families[] = {
      {"", "llama"},
      {"--add-qkv-bias", "qwen2"},
      {"--qk-layernorm", "qwen3"},
      {"--window-size 3,0", "mistral"},
      {"--num-experts 4 --moe-ffn-hidden-size 7", "mixtral"},
      {"--num-experts 4 --qk-layernorm --moe-layer-freq 2", "qwen3_moe"},
      {"--num-experts 4 --moe-router-pre-softmax", "megatron_gpt"},
      {"--num-experts 4 --moe-router-topk-scaling-factor 2", "megatron_gpt"},
      {"--rotary-percent 0.5", "megatron_gpt"},
      {"--multi-latent-attention --qk-layernorm --norm-epsilon 1e-6 --num-experts 4 --moe-layer-freq [0]*3+[1]*5 "
       "--moe-router-score-function sigmoid --moe-shared-expert-intermediate-size 512",
       "deepseek_v3"},
      {"--normalization LayerNorm", "megatron_gpt"}};
  const auto weights_of = [](const std::string& flags) {
    std::vector<std::pair<Shape, float>> weights;
    for (const Parameter& weight : make_model({model_json(flags), "flags"}).parameters()) {
      weights.emplace_back(weight.shape(), weight.initial.init_std);
    }
    return weights;
  };
  for (const auto& [more, family] : families) {
    const std::string flags = llama_flags + std::string(more);
    EXPECT_EQ(model_json(flags)["model_type"], family) << more;
    // Learned positions make it the general family, and add their table after the first weight.
    auto general = weights_of(flags + " --position-embedding-type learned_absolute");
    EXPECT_EQ(general.at(1).first, Shape({16, 96}));
    general.erase(general.begin() + 1);
    EXPECT_EQ(weights_of(flags), general) << more;
  }
  EXPECT_EQ(model_json(llama_flags + std::string("--window-size 3,0"))["sliding_window"], 4);
}

TEST_F(MegatronFlags, ProjectionsIntoTheResidualStreamStartSmaller) {
  const Json config = model_json(llama_flags + std::string("--init-method-std 0.5 --num-experts 2 --moe-layer-freq 2"));
  for (const Parameter& weight : make_model({config, "flags"}).parameters()) {
    const bool goes_back = weight.name().ends_with("o_proj.weight") || weight.name().ends_with("down_proj.weight");
    EXPECT_EQ(weight.initial.init_std, !weight.decays ? 0 : (goes_back ? 0.125 : 0.5)) << weight.name();
  }
}

TEST_F(MegatronFlags, TheLayoutCarriesOver) {
  const std::string sizes = "--tensor-model-parallel-size 2 --pipeline-model-parallel-size=4 --sequence-parallel ";
  TrainConfig config = translate(sizes +
                                     "--context-parallel-size 2 --cp-comm-type a2a --use-distributed-optimizer "
                                     "--num-layers-per-virtual-pipeline-stage 1 --recompute-activations",
                                 48)
                           .config;
  EXPECT_EQ(std::tuple(*config.dp, config.tp, config.pp, config.cp, *config.vpp, config.zero),
            std::tuple(3, 2, 4, 2, 2, 1));
  EXPECT_EQ(std::tuple(config.sp, config.cp_mode, config.pipeline, config.recompute),
            std::tuple(true, "ulysses", "interleaved", "selective"));
  config = translate(sizes + "--decoder-first-pipeline-num-layers 1 --decoder-last-pipeline-num-layers 3").config;
  EXPECT_THAT(config.cut, testing::ElementsAre(1, 2, 2, 3));
  config =
      translate(llama_flags + std::string("--num-experts 4 --expert-model-parallel-size 4 --moe-aux-loss-coeff 0.5"))
          .config;
  EXPECT_EQ(std::tuple(*config.dp, config.ep, *config.aux_loss), std::tuple(4, 4, 0.5 * 8 / 2));
}

TEST_F(MegatronFlags, TheRateFollowsTheSamplesThroughABatchRamp) {
  const std::string by_samples = "--mock-data --train-samples 100 --lr-warmup-samples 16 --lr-decay-samples 80";
  for (const char* ramp :
       {"--rampup-batch-size 2 3 14 --global-batch-size 8", "--step-batch-size-schedule 0:2 0.07K:5 140:8"}) {
    const TrainConfig config =
        resolved(translate(ramp + std::string(" --min-lr 0.25 --decoupled-lr 2"), {}, by_samples).config);
    int64_t consumed = 0, step = 0;
    while (consumed < 100) {
      const int64_t batch = consumed < 7 ? 2 : (consumed < 14 ? 5 : 8);
      EXPECT_EQ(batch_at(config, ++step), batch) << step;
      consumed += batch;
      for (const double peak : {1, 2}) {
        const double rate =
            consumed <= 16 ? peak * consumed / 16 : std::max(0.25, peak - (peak - 0.25) * (consumed - 16) / 64);
        EXPECT_DOUBLE_EQ(peak == 1 ? learning_rate(config, step) : embedding_rate(config, step), rate) << step;
      }
    }
    EXPECT_EQ(config.steps, step);
  }
}

TEST_F(MegatronFlags, EachDecayStyleHasItsShape) {
  const auto rate = [](const std::string& style, int64_t step) {
    return learning_rate(
        resolved(translate("--lr-decay-iters 80 --lr-warmup-fraction .05 --lr-decay-style " + style).config), step);
  };
  EXPECT_DOUBLE_EQ(rate("cosine", 2), 0.5);
  EXPECT_DOUBLE_EQ(rate("cosine", 42), 0.5);
  EXPECT_EQ(rate("cosine", 90), 0);
  EXPECT_EQ(rate("constant", 90), 1);
  EXPECT_DOUBLE_EQ(rate("inverse-square-root", 64), 0.25);
  EXPECT_DOUBLE_EQ(rate("WSD --lr-wsd-decay-iters 40 --lr-wsd-decay-style linear", 50), 0.75);
  EXPECT_DOUBLE_EQ(rate("WSD --lr-wsd-decay-iters 40 --lr-wsd-decay-style minus_sqrt", 50), 0.5);
  EXPECT_NEAR(rate("WSD --lr-wsd-decay-iters 30 --lr-wsd-decay-style cosine", 60), 0.75, 1e-12);
}

TEST_F(MegatronFlags, TheRunFileGivesTheSameOptionsAndCarriesTheNotes) {
  const std::string blend = scratch.write("blend",
                                          "\xEF\xBB\xBF"
                                          "0.3 it's\r\n\r\n7e-1 \"b\"\r\n");
  MegatronRun run = translate(
      "--bf16 --loss-scale 2 --overlap-grad-reduce --log-interval 5 --rotary-base 5 --split '90,8,2' --save out", {},
      "--train-iters 9 --data-args-path " + blend);
  EXPECT_THAT(run.config.data, testing::ElementsAre("it's", "\"b\""));
  EXPECT_THAT(run.config.weights, testing::ElementsAre(0.3, 0.7));
  EXPECT_EQ(run.config.val_fraction, 0.08);
  EXPECT_EQ(run.config.precision, "bf16");
  TrainConfig again;
  read_run_file(scratch.write("run.toml", run.run_file), train_options(again));
  EXPECT_EQ(options_to_json(train_options(again)), options_to_json(train_options(run.config)));
  for (const char* note :
       {"# --loss-scale: ", "# --overlap-grad-reduce: ", "# --log-interval: ", "# --rotary-base: no effect"}) {
    EXPECT_THAT(run.run_file, testing::HasSubstr(note));
  }
}

TEST_F(MegatronFlags, Gpt2sTwoFilesGiveTheIdsOfItsTokenizerJson) {
  const Json model = read_json(fixture("tokenizers/gpt2.json"))["model"];
  std::string merges = "#version: 0.2\r\n";
  for (const Json& merge : model["merges"]) {
    merges += (merge.is_string() ? merge.get<std::string>()
                                 : merge[0].get<std::string>() + " " + merge[1].get<std::string>()) +
              "\r\n";
  }
  const std::string flags = fmt::format("--tokenizer-type GPT2BPETokenizer --vocab-file {} --merge-file ",
                                        scratch.write("vocab.json", model["vocab"].dump()).string());
  const TrainConfig config = translate(flags + scratch.write("merges.txt", merges + "\r\n").string()).config;
  EXPECT_EQ(Json::parse(config.model)["vocab_size"], model["vocab"].size());
  const std::string text = read_file(fixture("training/text.txt"));
  EXPECT_EQ(open_tokenizer(config.tokenizer).encode(text),
            Tokenizer::load(fixture("tokenizers/gpt2.json")).encode(text));
  EXPECT_THAT(refusal([&] { translate(flags + scratch.write("other.txt", "#version\nqq zz\n").string()); }),
              testing::HasSubstr("other.txt: line 2: is not two tokens"));
}

TEST_F(MegatronFlags, ASentencePieceModelGivesItsSize) {
  const std::string piece =
                        "\x0A\x03\x0A\x01"
                        "a",
                    settings = "\x12\x80\x01" + std::string(128, '\x0A');
  const std::string flags = "--tokenizer-type Llama2Tokenizer --tokenizer-model ";
  EXPECT_EQ(model_json(flags + scratch.write("a.model", piece + piece + piece + settings).string())["vocab_size"], 3);
  EXPECT_THAT(refusal([&] { translate(flags + scratch.write("b.model", piece + settings.substr(0, 9)).string()); }),
              testing::HasSubstr("b.model: is not a SentencePiece model"));
}

TEST_F(MegatronFlags, WhatWouldChangeTheMathsIsRefusedByName) {
  const std::string theirs = scratch.write("theirs/latest_checkpointed_iteration.txt", "5").parent_path();
  const std::pair<std::string, std::string> cases[] = {
      {"--fp4-format e2m1", "--fp4-format e2m1: Weft does not support FP4"},
      {"--lr-warmup-init 0.5", "--lr-warmup-init 0.5: would change the maths, and Weft supports only 0"},
      {"--optimizer sgd", "--optimizer: cannot be 'sgd'"},
      {"--optimizer muon", "give --muon-momentum 0.95 --muon-nesterov --muon-extra-scale-factor 0.2"},
      {"--position-embedding-type mrope", "--position-embedding-type: cannot be 'mrope'"},
      {"--qk-l2-norm --moe-expert-capacity-factor 2",
       "drop it\n--moe-expert-capacity-factor 2: Weft does not support a capacity"},
      {"--num-experts 4 --moe-model-type deepspeed_moe", "has a capacity factor"},
      {"--num-experts 4 --quick-geglu", "--quick-geglu: Weft has only gpt-oss's form"},
      {"--num-experts 8 --moe-router-score-function sigmoid --moe-router-num-groups 4 --moe-router-group-topk 2",
       "by its two best experts"},
      {"--num-experts 4 --moe-layer-freq [0]*3+[1]*4", "a 0 or 1 for each layer"},
      {"--num-experts 4 --moe-layer-freq ([1]*8", "a 0 or 1 for each layer"},
      {"--hybrid-layer-pattern MG", "give each layer as M"},
      {"--hybrid-layer-pattern M*", "--num-layers 8: is not the length"},
      {"--log-bogus-flag", "--log-bogus-flag: is not a flag"},
      {"--fp8-bogus", "--fp8-bogus: is not a flag"},
      {"--use-fused-bogus", "--use-fused-bogus: is not a flag"},
      {"--recompute sometimes", "--recompute: cannot be 'sometimes'"},
      {"--reset-attention-mask", "with --reset-position-ids"},
      {"--lr-decay-style WSD --lr-wsd-decay-iters 3", "give linear, cosine or minus_sqrt"},
      {"--lr-warmup-samples 5", "give --lr-warmup-iters"},
      {"--load " + theirs + " --save " + theirs, "holds Megatron's own checkpoints"},
      {"--data-path a", "and --mock-data both name the data"},
      {"--hiden-size 8", "did you mean --hidden-size?"},
      {"--swiglu true", "--swiglu true: takes no value"},
      {"--hidden-size", "--hidden-size: takes one value, but got 0"}};
  for (const auto& one : cases) EXPECT_THAT(refusal([&] { translate(one.first); }), testing::HasSubstr(one.second));
  EXPECT_THAT(refusal([] { translate("--tensor-model-parallel-size 2", 3); }), testing::HasSubstr("has 3 ranks"));
  EXPECT_NO_THROW(translate("--rotary-percent 1.0 --optimizer adam"));
}

TEST_F(MegatronFlags, SquaredReluIsArceeOrNemotron) {
  const std::string flags = "--squared-relu --position-embedding-type rope ";
  EXPECT_EQ(model_json(flags + "--normalization RMSNorm")["model_type"], "arcee");
  const Json nemotron = model_json(flags);
  EXPECT_EQ(nemotron["model_type"], "nemotron");
  EXPECT_EQ(nemotron["partial_rotary_factor"], 1);
  EXPECT_EQ(nemotron["hidden_act"], "relu2");
}

TEST_F(MegatronFlags, ListsOfLayersArePythonsAndLeaveOutThoseThatDoNothing) {
  const auto dense = [](const std::string& flags) {
    return model_json("--num-experts 2 --moe-layer-freq " + flags)["mlp_only_layers"];
  };
  EXPECT_EQ(dense("([0]+[1,1,0]*2)*1+[1]"), Json({0, 3, 6}));
  EXPECT_EQ(dense("([0,1]*4) --noop-layers 0,5"), Json({1, 3, 4}));
  EXPECT_EQ(model_json("--swiglu --noop-layers 0,5")["num_hidden_layers"], 6);
  EXPECT_EQ(model_json("--position-embedding-type rope --no-rope-freq 4")["layers_without_rope"], Json({3, 7}));
  const Json types = model_json("--window-size 3,0 --window-attn-skip-freq 2")["layer_types"];
  EXPECT_EQ(types[0], "sliding_attention");
  EXPECT_EQ(types[1], "full_attention");
}

TEST_F(MegatronFlags, LossesPrecisionAndOptimizerCarryOver) {
  const TrainConfig config =
      translate(
          "--fp8-format hybrid --eod-mask-loss --optimizer muon --muon-momentum 0.95 --muon-nesterov "
          "--muon-extra-scale-factor 0.2 --num-experts 4 --moe-layer-freq 4 --moe-z-loss-coeff 0.25 --mtp-num-layers 1 "
          "--moe-router-score-function sigmoid --iterations-to-skip 9 4 3")
          .config;
  EXPECT_EQ(std::tuple(config.precision, config.optimizer, config.eod_mask_loss), std::tuple("fp8", "muon", true));
  EXPECT_EQ(std::tuple(config.router_z_loss, config.mtp_loss, config.router_bias_rate), std::tuple(0.5, 0.1, 0));
  EXPECT_THAT(config.skip_data, testing::ElementsAre(3, 4, 9, 9));
  EXPECT_EQ(translate("--optimizer-cpu-offload --device cuda").config.offload, "optimizer");
  EXPECT_THAT(translate("--optimizer-cpu-offload").run_file, testing::HasSubstr("on the CPU already"));
}

TEST_F(MegatronFlags, MindSpeedsFlagsMapToWeftsOrPassWithANote) {
  const MegatronRun run = translate(
      "--context-parallel-size 2 --context-parallel-algo ulysses_cp_algo --use-ascend-mc2 --recompute-norm "
      "--pipeline-model-parallel-size 2 --schedules-method dualpipev --tensor-model-parallel-size 2 --num-experts 4 "
      "--moe-tp-extend-ep --disable-bias-linear --n-shared-experts 2");
  EXPECT_EQ(
      std::tuple(run.config.cp_mode, run.config.recompute, run.config.pipeline, run.config.ep, run.config.expert_tp),
      std::tuple("ulysses", "selective", "dualpipe-v", 2, 1));
  EXPECT_EQ(Json::parse(run.model)["shared_expert_intermediate_size"], 2 * 384);
  EXPECT_THAT(run.run_file, testing::HasSubstr("# --use-ascend-mc2: "));
}

TEST_F(MegatronFlags, WeftsOwnOptionsWin) {
  const TrainConfig config = translate(
                                 "--recompute-activations --recompute auto --tensor-model-parallel-size 4 --tp 2 "
                                 "--trace --set n_layer=2 --set n_head=2 --tokens 1e3",
                                 4)
                                 .config;
  EXPECT_EQ(std::tuple(config.recompute, config.tp, *config.dp, config.trace), std::tuple("auto", 2, 2, true));
  EXPECT_THAT(config.config_changes, testing::ElementsAre("n_layer=2", "n_head=2"));
  EXPECT_EQ(config.tokens, 1e3);
  EXPECT_FALSE(config.decay_steps);
}

TEST_F(MegatronFlags, AnExitWithoutSavingEndsTheRunAndKeepsItsSchedule) {
  const TrainConfig config = resolved(translate("--exit-interval 25").config);
  EXPECT_EQ(config.steps, 25);
  EXPECT_DOUBLE_EQ(learning_rate(config, 25), learning_rate(resolved(translate("").config), 25));
}

TEST_F(MegatronFlags, HeldOutDataStaysOutWithoutValidation) {
  EXPECT_DOUBLE_EQ(translate("--split 80,10,10 --eval-iters 0").config.held_out_fraction(), 0.2);
}

TEST_F(MegatronFlags, OneExpertNeedsTheSoftmaxFirstAndRetainedSavesAreKept) {
  const std::string experts = std::string(llama_flags) + "--num-experts 4 --moe-router-topk 1 ";
  EXPECT_THAT(refusal([&] { translate(experts); }), testing::HasSubstr("--moe-router-pre-softmax"));
  EXPECT_EQ(model_json(experts + "--moe-router-pre-softmax")["norm_topk_prob"], false);
  const std::string saving = "--save " + (scratch / "run").string() + " --save-interval 4 --save-retain-interval ";
  EXPECT_EQ(translate(saving + "12").config.keep_every, 12);
  EXPECT_EQ(translate(saving + "12").config.keep_checkpoints, 1);
  EXPECT_THAT(refusal([&] { translate(saving + "10"); }), testing::HasSubstr("multiple"));
}

}  // namespace
}  // namespace weft

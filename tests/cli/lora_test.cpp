// LoRA against PEFT in float64, whose results the fixtures hold.

#include "cli/weft_process.h"

namespace weft {
namespace {

constexpr const char* adapter_file = "adapter_model.safetensors";

class LoraTest : public WeftTest {
 protected:
  void copy_adapter(const std::string& model) const { fs::copy(fixture("lora") / model / "start", here / "adapter"); }

  double loss_of(const std::string& arguments) const {
    return weft("eval --data text.txt --seq 11 --model " + arguments)["loss"];
  }

  const std::string run =
      "train --model llama3 --data text.txt --seq 11 --batch 4 --steps 4 --lr 0.01 --val-fraction 0 ";
};

class LoraParity : public LoraTest, public testing::WithParamInterface<std::tuple<std::string, const char*>> {};

TEST_P(LoraParity, TrainingFollowsPeft) {
  const auto [name, layout] = GetParam();
  const std::string model = name.substr(0, name.find('+'));
  const Json expected = read_json(fixture("lora") / name / "expected.json");
  copy_adapter(name);
  if (const auto tokens = expected.value("new_tokens", std::vector<std::string>()); !tokens.empty())
    here.write("adapter/tokenizer.json", Tokenizer::bytes().with_tokens(tokens).files().at("tokenizer.json"));
  std::string arguments = fmt::format("train --model {} --adapter adapter --data text.txt --out run {}", model, layout);
  for (const Json& flag : expected["flags"]) arguments += " " + flag.get<std::string>();
  weft(arguments);

  const std::vector<Json> steps = metrics("run");
  ASSERT_EQ(steps.size(), expected["steps"].size());
  for (size_t step = 0; step < steps.size(); ++step) {
    for (const char* key : {"loss", "grad_norm"}) {
      EXPECT_NEAR(steps[step][key].get<double>() / expected["steps"][step][key].get<double>(), 1, 1e-5) << key;
    }
  }
  EXPECT_LT(largest_difference(here / "run/adapter", fixture("lora") / name / "end", adapter_file), 5e-6);
  EXPECT_NEAR(loss_of(model + " --adapter adapter"), expected["start_loss"], 1e-5);
  EXPECT_NEAR(loss_of(model + " --adapter run/adapter"), expected["end_loss"], 1e-5);
  EXPECT_NEAR(loss_of("run/model"), expected["end_loss"], 1e-5);
}

INSTANTIATE_TEST_SUITE_P(Layouts, LoraParity,
                         testing::Combine(testing::Values("gpt2", "llama3", "llama_tied", "mixtral"),
                                          testing::Values("", "--ranks 3 --tp 3", "--ranks 4 --tp 2 --sp --zero 3",
                                                          "--cp 2 --recompute full --micro-batch 2",
                                                          "--ranks 4 --pp 2 --zero 1 --pipeline zb-v", "--pp 3")));
INSTANTIATE_TEST_SUITE_P(Variants, LoraParity,
                         testing::Combine(testing::Values("gpt2+dora", "llama_tied+dora", "llama3+tokens",
                                                          "mixtral+router"),
                                          testing::Values("", "--ranks 4 --tp 2 --sp --zero 3 --recompute full",
                                                          "--cp 2 --pp 2 --pipeline zb-v --micro-batch 2")));
INSTANTIATE_TEST_SUITE_P(SharedHeads, LoraParity,
                         testing::Combine(testing::Values("llama3+tokens"), testing::Values("--tp 4")));
INSTANTIATE_TEST_SUITE_P(Experts, LoraParity,
                         testing::Combine(testing::Values("mixtral"),
                                          testing::Values("--ranks 4 --ep 2 --pp 2 --pipeline dualpipe")));

TEST_F(LoraTest, NewAdaptersStartFromTheModelAndLearn) {
  weft(run + "--out full --steps 1");
  weft(run + "--out run --lora 2 --lora-targets q_proj mlp.up_proj --tp 2");
  EXPECT_NEAR(metrics("run")[0]["loss"], metrics("full")[0]["loss"], 1e-5);
  EXPECT_LT(loss_of("run/model"), loss_of("llama3") - 0.01);

  const Json config = read_json(here / "run/adapter/adapter_config.json");
  EXPECT_EQ(config["lora_alpha"], 4);
  EXPECT_EQ(config["target_modules"], Json({"q_proj", "mlp.up_proj"}));
  EXPECT_FALSE(fs::exists(here / "run/model/adapter_config.json"));
  const auto before = read_weights(here / "llama3");
  for (const auto& [name, values] : read_weights(here / "run/model")) {
    const bool adapted = name.ends_with("q_proj.weight") || name.ends_with("up_proj.weight");
    EXPECT_EQ(values != before.at(name), adapted) << name;
  }
  const std::string greedy = "generate --prompt The --temperature 0 --tokens 8 --model ";
  EXPECT_EQ(weft(greedy + "llama3 --adapter run/adapter"), weft(greedy + "run/model"));
}

TEST_F(LoraTest, NewVariantsStartFromTheModelAndAreWrittenAsPeftHasThem) {
  const std::string tied = run + "--model llama_tied ";
  weft(tied + "--out full --steps 1");
  const std::string variants =
      tied +
      "--lora 2 --dora --lora-targets q_proj,down_proj --lora-dropout 0.5 --modules-to-save lm_head,norm "
      "--lora-rank-pattern 1.mlp.down_proj=3 --lora-alpha-pattern 'layers.0.*q_proj=0.5' --tp 2 --out ";
  weft(variants + "run");
  EXPECT_NEAR(metrics("run")[0]["loss"], metrics("full")[0]["loss"], 1e-5);
  EXPECT_NEAR(loss_of("run/model"), loss_of("llama_tied --adapter run/adapter"), 1e-5);
  EXPECT_EQ(read_json(here / "run/model/config.json")["tie_word_embeddings"], true);
  const Json config = read_json(here / "run/adapter/adapter_config.json");
  const Json expected = {{"target_modules", {"q_proj", "down_proj"}},
                         {"use_dora", true},
                         {"lora_dropout", 0.5},
                         {"rank_pattern", {{"model.layers.1.mlp.down_proj", 3}}},
                         {"alpha_pattern", {{"model.layers.0.self_attn.q_proj", 0.5}}},
                         {"modules_to_save", {"lm_head", "model.embed_tokens", "model.norm"}},
                         {"ensure_weight_tying", true}};
  for (const auto& item : expected.items()) EXPECT_EQ(config[item.key()], item.value()) << item.key();

  weft(variants + "parts --stop-after 2");
  const std::string resume = "train --model llama_tied --data text.txt --tp 2 --resume --out parts";
  expect_refusal(resume + " --modules-to-save norm", "--modules-to-save");
  weft(resume);
  EXPECT_TRUE(same_weights("run", "parts"));
}

TEST_F(LoraTest, AddedTokensStartAtTheMeanAndAreTrained) {
  const std::string adding = run + "--add-tokens the '<|new|>' ";
  weft(adding + "--lr 1e-30 --steps 1 --tp 2 --out still");
  const auto before = read_weights(here / "llama3");
  auto after = read_weights(here / "still/model");
  for (const char* table : {"model.embed_tokens.weight", "lm_head.weight"}) {
    ASSERT_EQ(after[table].size(), 259 * 12);
    for (size_t at = 257 * 12; at < after[table].size(); ++at) {
      double sum = 0;
      for (size_t row = 0; row < 257; ++row) sum += before.at(table)[row * 12 + at % 12];
      EXPECT_NEAR(after[table][at], sum / 257, 1e-7) << table;
    }
  }

  weft(adding + "--lora 2 --out run");
  EXPECT_NEAR(metrics("run")[0]["loss"], metrics("still")[0]["loss"], 1e-5);
  EXPECT_EQ(read_json(here / "run/adapter/adapter_config.json")["trainable_token_indices"]["lm_head"],
            Json({257, 258}));
  EXPECT_THAT(Tokenizer::load(here / "run/adapter/tokenizer.json").encode("the<|new|>"),
              testing::ElementsAre(257, 258));
  EXPECT_NE(read_weights(here / "run/model")["model.embed_tokens.weight"], after["model.embed_tokens.weight"]);
  EXPECT_NEAR(loss_of("run/model"), loss_of("llama3 --adapter run/adapter"), 1e-5);
  weft(adding + "--lora 2 --out parts --stop-after 2");
  weft("train --model llama3 --data text.txt --resume --out parts");
  EXPECT_TRUE(same_weights("run", "parts"));
}

TEST_F(LoraTest, AddedTokensFollowThoseThatOnlyTheConfigNames) {
  here.write("llama3/tokenizer_config.json",
             R"({"added_tokens_decoder": {"257": {"content": "<pad>", "special": true}}})");
  const Tokenizer tokenizer =
      Tokenizer::load(here / "llama3/tokenizer.json").with_tokens(std::vector<std::string>{"new"});
  const Json listed = Json::parse(tokenizer.files().at("tokenizer.json"))["added_tokens"];
  EXPECT_EQ(listed[1]["content"], "<pad>");
  EXPECT_EQ(listed[2]["id"], 258);
  EXPECT_EQ(Json::parse(tokenizer.files().at("tokenizer_config.json"))["added_tokens_decoder"]["258"]["content"],
            "new");
  EXPECT_THAT(tokenizer.encode("new<pad>"), testing::ElementsAre(258, 257));
}

TEST_F(LoraTest, FrozenWeightsHaveNoGradientOrOptimizerState) {
  const Json memory = weft("explain --model llama3 --seq 11 --lora 4 --lora-targets o_proj")["memory"];
  // Two layers have a [4, 32] and a [12, 4] each.
  const size_t adapters = sizeof(float) * 2 * (4 * 32 + 12 * 4);
  EXPECT_EQ(memory["gradients"], adapters);
  EXPECT_EQ(memory["optimizer"], 2 * adapters);
}

TEST_F(LoraTest, ResumesExactlyWithOrWithoutWeightFiles) {
  for (const std::string model : {"llama3", "llama3/config.json"}) {
    const std::string start = fmt::format("{} --lora 2 --model {} --out ", run, model);
    weft(start + "whole");
    weft(start + "parts --stop-after 2");
    expect_refusal(start + "parts --resume --lora-alpha 1", "--lora");
    weft(start + "parts --resume");
    EXPECT_TRUE(same_weights("whole", "parts")) << model;
    shell("rm -r whole parts");
  }
}

TEST_F(LoraTest, MergingNeedsTheSameBaseButAnAdapterDoesNot) {
  weft(run + "--lora 2 --out run");
  weft("export run --out merged");
  EXPECT_EQ(largest_difference(here / "merged", here / "run/model"), 0);
  shell("mv llama3 moved");
  expect_refusal("export run --out merged", "which is gone");
  shell("mv merged llama3");
  expect_refusal("export run --out merged", "whose weights have changed");
  weft("export run --adapter-only --out adapter");
  EXPECT_EQ(largest_difference(here / "adapter", here / "run/adapter", adapter_file), 0);
}

TEST_F(LoraTest, AnAdapterKeepsItsChatTemplateAndNeedsNoTokenizerOfTheBase) {
  here.write("own.jinja",
             "{% for m in messages %}<{{ m.role }}>{{ m.content }}.{% endfor %}{% if add_generation_prompt "
             "%}<assistant>{% endif %}");
  here.write("pairs.jsonl", R"({"q": "Warp", "a": "Weft", "system": "Be brief"})");
  here.write("llama3/tokenizer.json", R"({"model": {"type": "Unigram"}})");
  const std::string data = " --data pairs.jsonl --prompt-field q --response-field a --tokenizer bytes ";
  EXPECT_THAT(shell("weft prepare --show 1 --chat-template own.jinja" + data).out,
              testing::HasSubstr("<system>Be brief."));
  weft("train --model llama3 --lora 2 --seq 64 --steps 2 --val-fraction 0 --chat-template own.jinja --out run" + data);
  EXPECT_NEAR(weft("eval --model llama3 --adapter run/adapter" + data)["loss"],
              weft("eval --model run/model --chat-template own.jinja" + data)["loss"], 1e-5);
}

TEST_F(LoraTest, RefusesWhatItCannotDo) {
  copy_adapter("llama3");
  expect_refusal(run + "--lora 2 --lora-targets proj", "has q_proj k_proj");
  expect_refusal(run + "--lora-alpha 2", "needs --lora RANK");
  expect_refusal(run + "--lora 2 --adapter adapter", "has its own rank");
  expect_refusal(run + "--dora", "--dora: needs --lora RANK");
  expect_refusal(run + "--lora 2 --lora-targets lm_head", "to --modules-to-save");
  expect_refusal(run + "--lora 2 --modules-to-save head", "names no module");
  expect_refusal(run + "--lora 2 --modules-to-save model", "covers all");
  expect_refusal(run + "--lora 2 --lora-rank-pattern q_proj", "give NAME=NUMBER");
  expect_refusal(run + "--lora 2 --lora-rank-pattern query=2", "matches no module");
  expect_refusal(run + "--lora 2 --lora-rank-pattern '(=2'", "cannot match");
  expect_refusal(run + "--model mixtral --lora 2 --lora-targets experts --dora", "cannot have --dora");
  expect_refusal(run + "--model mixtral --lora 2 --modules-to-save experts", "cannot train");
  expect_refusal(run + "--add-tokens new a", "'a' is token 97 already");
  expect_refusal(run + "--add-tokens ' '", "more than spaces");
  expect_refusal(run + "--add-tokens new --adapter adapter", "has its own tokens");
  expect_refusal(run + "--model adapter", "give it as --adapter");
  expect_refusal(run + "--adapter gpt2", "has no adapter_config.json");
  expect_refusal(run + "--adapter adapter --model gpt2", "adapts no projection");
  const Json plain = read_json(here / "adapter/adapter_config.json");
  const Json variants = {{"lora_bias", true}, {"rank_pattern", {{"q_proj", 0}}}, {"lora_dropout", 1},
                         {"bias", "all"},     {"init_lora_weights", "pissa"},    {"peft_type", "IA3"}};
  for (const auto& [key, value] : variants.items()) {
    Json config = plain;
    config[key] = value;
    write_json(here / "adapter/adapter_config.json", config);
    expect_refusal(run + "--adapter adapter", key);
  }
}

}  // namespace
}  // namespace weft

#include "weft/models/model.h"

#include "support/scratch.h"
#include "weft/models/parts/rope_config.h"
#include "weft/models/presets.h"

namespace weft {
namespace {

using testing::HasSubstr;

Config llama_config(const std::string& fields) {
  return Config::parse(R"({"model_type": "llama", "num_hidden_layers": 1, )" + fields + "}", "config.json");
}

int64_t parameter_count(const Model& model) {
  int64_t count = 0;
  for (const Parameter& parameter : model.parameters()) count += element_count(parameter.shape());
  return count;
}

TEST(Presets, HaveThePublishedNumberOfParameters) {
  EXPECT_EQ(parameter_count(make_model(*find_preset("gpt2-124m"))), 124'439'808);
  EXPECT_EQ(parameter_count(make_model(*find_preset("SmolLM2-135M"))), 134'515'008);
  EXPECT_EQ(parameter_count(make_model(*find_preset("llama3-8b"))), 8'030'261'248);
  EXPECT_EQ(parameter_count(make_model(*find_preset("llama3-70b"))), 70'553'706'496);
  EXPECT_EQ(parameter_count(make_model(*find_preset("llama3-405b"))), 405'853'388'800);
  EXPECT_EQ(parameter_count(make_model(*find_preset("mixtral-8x7b"))), 46'702'792'704);
  EXPECT_EQ(parameter_count(make_model(*find_preset("qwen3-30b-a3b"))), 30'532'122'624);
}

TEST(Builder, APassWithoutAdaptersReadsOnlyTheFrozenWeights) {
  const Model model = with_lora(make_model(llama_config(R"("attention_dropout": 0.5)")),
                                {.rank = 2, .targets = {"q_proj"}, .tokens = {1}});
  Graph graph;
  ModelBuilder builder(graph, "batch", 1, 4, true);
  model.forward(builder);
  const size_t inputs = graph.inputs().size(), nodes = graph.nodes().size();
  builder.adapts = false;
  const ModelOutput base = model.forward(builder);
  base.logits_of(base.hidden);
  EXPECT_EQ(graph.inputs().size(), inputs);
  EXPECT_EQ(builder.parameters().size(), model.parameters().size());
  std::set<std::string> read;
  for (const Node& node : std::span(graph.nodes()).subspan(nodes)) {
    for (const ValueId id : node.inputs) read.insert(graph.value(id).name);
  }
  for (const Parameter& parameter : model.parameters())
    EXPECT_EQ(read.contains(parameter.name()), parameter.frozen) << parameter.name();
}

TEST(Config, AMissingTieMeansTiedForGpt2AndUntiedForLlama) {
  EXPECT_TRUE(make_model(Config::parse(R"({"model_type": "gpt2"})", "")).tied);
  EXPECT_FALSE(make_model(llama_config(R"("head_dim": null)")).tied);
}

TEST(Config, BothSpellingsOfRopeMeanTheSameAndBothAreWritten) {
  const Config old_form = llama_config(R"("rope_theta": 100.0, "rope_scaling": {"type": "linear", "factor": 2.0})");
  const Config new_form = llama_config(R"("rope_parameters": {"rope_type": "linear", "factor": 2, "rope_theta": 100})");
  for (const Config& config : {old_form, new_form}) {
    EXPECT_THAT(Rotary(config, 4).frequencies, testing::ElementsAre(0.5, testing::DoubleEq(0.05)));
    const Config exported = make_model(config).config;
    EXPECT_EQ(exported.number("rope_theta"), 100);
    EXPECT_EQ(exported.section("rope_scaling").number("factor"), 2);
    EXPECT_EQ(exported.section("rope_parameters").text("rope_type", ""), "linear");
    EXPECT_EQ(exported.section("rope_parameters").number("rope_theta"), 100);
  }
}

TEST(Config, WhatWouldChangeTheMathsIsRefusedByName) {
  const std::pair<const char*, const char*> cases[] = {
      {R"("quantization_config": {"bits": 4})", "config.json: quantization_config is"},
      {R"("rope_scaling": {"rope_type": "dynamic", "factor": 4})", R"(rope_type is "dynamic")"},
      {R"("rope_scaling": {"rope_type": "longrope", "long_factor": [2]})", "long_factor is [2]"},
      {R"("rope_scaling": {"rope_type": "llama3", "factor": 4})", "low_freq_factor is missing"},
      {R"("partial_rotary_factor": 0.5)", "partial_rotary_factor is 0.5"},
      {R"("hidden_act": "mish")", R"(hidden_act is "mish")"},
      {R"("hidden_size": -4)", "hidden_size is -4"},
      {R"("vocab_size": "many")", R"(vocab_size is "many")"},
      {R"("num_key_value_heads": 5)", "must divide num_attention_heads"},
      {R"("pad_token_id": 32000)", "must be below vocab_size"},
      {R"("head_dim": 7)", "even head size"},
      {R"("attention_dropout": 1.0)", "must be below 1"},
  };
  for (const auto& entry : cases) {
    EXPECT_THAT(refusal([&] { make_model(llama_config(entry.first)); }), HasSubstr(entry.second));
  }
  EXPECT_THAT(
      refusal([] { make_model(Config::parse(R"({"model_type": "bert", "quantization_config": {"bits": 4}})", "")); }),
      HasSubstr("Weft supports llama, gpt2"));
}

TEST(Config, ReadsPythonsInfinityButNotInsideText) {
  const Config config =
      Config::parse(R"({"limit": [-Infinity, Infinity], "note": "a \"Infinity\\", "end": Infinity})", "");
  EXPECT_EQ(
      dump_json(config.json()),
      R"({"limit":[{"__float__":"-Infinity"},{"__float__":"Infinity"}],"note":"a \"Infinity\\","end":{"__float__":"Infinity"}})");
}

// As transformers counts them, with DeepSeek's selection biases.
TEST(Presets, OfTheLargeMixturesHaveTheirPublishedSizes) {
  for (const auto& [name, wanted] : {std::pair("deepseek-v3", 671'026'419'200),
                                     {"gpt-oss-20b", 20'914'757'184},
                                     {"qwen3-235b-a22b", 235'093'634'560}}) {
    int64_t count = 0;
    for (const Parameter& parameter : make_model(find_preset(name).value()).parameters())
      count += element_count(parameter.shape());
    EXPECT_EQ(count, wanted) << name;
  }
}

}  // namespace
}  // namespace weft

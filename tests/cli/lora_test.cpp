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
  const auto [model, layout] = GetParam();
  const Json expected = read_json(fixture("lora") / model / "expected.json");
  copy_adapter(model);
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
  EXPECT_LT(largest_difference(here / "run/adapter", fixture("lora") / model / "end", adapter_file), 5e-6);
  EXPECT_NEAR(loss_of(model + " --adapter adapter"), expected["start_loss"], 1e-5);
  EXPECT_NEAR(loss_of(model + " --adapter run/adapter"), expected["end_loss"], 1e-5);
  EXPECT_NEAR(loss_of("run/model"), expected["end_loss"], 1e-5);
}

INSTANTIATE_TEST_SUITE_P(Layouts, LoraParity,
                         testing::Combine(testing::Values("gpt2", "llama3", "llama_tied", "mixtral"),
                                          testing::Values("", "--ranks 3 --tp 3", "--ranks 4 --tp 2 --sp --zero 3",
                                                          "--cp 2 --recompute full --micro-batch 2",
                                                          "--ranks 4 --pp 2 --zero 1 --pipeline zb-v", "--pp 3")));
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
  expect_refusal(run + "--model adapter", "give it as --adapter");
  expect_refusal(run + "--adapter gpt2", "has no adapter_config.json");
  expect_refusal(run + "--adapter adapter --model gpt2", "adapts no projection");
  const Json plain = read_json(here / "adapter/adapter_config.json");
  const Json variants = {{"use_dora", true},
                         {"rank_pattern", {{"q_proj", 1}}},
                         {"bias", "all"},
                         {"init_lora_weights", "pissa"},
                         {"modules_to_save", {"lm_head"}},
                         {"peft_type", "IA3"}};
  for (const auto& [key, value] : variants.items()) {
    Json config = plain;
    config[key] = value;
    write_json(here / "adapter/adapter_config.json", config);
    expect_refusal(run + "--adapter adapter", key);
  }
}

}  // namespace
}  // namespace weft

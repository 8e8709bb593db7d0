#include <set>

#include "cli/pytorch_results.h"

namespace weft {
namespace {

class Generate : public WeftTest {
 protected:
  std::vector<Json> tokens_of(const std::string& arguments) const {
    const Json result = weft("generate --threads 1 " + arguments);
    std::vector<Json> tokens;
    for (const Json& completion : result["completions"]) tokens.push_back(completion["tokens"]);
    return tokens;
  }
};

class ManyPrompts : public Generate, public testing::WithParamInterface<const char*> {};

// With stops that come often, rows end at different times, and are moved and taken anew.
TEST_P(ManyPrompts, GetWhatEachGetsAloneOnEveryLayout) {
  const std::string model = GetParam();
  const Json expected = expected_for(model)["greedy"];
  here.write("prompts.txt", fmt::format("a\nThe longest of them all\n\n \nbc\r\n{}\ndefg\nhi\njklmn\n",
                                        expected["prompt"].get<std::string>()));
  const std::string common =
      fmt::format("--model {} --prompts prompts.txt --tokens {} ", model, expected["tokens"].size());
  EXPECT_EQ(tokens_of(common + "--temperature 0 --decode-batch 3").at(3), expected["tokens"]);

  std::vector<int> stops;
  for (int id = 0; id < 256; id += 6) stops.push_back(id);
  write_json(here / model / "generation_config.json", {{"eos_token_id", stops}});
  const std::vector<Json> alone = tokens_of(common + "--decode-batch 1");
  ASSERT_EQ(alone.size(), 7);
  EXPECT_LT(std::ranges::min(alone, {}, &Json::size).size(), std::ranges::max(alone, {}, &Json::size).size());
  const std::string experts = expected_for(model)["steps"][0].contains("expert_load") ? " --ep 2" : "";
  for (const std::string& layout :
       {std::string("--decode-batch 3"), "--decode-batch 2 --ranks 8 --tp 2 --pp 2" + experts})
    EXPECT_EQ(tokens_of(common + layout), alone) << layout;
}

INSTANTIATE_TEST_SUITE_P(Models, ManyPrompts,
                         testing::Values("llama3", "gpt2", "mixtral", "gemma4", "phi3", "gpt_oss", "deepseek_v3",
                                         "qwen3_next", "lfm2", "granite_hybrid"));

TEST_F(Generate, AChatFollowsTheGenerationConfigAndSaysWhenItIsCutShort) {
  const std::string chat = "generate --model llama3 --chat --prompt a --threads 1 ";
  const Json greedy = weft(chat + "--temperature 0 --tokens 6")["tokens"];
  write_json(here / "llama3/generation_config.json", {{"max_new_tokens", 6}, {"temperature", 5}});
  EXPECT_EQ(weft(chat)["tokens"], greedy);
  EXPECT_THAT(shell("weft " + chat).err, testing::HasSubstr("stopped at the limit of 6 tokens; --tokens raises it"));
  EXPECT_NE(weft(chat + "--temperature 1")["tokens"], greedy);
  write_json(here / "llama3/generation_config.json", {{"max_new_tokens", 6}, {"do_sample", true}, {"temperature", 5}});
  EXPECT_EQ(weft(chat)["tokens"], weft(chat + "--temperature 5 --top-k 50")["tokens"]);
  EXPECT_NE(weft(chat)["tokens"], greedy);
  write_json(here / "llama3/generation_config.json", {{"max_new_tokens", 20}, {"repetition_penalty", 1000}});
  const std::vector<int> fresh = weft(chat)["tokens"];
  EXPECT_EQ(std::set(fresh.begin(), fresh.end()).size(), fresh.size());
}

TEST_F(Generate, PromptsComeFromRecordsToo) {
  here.write("prompts.jsonl", R"({"prompt": "a"}
{"messages": [{"role": "user", "content": "a"}, {"role": "assistant", "content": "left out"}]})");
  const Json all = weft("generate --model llama3 --prompts prompts.jsonl --chat --tokens 2")["completions"];
  EXPECT_EQ(all[0]["prompt_tokens"], weft("generate --model llama3 --prompt a --chat --tokens 2")["prompt_tokens"]);
  EXPECT_EQ(all[1]["prompt_tokens"], all[0]["prompt_tokens"]);
  EXPECT_EQ(all[0]["finish_reason"], "length");
  expect_refusal("generate --model llama3 --prompts prompts.jsonl",
                 "prompts.jsonl: line 2: \"messages\" is no text; for messages, add --chat");
  expect_refusal("generate --model llama3 --prompts prompts.jsonl --prompt-field promt", "has no field \"promt\"");
  expect_refusal("generate --model llama3 --prompts prompts.jsonl --prompt a", "drop one");
  here.write("none.txt", "\n");
  expect_refusal("generate --model llama3 --prompts none.txt", "has none");
}

}  // namespace
}  // namespace weft

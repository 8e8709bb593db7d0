#include "weft/data/tokenizer.h"

#include <nlohmann/json.hpp>
#include <random>

#include "support/scratch.h"
#include "weft/base/json.h"
#include "weft/data/tokenizer/encoder.h"

namespace weft {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using Ids = std::vector<int32_t>;

fs::path style_file(const std::string& style) { return fixture("tokenizers/" + style + ".json"); }

/// The GPT-2 fixture with a JSON merge patch.
fs::path write_patched(const Scratch& scratch, std::string_view patch) {
  Json json = read_json(style_file("gpt2"));
  json.merge_patch(Json::parse(patch));
  return scratch.write("tokenizer.json", json.dump());
}

class TokenizerStyle : public testing::TestWithParam<std::string> {
 protected:
  const Tokenizer tokenizer = Tokenizer::load(style_file(GetParam()));
  const std::vector<std::string> texts = read_json(fixture("tokenizers/texts.json"));
};

INSTANTIATE_TEST_SUITE_P(All, TokenizerStyle,
                         testing::Values("gpt2", "smollm2", "llama3", "qwen", "llama2", "mistral", "unusual"),
                         [](const auto& style) { return style.param; });

TEST_P(TokenizerStyle, EncodesAndDecodesAsTheLibraryDoes) {
  const Json expected = read_json(style_file(GetParam() + ".expected"));
  for (size_t i = 0; i < texts.size(); ++i) {
    const Ids ids = expected["ids"][i];
    EXPECT_EQ(tokenizer.encode(texts[i]), ids) << texts[i];
    EXPECT_EQ(tokenizer.decode(ids), expected["decoded"][i].get<std::string>());
  }
  EXPECT_EQ(tokenizer.encode_prompt(texts[2]), expected["prompt"].get<Ids>());
  EXPECT_EQ(tokenizer.vocab_size(), expected["vocab_size"].get<int>());
}

TEST_P(TokenizerStyle, CuttingATextChangesNoId) {
  const std::vector<std::string> joints = {
      "", " ", "\n", "\n\n", "'s", "<s>", "[cut]", std::string(300, '7'), std::string(300, ' ')};
  std::mt19937 random(1);
  std::string text;
  while (text.size() < 6000) text += texts[random() % texts.size()] + joints[random() % joints.size()];
  const Ids whole = tokenizer.encode(text);

  CutFinder finder(tokenizer.parts());
  Encoder encoder(tokenizer.parts());
  int cuts = 0;
  for (std::optional<size_t> cut = finder.find(text, 200); cut; cut = finder.find(text, *cut), ++cuts) {
    Ids sides;
    encoder.encode({text.substr(0, *cut)}, sides);
    encoder.encode({text.substr(*cut), TextPiece::Place::after_cut}, sides);
    ASSERT_EQ(sides, whole) << "cut at " << *cut;
  }
  EXPECT_GT(cuts, 50);
}

// Quadratic time would run into the test's time limit.
TEST_P(TokenizerStyle, AMegabyteOfOneCharacterIsEncoded) {
  for (const char character : {'a', ' '}) {
    const std::string text = "z" + std::string(1 << 20, character) + "z";
    const std::string decoded = tokenizer.decode(tokenizer.encode(text));
    EXPECT_GE(std::count(decoded.begin(), decoded.end(), character), 1 << 20);
  }
}

TEST(Tokenizer, BytesAreTheirOwnIdsAndTheExportedFilesLoadBack) {
  const Scratch scratch;
  const Tokenizer bytes = Tokenizer::bytes();
  for (const auto& [name, content] : bytes.files()) scratch.write(name, content);
  for (const Tokenizer& tokenizer : {bytes, Tokenizer::load(scratch / "tokenizer.json")}) {
    EXPECT_THAT(tokenizer.encode_prompt("\"\\ é\n<|endoftext|>"), ElementsAre('"', '\\', ' ', 0xC3, 0xA9, '\n', 256));
    EXPECT_EQ(tokenizer.vocab_size(), 257);
    EXPECT_EQ(tokenizer.end_of_text(), 256);
    EXPECT_EQ(tokenizer.files(), bytes.files());
  }
}

TEST(Tokenizer, StreamingHoldsBackUnfinishedCharacters) {
  StreamDecoder decoder(Tokenizer::bytes());
  std::vector<std::string> pieces;
  for (const int32_t id : {0xE2, 0x82, 0xAC, 0xE2, 0x41, 999, 0xFF, 0xF0}) pieces.push_back(decoder.push(id));
  EXPECT_THAT(pieces, ElementsAre("", "", "€", "", "\uFFFDA", "", "\uFFFD", ""));
  EXPECT_EQ(decoder.finish(), "\uFFFD");
}

TEST(Tokenizer, InvalidTextIsRefused) {
  EXPECT_THAT(refusal([] { Tokenizer::bytes().encode("ab\xE9"); }), HasSubstr("byte 2 of the text is not UTF-8"));
}

TEST(Tokenizer, FilesAreExportedByteForByte) {
  const Scratch scratch;
  const std::map<std::string, std::string> files = {{"tokenizer.json", "\xEF\xBB\xBF" + read_file(style_file("gpt2"))},
                                                    {"tokenizer_config.json", "{ }\r\n"},
                                                    {"chat_template.jinja", "{{ messages }}\r\n"},
                                                    {"merges.txt", "a b"}};
  for (const auto& [name, content] : files) scratch.write(name, content);
  scratch.write("config.json", "{}");
  EXPECT_EQ(Tokenizer::load(scratch / "tokenizer.json").files(), files);
}

TEST(Tokenizer, EndOfTextComesFromTheMostSpecificSource) {
  const Scratch scratch;
  const fs::path file = write_patched(scratch, R"({"added_tokens": [], "model": {"vocab": {"<|endoftext|>": null}}})");
  EXPECT_EQ(Tokenizer::load(file).end_of_text(), std::nullopt);
  EXPECT_EQ(Tokenizer::load(file, 50256).end_of_text(), std::nullopt);
  EXPECT_EQ(Tokenizer::load(file, 9).end_of_text(), 9);
  write_patched(scratch, "{}");
  EXPECT_EQ(Tokenizer::load(file, 9).end_of_text(), 1);
  scratch.write("config.json", R"({"eos_token_id": [7, 8]})");
  EXPECT_EQ(Tokenizer::load(file, 9).end_of_text(), 7);
  scratch.write("special_tokens_map.json", R"({"eos_token": {"content": "!"}})");
  EXPECT_EQ(Tokenizer::load(file, 9).end_of_text(), 2);
  scratch.write("tokenizer_config.json", R"({"eos_token": "<s>"})");
  EXPECT_EQ(Tokenizer::load(file, 9).end_of_text(), 0);
}

TEST(Tokenizer, WhatIsUnsupportedOrMalformedIsRefusedByName) {
  const auto split = [](const std::string& regex) {
    const Json node = {{"type", "Split"}, {"behavior", "Isolated"}, {"pattern", {{"Regex", regex}}}};
    return Json{{"pre_tokenizer", node}}.dump();
  };
  const std::pair<std::string, const char*> cases[] = {
      {R"({"model": {"type": "Unigram"}})", "Unigram is not supported"},
      {R"({"model": {"dropout": 0.1}})", "dropout is not supported"},
      {R"({"model": {"end_of_word_suffix": "</w>"}})", "end_of_word_suffix is not supported"},
      {R"({"model": {"merges": ["a nowhere"]}})", "`nowhere`"},
      {R"({"model": {"vocab": {"a": -1}}})", "-1 is not a valid token id"},
      {R"({"model": {"vocab": null}})", "'vocab'"},
      {R"({"model": null})", "is not a tokenizer.json"},
      {R"({"normalizer": {"type": "Lowercase"}})", "Lowercase is not supported"},
      {R"({"pre_tokenizer": {"type": "Whitespace"}})", "Whitespace is not supported"},
      {R"({"post_processor": {"type": "BertProcessing"}})", "BertProcessing is not supported"},
      {R"({"decoder": {"type": "CTC"}})", "CTC"},
      {split(R"(\w+)"), R"(`\w`)"},
      {split(R"(\p{Han})"), R"(`\p{Han}`)"},
      {split("[a-z&&b]"), "`&&`"},
      {split("a{1,3}+"), "`}+`"},
      {split("(a"), "missing closing parenthesis"},
  };
  const Scratch scratch;
  for (const auto& one : cases) {
    const fs::path file = write_patched(scratch, one.first);
    EXPECT_THAT(refusal([&] { Tokenizer::load(file); }), AllOf(HasSubstr(file.string()), HasSubstr(one.second)));
  }
}

}  // namespace
}  // namespace weft

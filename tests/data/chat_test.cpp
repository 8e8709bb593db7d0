#include <nlohmann/json.hpp>
#include <set>
#include <sstream>

#include "support/scratch.h"
#include "weft/base/random.h"
#include "weft/data/chat/chat_template.h"
#include "weft/data/chat/packing.h"
#include "weft/data/corpus.h"
#include "weft/data/preview.h"

namespace weft {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

constexpr const char* terse_template =
    "{% for m in messages %}{{ m.role[0] }}:{{ m.content }}.{{ '\n' }}{% endfor %}{{ 'a:' if add_generation_prompt }}";
constexpr const char* plain_exchange =
    R"({"messages": [{"role": "user", "content": "Q"}, {"role": "assistant", "content": "A"}]})";

std::string without_generation_tags(const std::string& source) {
  std::istringstream lines(source);
  std::string result;
  for (std::string line; std::getline(lines, line);) {
    if (!line.ends_with("generation %}")) result += line + "\n";
  }
  return result;
}

Tokenizer with_template(const Tokenizer& tokenizer, const std::string& source) {
  return tokenizer.with_chat_templates({{chat_template_name, source}});
}

class Chat : public testing::Test {
 protected:
  std::shared_ptr<TokenStream> open(const std::string& content) {
    options.paths = {scratch.write("chat.jsonl", content)};
    return std::make_shared<TokenStream>(open_token_stream(options, &tokenizer, scratch.path()));
  }

  std::string shown(const std::string& content) {
    std::string text;
    for (const Preview& preview : preview_documents(*open(content), tokenizer, 99)) text += preview.text;
    return text;
  }

  Tokenizer style_tokenizer(const std::string& style, const Json& answers) const {
    Json file = read_json(fixture("tokenizers/" + style + ".json"));
    for (const Json& token : answers["added"])
      file["added_tokens"].push_back({{"content", token}, {"normalized", false}});
    scratch.write("tokenizer_config.json", dump_json(answers["config"]));
    return Tokenizer::load(scratch.write("tokenizer.json", dump_json(file)));
  }

  Scratch scratch;
  Tokenizer tokenizer = with_template(Tokenizer::bytes(), terse_template);
  DataOptions options{.threads = 2};
};

TEST_F(Chat, IdsAndMasksAreThoseOfTransformersWithOrWithoutGenerationTags) {
  const Json expected = read_json(fixture("chat/styles.json"));
  ASSERT_EQ(expected["styles"].size(), 4);
  options.fields.may_drop = {"thoughts", "tools"};
  for (const auto& style : expected["styles"].items()) {
    const std::string marked = read_file(fixture("chat/" + style.key() + ".jinja"));
    for (const std::string& source : {marked, without_generation_tags(marked)}) {
      tokenizer = with_template(style_tokenizer(style.key(), style.value()), source);
      Json records = expected["records"];
      if (source.find("tool_calls") == std::string::npos) {
        EXPECT_THAT(refusal([&] { open(dump_json(records.back())); }), HasSubstr("tool"));
        records.erase(records.size() - 1);
      }
      const std::vector<Preview> previews = preview_documents(*open(dump_json(records)), tokenizer, 99);
      ASSERT_EQ(previews.size(), records.size());
      for (size_t i = 0; i < previews.size(); ++i) {
        const Json ours = {{"ids", previews[i].ids}, {"trained", previews[i].trained}};
        EXPECT_EQ(ours.dump(), style.value()["examples"][i].dump()) << style.key() << ": " << previews[i].text;
      }
      const int32_t end = ChatTemplate(tokenizer).end_of_turn().value_or(-1);
      EXPECT_THAT(tokenizer.decode({&end, 1}), testing::AnyOf("<|eot_id|>", "<|im_end|>", "</s>"));
    }
  }
}

TEST_F(Chat, EverySpellingGivesTheSameExample) {
  const std::string clean = "s:S.\nu:Q.\na:⟦42.⟧\n";
  for (
      const char* record : {
          R"({"conversations": [{"from": "system", "value": "S"}, {"from": "Human", "value": "Q"},
               {"from": "gpt", "value": "42", "weight": 1.0}], "id": NaN})",
          R"([{"system": "S", "tools": "", "conversation": [{"role": "USER", "content": [{"type": "text", "text": "Q"}]},
               {"role": "assistant", "content": 42, "tool_calls": null, "weight": null}]}])"}) {
    EXPECT_EQ(shown("\xEF\xBB\xBF" + std::string(record) + "\r\n\r\n"), clean);
  }
  options.fields = {.prompt = "q", .response = "a"};
  EXPECT_EQ(shown(R"({"q": [{"role": "system", "content": "S"}, {"role": "user", "content": "Q"}], "a": 42})"), clean);
  EXPECT_EQ(shown(R"({"a": "A", "text": "T", "q": "Q"})"), "u:Q.\na:⟦A.⟧\n");
}

TEST_F(Chat, AnAnswerOfWeightZeroIsOnlyContext) {
  const std::string record = R"({"messages": [{"role": "user", "content": "Q"},
      {"role": "assistant", "content": "bad", "weight": 0}, {"role": "assistant", "content": "good"}]})";
  EXPECT_EQ(shown(record), "u:Q.\na:bad.\na:⟦good.⟧\n");
  tokenizer = Tokenizer::bytes();
  EXPECT_EQ(shown(record), "User:\nQ\n\nAssistant:\nbad<|endoftext|>Assistant:\n⟦good<|endoftext|>⟧");
}

TEST_F(Chat, AnswersAreFoundInMessagesThatTheTemplateRebuilds) {
  tokenizer =
      with_template(tokenizer,
                    "{% set all = namespace(turns=[]) %}{% for m in messages %}"
                    "{% set all.turns = all.turns + [dict(role=m.role, text=m.thinking ~ m.content)] %}{% endfor %}"
                    "{% for turn in all.turns %}{{ turn.text }}.{% endfor %}");
  const std::string start = R"({"messages": [{"role": "user", "content": "Q"}, {"role": "assistant", "content": "A", )";
  EXPECT_EQ(shown(start + R"("reasoning": "T"}]})"), "Q.⟦TA.⟧");
  EXPECT_EQ(shown(start + R"("weight": 0}, {"role": "assistant", "content": "B"}]})"), "Q.A.⟦B.⟧");
}

TEST_F(Chat, ARecordThatAlsoHasTextIsAChatUnlessTheFieldIsNamed) {
  const std::string record = R"({"text": "T\u001b", )" + std::string(plain_exchange + 1);
  options.with_documents = true;
  EXPECT_EQ(shown(record), "u:Q.\na:⟦A.⟧\n");
  options.fields.names_text = true;
  EXPECT_EQ(shown(record), "⟦T\\x1b<|endoftext|>⟧");
}

TEST_F(Chat, ABadRecordIsRefusedWithItsLine) {
  const std::pair<const char*, const char*> cases[] = {
      {R"({"messages": [{"role": "user", "content": "Q"}, {"role": "asistant", "content": "A"}]})",
       "message 2: has the role \"asistant\""},
      {R"({"messages": [{"content": "Q"}]})", "message 1: has no \"role\""},
      {R"({"messages": [{"role": "user", "text": "Q"}]})", "message 1: has no \"content\""},
      {R"({"messages": ["Q"]})", "message 1: is not an object"},
      {R"({"messages": "[]"})", "the field \"messages\" is not a list"},
      {R"({"messages": [{"role": "user", "content": [{"type": "image"}]}]})",
       "message 1: its content: has a part that"},
      {R"({"messages": [{"role": "assistant", "content": "A", "weight": 0.5}]})", "message 1: has the weight 0.5"},
      {R"({"Messages": []})", "the record has no field \"messages\""},
  };
  for (const auto& entry : cases) {
    EXPECT_THAT(refusal([&] { open(plain_exchange + std::string("\n\n") + entry.first); }),
                HasSubstr(std::string("chat.jsonl: line 3: ") + entry.second));
  }
  tokenizer = with_template(tokenizer, read_file(fixture("chat/mistral.jinja")));
  EXPECT_THAT(
      refusal([&] { open(R"({"messages": [{"from": "gpt", "value": "A"}, {"from": "human", "value": "Q"}]})"); }),
      HasSubstr("chat.jsonl: line 1: the chat template: line 8: says \"the user and the assistant must"));
}

TEST_F(Chat, ATemplateThatHidesItsAnswersIsRefusedButDoesNotHinderText) {
  tokenizer = with_template(tokenizer, "{{ messages[0].content }}");
  EXPECT_THAT(refusal([&] { open(plain_exchange); }), HasSubstr("leaves out the assistant's text of message 2"));
  tokenizer = with_template(tokenizer, "{{ messages | map(attribute='content') | join }}");
  EXPECT_THAT(refusal([&] { open(plain_exchange); }), HasSubstr("writes nothing that ends message 2"));
  tokenizer = with_template(tokenizer, "{% import 'a' %}");
  EXPECT_THAT(refusal([&] { open(plain_exchange); }), HasSubstr("{% import %} is not supported"));
  EXPECT_EQ(open(R"({"text": "a"})")->size(), 2);
}

TEST_F(Chat, TheTemplateFileOverridesTheConfig) {
  scratch.write("tokenizer.json", tokenizer.files().at("tokenizer.json"));
  const auto own = [&] {
    return chat_template_files(Tokenizer::load(scratch / "tokenizer.json")).at(chat_template_name);
  };
  EXPECT_FALSE(own_chat_template(Tokenizer::load(scratch / "tokenizer.json")));
  scratch.write("tokenizer_config.json",
                R"({"chat_template": [{"name": "rag", "template": "a"}, {"name": "default", "template": "b"}]})");
  EXPECT_EQ(own(), "b");
  scratch.write("chat_template.jinja",
                "\xEF\xBB\xBF"
                "c\r\n");
  EXPECT_EQ(own(), "c\n");
}

TEST_F(Chat, PreparedDataKeepsItsMaskAndADamagedOneIsRefused) {
  const auto open_folder = [&] { return open_token_stream({.paths = {scratch / "out"}}, nullptr, scratch.path()); };
  prepare_dataset({.paths = {scratch.write("a.jsonl", plain_exchange)}}, tokenizer, scratch / "out/a");
  EXPECT_EQ(preview_documents(open_folder(), tokenizer, 1).at(0).text, "u:Q.\na:⟦A.⟧\n");
  scratch.write("out/b.txt", "text");
  EXPECT_THAT(refusal([&] { open_token_stream({.paths = {scratch / "out"}}, &tokenizer, scratch.path()); }),
              HasSubstr("a.bin is chat data"));
  fs::rename(scratch / "out/b.txt", scratch / "b.txt");
  fs::resize_file(scratch / "out/a.mask", 20);
  EXPECT_THAT(refusal(open_folder), HasSubstr("a.mask: does not have a byte for each token"));
  prepare_dataset({.paths = {scratch / "b.txt"}}, tokenizer, scratch / "out/a");
  EXPECT_FALSE(open_folder().is_chat());
}

/// Each example of a sample, from its position 0 to its last counted target, with capitals for those that count.
std::vector<std::string> examples_in(const Sample& sample) {
  std::vector<std::string> examples;
  std::string text;
  for (int64_t at = 0; at < sample.seq(); ++at) {
    if (sample.positions[at] == 0) text = std::string(1, static_cast<char>(sample.inputs[at]));
    EXPECT_EQ(text.size(), sample.positions[at] + 1);
    text += static_cast<char>(sample.counts[at] != 0 ? std::toupper(sample.targets[at]) : sample.targets[at]);
    if (sample.counts[at] != 0 && (at + 1 == sample.seq() || sample.positions[at + 1] == 0)) examples.push_back(text);
  }
  return examples;
}

TEST_F(Chat, PackingHoldsEveryExampleOnceAndWhole) {
  constexpr int64_t seq = 32;
  options.fields = {.prompt = "q", .response = "a"};
  std::string records;
  std::vector<std::string> expected;
  int64_t cut = 0, skipped = 0, targets = 0;
  for (uint64_t i = 0; i < 300; ++i) {
    const std::string prompt(1 + random_bits(1, i) % (i % 9 == 0 ? 40 : 6), 'q');
    const size_t answer = 1 + random_bits(2, i) % 12;
    records += dump_json({{"q", prompt}, {"a", std::string(answer, 'x')}}) + "\n";
    const std::string whole = "u:" + prompt + ".\na:" + std::string(answer, 'X') + ".";
    const std::string kept = whole.substr(0, seq + 1);
    if (kept != whole) ++(kept.find('X') == std::string::npos ? skipped : cut);
    if (kept.find('X') == std::string::npos) continue;
    expected.push_back(kept);
    targets += static_cast<int64_t>(kept.size() - kept.find('X'));
  }
  ASSERT_TRUE(cut > 0 && skipped > 0);
  const auto stream = open(records);
  for (const PackingStyle style : {PackingStyle::tight, PackingStyle::in_order, PackingStyle::none}) {
    const bool keeps_order = style != PackingStyle::tight;
    const Packing packing = pack_examples(stream, 0, stream->size(), {seq, style, scratch.path()});
    std::vector<std::string> found;
    Sample sample(seq);
    for (int64_t i = 0; i < packing.samples.count; ++i) {
      packing.samples.read(i, sample);
      EXPECT_EQ(packing.samples.counted(i), std::ranges::count(sample.counts, 1));
      std::ranges::copy(examples_in(sample), std::back_inserter(found));
    }
    EXPECT_THAT((std::vector{packing.cut, packing.skipped, packing.targets}), ElementsAre(cut, skipped, targets));
    EXPECT_EQ(std::multiset(found.begin(), found.end()), std::multiset(expected.begin(), expected.end()));
    EXPECT_EQ(found == expected, keeps_order);
    EXPECT_EQ(packing.tokens > packing.samples.count * seq * 9 / 10, !keeps_order);
    EXPECT_EQ(packing.samples.count == packing.examples, style == PackingStyle::none);
  }
}

}  // namespace
}  // namespace weft

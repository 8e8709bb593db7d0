// Nothing in a record vanishes, and only what the model would write is trained on.
#include "support/scratch.h"
#include "weft/data/chat/chat_template.h"
#include "weft/data/corpus.h"
#include "weft/data/preview.h"

namespace weft {
namespace {

using testing::HasSubstr;

class Records : public testing::Test {
 protected:
  /// `turn` writes the message m, between its role and an end token.
  void use_turn(const std::string& turn, const std::string& messages = "messages") {
    templates[chat_template_name] = "{% for m in " + messages + " %}{{ m.role[0] }}:" + turn +
                                    "<|endoftext|>{% endfor %}{{ 'a:' if add_generation_prompt }}";
  }

  /// The examples, with $ for the end token.
  std::string shown(const std::string& record, const char* file = "data.jsonl") {
    options.paths = {scratch.write(file, record)};
    const Tokenizer tokenizer = templates.empty() ? with_chat_template_file(Tokenizer::bytes(), "none")
                                                  : Tokenizer::bytes().with_chat_templates(templates);
    std::string text;
    for (const Preview& preview :
         preview_documents(open_token_stream(options, &tokenizer, scratch.path()), tokenizer, 9)) {
      text += (text.empty() ? "" : " ") + preview.text;
    }
    for (size_t at = 0; (at = text.find("<|endoftext|>")) != text.npos;) text.replace(at, 13, "$");
    return text;
  }

  static std::string chat(const std::string& answer, const std::string& more = "") {
    return R"({"messages": [{"role": "user", "content": "Q"}, {"role": "assistant", )" + answer + "}]" + more + "}";
  }

  const std::string call = R"("tool_calls": [{"function": {"name": "f", "arguments": "{\"x\": \"y\"}"}}])";
  const std::string calls =
      "{% for c in m.tool_calls or [] %}{{ c.function.name }}{{ c.function.arguments | tojson }}{% endfor %}";
  Scratch scratch;
  std::map<std::string, std::string> templates;
  DataOptions options{.with_documents = true};
};

TEST_F(Records, WhatTheTemplateDropsIsRefusedUnlessThatIsAccepted) {
  use_turn("{{ m.content }}", "messages if m.role in ['user', 'assistant']");
  EXPECT_THAT(refusal([&] { shown(chat(R"("content": "", )" + call)); }),
              HasSubstr("line 1: the chat template: leaves out the tool call of message 2"));
  const std::string record = chat(R"("content": "A", "thinking": "T")", R"(, "system": "S")");
  EXPECT_THAT(refusal([&] { shown(record); }), HasSubstr("--may-drop thoughts"));
  options.fields.may_drop = {"thoughts"};
  EXPECT_THAT(refusal([&] { shown(record); }), HasSubstr("--may-drop system"));
  options.fields.may_drop = {"thoughts", "system"};
  EXPECT_EQ(shown(record), "u:Q$a:⟦A$⟧");
}

TEST_F(Records, AnAnswerThatLosesItsThoughtsLaterIsAnExampleOfItsOwn) {
  use_turn("{{ m.reasoning_content if loop.last }}{{ m.content }}");
  EXPECT_EQ(
      shown(chat(
          R"("content": "A", "reasoning": "T"}, {"role": "user", "content": "R"}, {"role": "assistant", "content": "B", "reasoning": "U")")),
      "u:Q$a:⟦TA$⟧ u:Q$a:A$u:R$a:⟦UB$⟧");
}

TEST_F(Records, ArgumentsAndRolesGetTheFormThatTheTemplateReads) {
  use_turn("{{ m.content + '' }}" + calls, "messages if m.role != 'developer'");
  EXPECT_EQ(shown(chat(R"("content": null, )" + call)), R"(u:Q$a:⟦f{"x": "y"}$⟧)");
  EXPECT_EQ(
      shown(
          R"({"messages": [{"role": "developer", "content": "D"}, {"role": "user", "content": "Q"}, {"role": "assistant", "content": "A"}]})"),
      "s:D$u:Q$a:⟦A$⟧");
}

TEST_F(Records, AResultAndItsHeaderAreNotTrainedOn) {
  use_turn("{{ messages[1].tool_calls[0].function.name if m.role == 'tool' }}{{ m.content }}" + calls);
  EXPECT_EQ(shown(chat(call + R"(}, {"role": "tool", "content": "R"}, {"role": "assistant", "content": "A")")),
            R"(u:Q$a:⟦f{"x": "y"}$⟧t:fR$a:⟦A$⟧)");
}

TEST_F(Records, MembersBesideTheMessagesCount) {
  use_turn("{{ mood }}{{ m.content }}");
  templates[std::string(named_templates_folder) + "tool_use.jinja"] =
      "{{ tools[0].name }}" + templates[chat_template_name];
  const std::string answer = R"("content": "A")";
  EXPECT_EQ(shown(chat(answer, R"(, "chat_template_kwargs": {"mood": "!"})")), "u:!Q$a:⟦!A$⟧");
  EXPECT_EQ(shown(chat(answer, R"(, "tools": [{"name": "f"}])")), "fu:Q$a:⟦A$⟧");
  EXPECT_EQ(shown(chat(R"("content": "bad")", R"(, "label": false)") + chat(answer)), "u:Q$a:⟦A$⟧");
  options.fields = {.prompt = "instruction", .response = "output"};
  EXPECT_EQ(shown(R"({"instruction": "Do", "input": "this", "output": "A", "history": [["Q", "B"]]})"),
            "u:Q$a:B$u:Do\n\nthis$a:⟦A$⟧");
}

TEST_F(Records, TextEndsOnce) { EXPECT_EQ(shown(R"({"text": "a<|endoftext|>"} {"text": "b"})"), "⟦a$⟧ ⟦b$⟧"); }

TEST_F(Records, ATokenThatOnlyTheConfigAddsCounts) {
  scratch.write("tokenizer.json", Tokenizer::bytes().files().at("tokenizer.json"));
  scratch.write("tokenizer_config.json", R"({"added_tokens_decoder": {"257": {"content": "<t>", "special": true}}})");
  EXPECT_THAT(Tokenizer::load(scratch / "tokenizer.json").encode("a<t>"), testing::ElementsAre('a', 257));
}

TEST_F(Records, OtherSpellingsOfThoseMembersCountToo) {
  use_turn("{{ tools[0].function.name if tools }}{{ m.content }}");
  const std::string answer = R"("content": "A")";
  EXPECT_EQ(
      shown(chat(answer, R"(, "weight": 0)") + chat(R"("content": "B", "loss": 0}, {"role": "assistant", )" + answer)),
      "u:Q$a:B$a:⟦A$⟧");
  EXPECT_EQ(shown(chat(answer, R"(, "functions": [{"name": "f"}])")), "u:fQ$a:⟦fA$⟧");
  EXPECT_EQ(
      shown(
          R"({"text": "T", "messages": "[{\"role\": \"user\", \"content\": \"Q\"}, {\"role\": \"assistant\", \"content\": \"A\"}]"})"),
      "u:Q$a:⟦A$⟧");
  EXPECT_EQ(shown(R"({"text": "bad", "train": false} {"text": "b"})"), "⟦b$⟧");
  EXPECT_THAT(refusal([&] { shown(chat(answer, R"(, "documents": [{"text": "D"}])")); }), HasSubstr("documents"));
  EXPECT_THAT(refusal([&] { shown(chat(answer + R"-(, "function_calls": "f()")-")); }), HasSubstr("function_calls"));
}

TEST_F(Records, AlpacaAndCompletionsNeedNoOptions) {
  use_turn("{{ m.content }}");
  const std::string alpaca = R"({"instruction": "Do", "input": "this", "output": "A", "system": "S", "text": "T"})";
  EXPECT_EQ(shown(alpaca), "s:S$u:Do\n\nthis$a:⟦A$⟧");
  EXPECT_EQ(shown(R"({"prompt": "Q", "completion": "A"})", "data.txt"), "u:Q$a:⟦A$⟧");
  EXPECT_EQ(
      shown(R"({"prompt": [{"role": "user", "content": "Q"}], "completion": [{"role": "assistant", "content": "A"}]})"),
      "u:Q$a:⟦A$⟧");
  options.fields.names_text = true;
  EXPECT_EQ(shown(alpaca), "⟦T$⟧");
  options.fields = {.data_version = 1};
  EXPECT_EQ(shown(alpaca), "⟦T$⟧");
}

TEST_F(Records, WithoutATemplateTheAnswerFollowsThePrompt) {
  EXPECT_EQ(
      shown(
          R"({"prompt": "The sky is", "completion": " blue.\n"} {"prompt": "a\n", "completion": "b", "system": "S"})"),
      "The sky is⟦ blue.\n$⟧ S\n\na\n⟦b$⟧");
}

TEST_F(Records, AFunctionCallOfShareGptIsTheAssistants) {
  use_turn("{{ tools[0].function.name if loop.first }}{{ m.content or '' }}" + calls);
  const auto record = [](const std::string& value) {
    return R"({"tools": "[{\"name\": \"f\"}]", "conversations": [{"from": "human", "value": "Q"}, {"from": "function_call", "value": )" +
           dump_json(value) + R"(}, {"from": "observation", "value": "R"}, {"from": "gpt", "value": "A"}]})";
  };
  const std::string one = R"({"name": "f", "arguments": {"x": 1}})";
  EXPECT_EQ(shown(record(one)), R"(u:fQ$a:⟦f{"x": 1}$⟧t:R$a:⟦A$⟧)");
  EXPECT_THAT(shown(record("[" + one + "," + one + "]")), HasSubstr(R"(⟦f{"x": 1}f{"x": 1}$⟧)"));
  EXPECT_THAT(refusal([&] { shown(record("f(1)")); }), HasSubstr("message 2: its function call"));
  EXPECT_THAT(refusal([&] { shown(record("7")); }), HasSubstr("message 2: is not a call"));
}

TEST_F(Records, TablesReadAlikeHoweverTheyWereSaved) {
  const std::pair<const char*, std::string> cases[] = {
      {"clean.csv", "prompt,completion\n\"a,\n\nb\",\"c \"\"d\"\"; e\"\nf, g\n"},
      {"EXCEL.CSV", "\xEF\xBB\xBFPrompt;COMPLETION ;\r\n\"a,\r\n\r\nb\";\"c \"\"d\"\"; e\";\r\n;;\r\n\r\nf; g;"},
      {"bare-quotes.tsv", "\tprompt\tcompletion\n0\t\"a,\n\nb\"\tc \"d\"; e\n1\tf\t g\n"},
      {"titled.csv",
       "sep=;\nTraining;\nby;me\n;\nprompt;completion\n\"a,\n\nb\";\"c \"\"d\"\"; e\"\nprompt;completion\nf; g\n"},
      {"typed.csv", "prompt, completion, train\n\"a,\n\nb\", c \"d\"; e, TRUE\nx, y, FALSE\nf, \" g\", 1\n"},
  };
  for (const auto& [name, content] : cases) EXPECT_EQ(shown(content, name), "a,\n\nb⟦c \"d\"; e$⟧ f⟦ g$⟧") << name;
  EXPECT_EQ(shown("Text\na, b; c\n\"d\"\n", "one-column.csv"), "⟦a, b; c$⟧ ⟦d$⟧");
  EXPECT_EQ(shown("text\n\"a\n\ninput,output\n\"\n", "a.csv"), "⟦a\n\ninput,output\n$⟧");
  options.fields = {.prompt = "INSTRUCTION", .response = "réponse"};
  EXPECT_EQ(shown("Instruction,Input,RÉPONSE,history\nDo,this,A,\"[[\"\"q\"\",\"\"r\"\"]]\"\n", "a.csv"),
            "qr$Do\n\nthis⟦A$⟧");
  options.fields = {.prompt = "claim", .response = "label"};
  EXPECT_EQ(shown("claim,label\nQ,False\n", "a.csv"), "Q⟦False$⟧");
}

TEST_F(Records, ABrokenTableIsRefusedWithItsLine) {
  std::string good = "prompt,completion\n";
  for (int row = 0; row < 20'000; ++row) good += "\"a\nb\",c\n";
  const std::pair<std::string, const char*> cases[] = {
      {good + "a,b,c\n", "line 40002: has 3 cells, but the header names 2"},
      {"prompt,completion\na,b\nc\n", "line 3: has 1 cells"},
      {"prompt,completion,\na,b,c\n", "line 2: has 3 cells"},
      {"prompt,completion\na,\"b\nc,d\n", "line 2: opens a quote"},
      {"prompt,completion\n\"a\" b,c\n", "line 2: a quoted cell goes on"},
      {"prompt,completion,Prompt\na,b,c\n", "two columns named prompt"},
      {"prompt,completion\ncaf\xE9,b\n", "line 2: byte 0xE9 is not UTF-8"},
      {"\nid;content;kind\n1;a;text\n", "line 3: the record has no field \"text\", only [id, content, kind]"},
      {"By,me\nprompt,completion\na,b\n", "with no title above"},
      {"prompt,completion\n", "is empty"},
  };
  for (const auto& [content, cause] : cases) {
    EXPECT_THAT(refusal([&, &table = content] { shown(table, "a.csv"); }), HasSubstr(cause));
  }
}

}  // namespace
}  // namespace weft

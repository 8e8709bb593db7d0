#include <nlohmann/json.hpp>

#include "support/scratch.h"
#include "weft/data/jinja/template.h"

namespace weft {
namespace {

std::string rendering_refusal(const std::string& source) {
  return refusal([&] { jinja::Template(source, "t").render(Json::object()); });
}

std::string many_times(const std::string& text, int times) {
  std::string result;
  while (times-- > 0) result += text;
  return result;
}

TEST(Jinja, RendersAsJinjaDoesForTransformers) {
  const Json expected = read_json(fixture("chat/jinja.json"));
  ASSERT_GT(expected["snippets"].size(), 20);
  for (const Json& snippet : expected["snippets"]) {
    const std::string source = snippet[0];
    EXPECT_EQ(jinja::Template(source, "t").render(expected["variables"]).text, snippet[1].get<std::string>()) << source;
  }
}

TEST(Jinja, WhatIsWrongOrMissingIsNamedWithItsLine) {
  const std::pair<const char*, const char*> cases[] = {
      {"\n{% include 'a' %}", "t: line 2: the tag {% include %} is not supported"},
      {"\n\n{{ 'a' | wordwrap }}", "t: line 3: the filter `wordwrap` is not supported"},
      {"{{ 1 is divisibleby 2 }}", "the test `divisibleby` is not supported"},
      {"{{ 'a'.zfill(3) }}", "the string method `zfill` is not supported"},
      {"{{ [].append(3) }}", "for the method `append`"},
      {"{{ lipsum() }}", "the function `lipsum` is not supported"},
      {"{{ [] | map('trim', default=1) }}", "`map` with the argument default is not supported"},
      {"{{ '%s' % 1 }}", "formatting a string with % is not supported"},
      {"{{ 2 ** 3 }}", "the operator ** is not supported"},
      {"{{ 'a' + content }}", "`content` is undefined"},
      {"{{ a.b }}", "`a` is undefined"},
      {"{{ 1 % 0 }}", "divides by zero"},
      {"{{ 9223372036854775807 + 1 }}", "past 64 bits"},
      {"{{ raise_exception('no') }}", "says \"no\""},
      {"{% if 1 %}", "expected {% endif %}"},
      {"{% if 1 %}{% endfor %}", "fits no open tag"},
      {"{% break %}", "outside a loop"},
      {"{{ 'a }}", "a string has no end"},
      {"{{ '\\ud800' }}", "names no character"},
      {"{# a", "a comment has no end"},
      {"\xFF", "not UTF-8"},
  };
  for (const auto& [source, cause] : cases) EXPECT_THAT(rendering_refusal(source), testing::HasSubstr(cause));
}

TEST(Jinja, NestingIsBounded) {
  for (const std::string& source :
       {"{{ " + many_times("(", 5000) + " }}", "{{ " + many_times("not ", 5000) + " }}",
        "{{ 1" + many_times("+1", 5000) + " }}", many_times("{% if 1 %}", 5000),
        std::string("{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}"),
        std::string("{% set n = namespace(a=1) %}{% for i in range(999) %}{% set n.a = [n.a] %}{% endfor %}")}) {
    EXPECT_THAT(rendering_refusal(source), testing::HasSubstr("nests deeper"));
  }
}

TEST(Jinja, WorkAndMemoryAreBounded) {
  for (const char* source :
       {"{{ 'a' * 99999999999 }}", "{{ [[1]] | tojson(indent=99999999999) }}",
        "{% set n = namespace(a='a') %}{% for i in range(99) %}{% set n.a = n.a + n.a %}{% endfor %}",
        "{% set a = 'a' * 999999 %}{% for i in range(999) %}{{ a }}{% endfor %}",
        "{% set a = 'a' * 99999 %}{{ a.replace('a', a) }}"}) {
    EXPECT_THAT(rendering_refusal(source), testing::HasSubstr("far more work or memory")) << source;
  }
}

}  // namespace
}  // namespace weft

#include "weft/data/chat/chat_template.h"

#include <nlohmann/json.hpp>

#include "weft/base/error.h"
#include "weft/base/text.h"
#include "weft/data/jinja/strings.h"
#include "weft/data/tokenizer/parts.h"

namespace weft {
namespace {

std::optional<std::string> companion_text(const Tokenizer& tokenizer, const std::string& name) {
  const auto file = tokenizer.files().find(name);
  if (file == tokenizer.files().end()) return std::nullopt;
  return TextDecoder((fs::path(tokenizer.parts().name).parent_path() / name).string()).decode(file->second, true);
}

nlohmann::json companion_object(const Tokenizer& tokenizer, const std::string& name) {
  nlohmann::json object = parse_large_json(companion_text(tokenizer, name).value_or("{}"), name);
  return object.is_object() ? std::move(object) : nlohmann::json::object();
}

std::string text_before_prompt(const Tokenizer& tokenizer) { return tokenizer.decode(tokenizer.parts().before_prompt); }

Json special_token_texts(const Tokenizer& tokenizer) {
  Json tokens = Json::object();
  if (const std::string start = text_before_prompt(tokenizer); !start.empty()) tokens["bos_token"] = start;
  if (const std::optional<int32_t> end = tokenizer.end_of_text()) tokens["eos_token"] = tokenizer.decode({&*end, 1});
  for (const char* file : {"special_tokens_map.json", "tokenizer_config.json"}) {
    nlohmann::json settings = companion_object(tokenizer, file);
    for (const char* name :
         {"bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token"}) {
      const nlohmann::json& token = settings[name].is_object() ? settings[name]["content"] : settings[name];
      if (token.is_string()) tokens[name] = token.get<std::string>();
    }
  }
  return tokens;
}

jinja::Template parse_chat_template(std::string_view source, std::string name) {
  try {
    return {source, std::move(name)};
  } catch (const InputError& error) {
    refuse("{}; give a template without that as --chat-template", error.what());
  }
}

jinja::Template chat_template_of(const Tokenizer& tokenizer) {
  const std::optional<std::string> own = own_chat_template(tokenizer);
  return parse_chat_template(own ? *own : plain_chat_template(tokenizer), "the chat template");
}

}  // namespace

std::optional<std::string> own_chat_template(const Tokenizer& tokenizer) {
  if (std::optional<std::string> source = companion_text(tokenizer, chat_template_name)) return source;
  for (const char* file : {"tokenizer_config.json", "chat_template.json"}) {
    nlohmann::json source = companion_object(tokenizer, file)["chat_template"];
    if (source.is_null()) continue;
    if (source.is_string()) return source.get<std::string>();
    for (nlohmann::json& named : source) {
      const bool is_default = named.is_object() && named["name"] == "default" && named["template"].is_string();
      if (is_default) return named["template"].get<std::string>();
    }
    refuse("{}: its {} has no default chat template; give one as --chat-template", tokenizer.parts().name, file);
  }
  return std::nullopt;
}

std::string plain_chat_template(const Tokenizer& tokenizer) {
  const std::optional<int32_t> end = tokenizer.end_of_text();
  if (!end) {
    refuse("{}: has no chat template, and no end-of-text token to end an answer with; give a --chat-template",
           tokenizer.parts().name);
  }
  // The tokens are spelled out, since transformers may know them by other names or not at all.
  return "{%- set start, end = " + dump_json(text_before_prompt(tokenizer)) + ", " +
         dump_json(tokenizer.decode({&*end, 1})) + R"( %}
{{- start }}
{%- if tools or messages | selectattr('tool_calls') | list %}
  {{- raise_exception('the plain template has no place for tools') }}
{%- endif %}
{%- for message in messages %}
  {%- if message.role == 'assistant' %}
    {{- 'Assistant:\n' }}
    {%- generation %}{{ message.content + end }}{% endgeneration %}
  {%- else %}
    {{- message.role | capitalize + ':\n' + message.content + '\n\n' }}
  {%- endif %}
{%- endfor %}
{%- if add_generation_prompt %}
  {{- 'Assistant:\n' }}
{%- endif %}
)";
}

Tokenizer with_chat_template_file(const Tokenizer& tokenizer, const std::string& path) {
  const std::string source = read_text(path);
  parse_chat_template(source, path);
  if (fs::path(path).extension() == ".json" || source.find("messages") == std::string::npos) {
    refuse(
        "--chat-template {}: is no Jinja template over `messages`; give a file such as a model's chat_template.jinja",
        path);
  }
  return tokenizer.with_chat_template(source);
}

ChatTemplate::ChatTemplate(const Tokenizer& tokenizer)
    : tokenizer_(tokenizer),
      template_(chat_template_of(tokenizer)),
      special_tokens_(std::make_shared<const Json>(special_token_texts(tokenizer))) {}

jinja::Rendering ChatTemplate::render(const Json& messages, const Json& tools, bool opens_answer) const {
  Json variables = *special_tokens_;
  variables["add_generation_prompt"] = opens_answer;
  variables["documents"] = nullptr;
  variables["tools"] = tools;
  variables["messages"] = messages;
  return template_.render(variables);
}

std::string ChatTemplate::probe_text(int message) { return fmt::format("§{}§", message); }

jinja::Rendering ChatTemplate::render_probe(int messages, bool opens_answer) const {
  Json probe = Json::array();
  for (int i = 0; i < messages; ++i) {
    probe.push_back({{"role", i % 2 == 0 ? "user" : "assistant"}, {"content", probe_text(i)}});
  }
  try {
    return render(probe, nullptr, opens_answer);
  } catch (const InputError& error) {
    refuse("{}, even for a plain conversation; give another template as --chat-template", error.what());
  }
}

std::optional<int32_t> ChatTemplate::end_of_turn() const {
  struct : WordSink {
    void word(std::string_view /*text*/) override { has_word = true; }
    void added_token(int32_t id) override {
      if (!has_word && !first) first = id;
    }
    bool has_word = false;
    std::optional<int32_t> first;
  } sink;
  const std::string text = render_probe(2, false).text;
  const size_t answer = text.rfind(probe_text(1));
  if (answer == std::string::npos) return std::nullopt;
  const std::string_view closing = std::string_view(text).substr(answer + probe_text(1).size());
  Matcher matcher;
  Flow{tokenizer_.parts().steps, sink, matcher}.pass(
      {jinja::strip(closing, jinja::Ends::left), TextPiece::Place::after_cut});
  return sink.first;
}

}  // namespace weft

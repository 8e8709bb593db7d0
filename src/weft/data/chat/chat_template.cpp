#include "weft/data/chat/chat_template.h"

#include <nlohmann/json.hpp>
#include <set>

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

std::string file_of_template(const std::string& name) {
  return name == "default" ? chat_template_name : fmt::format("{}{}.jinja", named_templates_folder, name);
}

/// As in transformers, files of their own replace all that the JSON files say.
std::map<std::string, std::string> own_template_files(const Tokenizer& tokenizer) {
  std::map<std::string, std::string> found;
  for (const auto& [name, bytes] : tokenizer.files()) {
    if (name == chat_template_name || name.starts_with(named_templates_folder))
      found[name] = companion_text(tokenizer, name).value_or("");
  }
  for (const char* file : {"tokenizer_config.json", "chat_template.json"}) {
    if (!found.empty()) break;
    nlohmann::json source = companion_object(tokenizer, file)["chat_template"];
    if (source.is_string()) found[chat_template_name] = source;
    if (!source.is_structured()) continue;
    for (const auto& item : source.items()) {
      nlohmann::json& entry = item.value();
      if (source.is_object() && entry.is_string()) found[file_of_template(item.key())] = entry;
      if (entry.is_object() && entry["name"].is_string() && entry["template"].is_string())
        found[file_of_template(entry["name"])] = entry["template"];
    }
  }
  return found;
}

/// How a template of our own starts. It sets `end`, for after an answer.
std::string own_template_start(const Tokenizer& tokenizer) {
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
)";
}

/// As TRL joins a prompt and its completion. Only a system message is set off.
std::string joining_template(const Tokenizer& tokenizer) {
  return own_template_start(tokenizer) + R"({%- for message in messages %}
  {%- if message.role == 'assistant' %}
    {%- generation %}{{ message.content + end }}{% endgeneration %}
  {%- else %}
    {{- message.content + ('\n\n' if message.role == 'system' else '') }}
  {%- endif %}
{%- endfor %}
)";
}

struct SpecialTokens : WordSink {
  SpecialTokens(const Tokenizer& tokenizer, std::string_view text) {
    Matcher matcher;
    Flow{tokenizer.parts().steps, *this, matcher}.pass({text, TextPiece::Place::after_cut});
  }
  void word(std::string_view /*text*/) override { starts_with_word = starts_with_word || ids.empty(); }
  void added_token(int32_t id) override { ids.push_back(id); }

  bool starts_with_word = false;
  std::vector<int32_t> ids;
};

}  // namespace

bool own_chat_template(const Tokenizer& tokenizer) { return !own_template_files(tokenizer).empty(); }

std::map<std::string, std::string> chat_template_files(const Tokenizer& tokenizer) {
  if (std::map<std::string, std::string> own = own_template_files(tokenizer); !own.empty()) return own;
  if (!tokenizer.template_doubt.empty()) {
    refuse(
        "{}: has no chat template in the cache, and the hub could not be asked for one: {}; or give a --chat-template",
        tokenizer.parts().name, tokenizer.template_doubt);
  }
  return {{chat_template_name, plain_chat_template(tokenizer)}};
}

std::string plain_chat_template(const Tokenizer& tokenizer) {
  return own_template_start(tokenizer) + R"({%- for message in messages %}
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
  if (lower_case(path) == "none")
    return tokenizer.with_chat_templates({{chat_template_name, joining_template(tokenizer)}});
  const std::string source = read_text(path);
  parse_chat_template(source, path);
  if (fs::path(path).extension() == ".json" || source.find("messages") == std::string::npos) {
    refuse(
        "--chat-template {}: is no Jinja template over `messages`; give a file such as a model's chat_template.jinja",
        path);
  }
  return tokenizer.with_chat_templates({{chat_template_name, source}});
}

ChatTemplate::ChatTemplate(const Tokenizer& tokenizer, int data_version)
    : tokenizer_(tokenizer), special_tokens_(std::make_shared<const Json>(special_token_texts(tokenizer))) {
  for (const auto& [file, source] : chat_template_files(tokenizer)) {
    const bool is_default = file == chat_template_name;
    if (!is_default && (file != file_of_template("tool_use") || data_version == 1)) continue;
    (is_default ? default_ : for_tools_) = parse_chat_template(source, "the chat template");
    sources_ += source;
  }
}

jinja::Rendering ChatTemplate::render(Json messages, const Json& tools, bool opens_answer,
                                      const Json& arguments) const {
  const std::optional<jinja::Template>& chosen = for_tools_ && !tools.is_null() ? for_tools_ : default_;
  if (!chosen) refuse("{}: has no default chat template", tokenizer_.parts().name);
  Json variables = *special_tokens_;
  variables["documents"] = nullptr;
  variables["tools"] = tools;
  if (arguments.is_object()) variables.update(arguments);
  variables["add_generation_prompt"] = opens_answer;
  variables["messages"] = std::move(messages);
  return chosen->render(variables);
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

std::optional<int32_t> ChatTemplate::first_special_token(std::string_view text) const {
  const SpecialTokens found(tokenizer_, text);
  return found.starts_with_word || found.ids.empty() ? std::nullopt : std::optional(found.ids[0]);
}

std::vector<int32_t> ChatTemplate::special_tokens() const {
  const std::vector<int32_t> ids = SpecialTokens(tokenizer_, render_probe(4, false).text).ids;
  const std::set<int32_t> distinct(ids.begin(), ids.end());
  return {distinct.begin(), distinct.end()};
}

std::optional<int32_t> ChatTemplate::end_of_turn() const {
  // Some templates leave it to the next turn.
  for (const int messages : {2, 3}) {
    const std::string text = render_probe(messages, false).text;
    const size_t answer = text.rfind(probe_text(1));
    if (answer == std::string::npos) return std::nullopt;
    const std::string_view closing =
        jinja::strip(std::string_view(text).substr(answer + probe_text(1).size()), jinja::Ends::left);
    if (!closing.empty()) return first_special_token(closing);
  }
  return std::nullopt;
}

}  // namespace weft

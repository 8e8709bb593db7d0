#include "weft/data/readers/conversation.h"

#include <algorithm>

#include "weft/base/error.h"
#include "weft/base/text.h"

namespace weft {
namespace {

constexpr std::pair<std::string_view, const char*> role_spellings[] = {
    {"system", "system"},       {"developer", "developer"}, {"user", "user"},         {"human", "user"},
    {"assistant", "assistant"}, {"gpt", "assistant"},       {"chatgpt", "assistant"}, {"model", "assistant"},
    {"bot", "assistant"},       {"tool", "tool"},           {"observation", "tool"},  {"ipython", "ipython"},
    {"function", "tool"},
};

/// A null stands for an absent member, since tables give every row every column.
const Json& given(const Json& object, const std::string& key) {
  static const Json absent;
  const auto found = object.find(key);
  return found == object.end() ? absent : *found;
}

/// Of an object that may be in ShareGPT's spelling.
const Json& either(const Json& object, const std::string& key, const std::string& other) {
  return given(object, given(object, key).is_null() ? other : key);
}

bool says_something(const Json& message) {
  const auto has_words = [&](const char* key) {
    const Json& text = given(message, key);
    return text.is_string() && text.get_ref<const std::string&>().find_first_not_of(" \t\r\n") != std::string::npos;
  };
  return message.contains("tool_calls") || has_words("reasoning_content") || has_words("content");
}

std::string role_spelling(const Json& message) {
  const Json& role = either(message, "role", "from");
  std::string spelling = role.is_string() ? lower_case(role.get<std::string>()) : "";
  std::erase(spelling, ' ');
  return spelling;
}

std::string role_of(const Json& message, const std::string& place) {
  const Json& role = either(message, "role", "from");
  if (role.is_null()) refuse(R"({}: has no "role" or "from"; mend or remove the record)", place);
  const std::string spelling = role_spelling(message);
  for (const auto& [known, meaning] : role_spellings) {
    if (spelling == known) return meaning;
  }
  refuse("{}: has the role {:.60}; make it system, user, assistant or tool", place, dump_json(role));
}

/// A number stands for its digits, and a list of parts for their texts.
std::string content_text(const Json& content, const std::string& place) {
  if (content.is_null()) return {};
  if (content.is_string()) return content.get<std::string>();
  if (content.is_number()) return dump_json(content);
  if (!content.is_array()) refuse("{}: is not text; mend or remove the record", place);
  std::string text;
  for (const Json& part : content) {
    const Json& words = part.is_object() ? given(part, "text") : part;
    if (!words.is_string()) refuse("{}: has a part that is not text, {:.60}; remove it", place, dump_json(part));
    text += words.get_ref<const std::string&>();
  }
  return text;
}

void add_text(Conversation& conversation, const char* role, const Json& content, const std::string& key) {
  const std::string place = fmt::format("{}: the field \"{}\"", conversation.place, key);
  conversation.messages.push_back({{"role", role}, {"content", content_text(content, place)}});
  conversation.trained.push_back(std::string_view(role) == "assistant");
}

/// ShareGPT's turn `function_call` holds the JSON of one call, or of a list of them.
Json as_tool_calls(Json message, const std::string& place) {
  Json calls = either(message, "content", "value");
  if (calls.is_string()) calls = parse_json(calls.get<std::string>(), place + ": its function call");
  for (const char* key : {"from", "value", "content"}) message.erase(key);
  message["role"] = "assistant";
  message["tool_calls"] = Json::array();
  for (const Json& call : calls.is_array() && !calls.empty() ? calls : Json::array({calls})) {
    if (!given(call, "name").is_string())
      refuse(R"({}: is not a call such as {{"name": "f", "arguments": {{}}}}; mend it)", place);
    message["tool_calls"].push_back({{"type", "function"}, {"function", call}});
  }
  return message;
}

void add_message(Conversation& conversation, const Json& written, const std::string& place, bool may_train,
                 bool keeps_null) {
  if (!written.is_object())
    refuse(R"({}: is not an object such as {{"role": "user", "content": "..."}}; mend it)", place);
  if (role_spelling(written) == "function_call")
    return add_message(conversation, as_tool_calls(written, place), place, may_train, keeps_null);
  const std::string role = role_of(written, place);
  const Json& weight = given(written, "weight");
  if (!weight.is_null() && weight != 0 && weight != 1 && !weight.is_boolean()) {
    refuse("{}: has the weight {:.60}; make it 0 or 1", place, dump_json(weight));
  }
  Json message = {{"role", role}};
  for (const auto& item : written.items()) {
    const std::string& key = item.key();
    const bool is_read = key == "role" || key == "from" || key == "content" || key == "value" || key == "weight";
    if (!is_read && !item.value().empty()) message[key] = item.value();
  }
  // As transformers does, since templates know the thoughts by either name.
  for (const char* name : {"reasoning_content", "thinking", "reasoning"}) {
    if (!message.contains(name)) continue;
    const Json thoughts = message[name];
    message["reasoning_content"] = thoughts;
    if (!message.contains("thinking")) message["thinking"] = thoughts;
    break;
  }
  if (!written.contains("content") && !written.contains("value") && !message.contains("tool_calls")) {
    refuse(R"({}: has no "content" or "value"; mend or remove the record)", place);
  }
  const Json& content = either(written, "content", "value");
  if (!content.is_null() || !message.contains("tool_calls")) {
    message["content"] = content_text(content, place + ": its content");
  }
  if (keeps_null && written.contains("content") && !message.contains("content")) message["content"] = nullptr;
  conversation.messages.push_back(std::move(message));
  conversation.trained.push_back(may_train && role == "assistant" && weight != 0 && weight != false);
}

void add_messages(Conversation& conversation, const Json& list, const std::string& key, bool may_train,
                  bool keeps_null) {
  if (!list.is_array() && !list.is_null()) {
    refuse("{}: the field \"{}\" is not a list of messages; {}", conversation.place, key,
           list.is_string() ? "write the list itself, not a string that holds it" : "mend or remove the record");
  }
  for (size_t i = 0; i < list.size(); ++i) {
    add_message(conversation, list[i], fmt::format("{}: message {}", conversation.place, i + 1), may_train, keeps_null);
  }
}

bool holds_messages(const Json& field) {
  return field.is_array() && !field.empty() && !either(field[0], "role", "from").is_null();
}

bool is_empty_text(const Json& value) { return value.is_string() && value.get_ref<const std::string&>().empty(); }

/// Tables give each struct the keys of all the others, as nulls.
void remove_nulls(Json& value, bool spares_defaults) {
  for (auto member = value.begin(); value.is_structured() && member != value.end();) {
    remove_nulls(*member, spares_defaults);
    const bool goes = value.is_object() && member->is_null() && !(spares_defaults && member.key() == "default");
    member = goes ? value.erase(member) : std::next(member);
  }
}

bool comes_from_a_table(const Json& messages) {
  return std::ranges::any_of(
      messages, [](const Json& message) { return message.contains("tool_calls") && message["tool_calls"].empty(); });
}

/// Into the spelling that templates read. What is left out of `message` would otherwise vanish.
void settle_message(Json& message, bool is_from_table) {
  if (!message.is_object()) return;
  if (const Json call = given(message, "function_call"); call.is_object() && given(message, "tool_calls").empty()) {
    message["tool_calls"] = {{{"type", "function"}, {"function", call}}};
    message.erase("function_call");
  }
  if (given(message, "refusal").is_string() && given(message, "content").is_null())
    message["content"] = Json(message["refusal"]);
  if (const Json& content = given(message, "content"); content.is_object() && given(message, "role") == "tool")
    message["content"] = dump_json(content);
  if (is_marked_untrained(message)) message["weight"] = 0;
  if (is_from_table && message.contains("tool_calls")) remove_nulls(message["tool_calls"], false);
}

/// Alpaca's: `input` completes the `instruction`, and `history` has the turns before it.
void settle_pair(Json& record, const std::string& prompt, const std::string& response, const std::string& place) {
  // A table's columns are named in any case.
  const std::string asked = lower_case(prompt), answered = lower_case(response);
  const bool is_alpaca = (asked == "instruction" || asked == "input") && given(record, "instruction").is_string() &&
                         answered != "instruction";
  if (const Json& history = given(record, "history");
      history == "[]" || (history.is_string() && history.get<std::string>().starts_with("[[")))
    record["history"] = parse_json(history.get<std::string>(), place + R"(: the field "history")");
  if (!is_alpaca && (!given(record, prompt).is_string() || !given(record, "history").is_array())) return;
  std::string text = record[is_alpaca ? "instruction" : prompt];
  const std::string input =
      !is_alpaca || answered == "input" ? "" : content_text(given(record, "input"), place + R"(: the field "input")");
  if (!input.empty()) text += (text.empty() ? "" : "\n\n") + input;
  Json messages = Json::array();
  for (const Json& turn : given(record, "history")) {
    if (is_empty_text(turn)) continue;
    if (!turn.is_array() || turn.size() != 2)
      refuse(R"({}: the field "history" is not a list of pairs of a prompt and an answer; mend it)", place);
    messages.push_back({{"role", "user"}, {"content", turn[0]}});
    messages.push_back({{"role", "assistant"}, {"content", turn[1]}});
  }
  messages.push_back({{"role", "user"}, {"content", text}});
  record[prompt] = messages;
}

/// The record, with each member that changes its meaning worked into the `lists` of messages.
Json settled(Json record, std::initializer_list<const std::string*> lists) {
  for (const std::string* key : lists) {
    // Some tables hold the list as a text.
    if (!is_list_in_text(given(record, *key))) continue;
    Json list = parse_json(record[*key].get<std::string>(), *key);
    // An answer to a plain prompt may well be JSON.
    if (lists.size() == 1 ||
        (holds_messages(list) && (key == *lists.begin() || holds_messages(given(record, **lists.begin())))))
      record[*key] = std::move(list);
  }
  for (const Json& function :
       given(record, "tools").empty() && given(record, "functions").is_array() ? Json(record["functions"]) : Json()) {
    record["tools"].push_back({{"type", "function"}, {"function", function}});
  }
  const bool is_from_table =
      std::ranges::any_of(lists, [&](const std::string* key) { return comes_from_a_table(given(record, *key)); });
  for (const std::string* key : lists) {
    if (!given(record, *key).is_array()) continue;
    for (Json& message : record[*key]) settle_message(message, is_from_table);
  }
  if (record.contains("tools")) remove_nulls(record["tools"], !is_from_table);
  return record;
}

void add_template_arguments(Conversation& conversation, const Json& record) {
  const std::string place = conversation.place + R"(: the field "chat_template_kwargs")";
  Json arguments = given(record, "chat_template_kwargs");
  if (arguments.is_string())
    arguments = is_empty_text(arguments) ? Json() : parse_json(arguments.get<std::string>(), place);
  if (!arguments.is_object() && !arguments.is_null()) refuse("{}: is not an object; mend it", place);
  remove_nulls(arguments, false);
  if (const Json& documents = given(record, "documents"); documents.is_array() && !documents.empty())
    arguments["documents"] = documents;
  conversation.arguments = std::move(arguments);
  const Json& system = given(record, "system");
  if (!system.is_string() || is_empty_text(system) || conversation.messages.empty()) return;
  if (const Json& first = conversation.messages[0]; first["role"] == "system" && first["content"] != system) {
    refuse(R"({}: has a system message, and another in the field "system"; keep one)", conversation.place);
  }
}

void add_system_and_tools(Conversation& conversation, const Json& record) {
  const Json& system = given(record, "system");
  const bool has_own = !conversation.messages.empty() && conversation.messages[0]["role"] == "system";
  if (system.is_string() && !is_empty_text(system) && !has_own) {
    conversation.messages.insert(conversation.messages.begin(), Json{{"role", "system"}, {"content", system}});
    conversation.trained.insert(conversation.trained.begin(), false);
  }
  Json tools = given(record, "tools");
  if (is_empty_text(tools)) return;
  if (tools.is_string()) tools = parse_json(tools.get<std::string>(), conversation.place + ": the field \"tools\"");
  if (!tools.empty()) conversation.tools = std::move(tools);
}

/// ShareGPT lists bare functions, and templates expect OpenAI's form.
void wrap_functions(Json& tools) {
  for (Json& tool : tools) {
    if (tool.contains("name") && !tool.contains("type")) tool = Json{{"type", "function"}, {"function", tool}};
  }
}

}  // namespace

bool Conversation::has_answer() const {
  for (size_t i = 0; i < trained.size(); ++i) {
    if (trained[i] && says_something(messages[i])) return true;
  }
  return false;
}

bool Conversation::has_prompt() const {
  return std::ranges::any_of(
      messages, [](const Json& message) { return message["role"] != "assistant" && says_something(message); });
}

bool is_list_in_text(const Json& value) {
  if (!value.is_string() || !value.get_ref<const std::string&>().starts_with('[')) return false;
  return value.get_ref<const std::string&>().find('{') != std::string::npos &&
         Json::accept(value.get_ref<const std::string&>());
}

std::vector<std::string> members_beside_chats() {
  return {"system",      "tools",    "chat_template_kwargs",
          "instruction", "input",    "history",
          "train",       "training", "loss",
          "weight",      "label",    "functions",
          "documents"};
}

bool is_false(const Json& value) {
  return value == false || (value.is_string() && lower_case(value.get_ref<const std::string&>()) == "false");
}

bool is_marked_untrained(const Json& object) {
  const auto is_off = [&](const char* key) {
    const Json& value = given(object, key);
    return is_false(value) || value == 0 || value == "0" || value == "0.0";
  };
  // A label of 0 may be a class.
  return is_off("train") || is_off("training") || is_off("loss") || is_off("weight") ||
         is_false(given(object, "label"));
}

Conversation read_conversation(const Json& written, const std::string& key, std::string place, int data_version) {
  Conversation conversation{.place = std::move(place)};
  const Json record = data_version > 1 ? settled(written, {&key}) : written;
  add_messages(conversation, given(record, key), key, true, data_version > 1);
  add_system_and_tools(conversation, record);
  if (data_version == 1) return conversation;
  if (const Json& list = given(record, key); !list.empty() && list[0].contains("from"))
    wrap_functions(conversation.tools);
  add_template_arguments(conversation, record);
  return conversation;
}

Conversation read_pair(const Json& written, const std::string& prompt, const std::string& response, std::string place,
                       int data_version) {
  Conversation conversation{.place = std::move(place)};
  Json record = data_version > 1 ? settled(written, {&prompt, &response}) : written;
  if (data_version > 1) settle_pair(record, prompt, response, conversation.place);
  for (const std::string* key : {&prompt, &response}) {
    const Json& field = given(record, *key);
    if (holds_messages(field)) {
      add_messages(conversation, field, *key, key == &response, data_version > 1);
    } else {
      add_text(conversation, key == &response ? "assistant" : "user", field, *key);
    }
  }
  if (prompt == "system" || response == "system") return conversation;
  add_system_and_tools(conversation, record);
  if (data_version > 1) add_template_arguments(conversation, record);
  return conversation;
}

}  // namespace weft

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

std::string role_of(const Json& message, const std::string& place) {
  const Json& role = either(message, "role", "from");
  if (role.is_null()) refuse(R"({}: has no "role" or "from"; mend or remove the record)", place);
  std::string spelling = role.is_string() ? lower_case(role.get<std::string>()) : "";
  std::erase(spelling, ' ');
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

void add_message(Conversation& conversation, const Json& written, const std::string& place, bool may_train) {
  if (!written.is_object())
    refuse(R"({}: is not an object such as {{"role": "user", "content": "..."}}; mend it)", place);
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
  conversation.messages.push_back(std::move(message));
  conversation.trained.push_back(may_train && role == "assistant" && weight != 0 && weight != false);
}

void add_messages(Conversation& conversation, const Json& list, const std::string& key, bool may_train) {
  if (!list.is_array() && !list.is_null()) {
    refuse("{}: the field \"{}\" is not a list of messages; {}", conversation.place, key,
           list.is_string() ? "write the list itself, not a string that holds it" : "mend or remove the record");
  }
  for (size_t i = 0; i < list.size(); ++i) {
    add_message(conversation, list[i], fmt::format("{}: message {}", conversation.place, i + 1), may_train);
  }
}

bool holds_messages(const Json& field) {
  return field.is_array() && !field.empty() && !either(field[0], "role", "from").is_null();
}

bool is_empty_text(const Json& value) { return value.is_string() && value.get_ref<const std::string&>().empty(); }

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

Conversation read_conversation(const Json& record, const std::string& key, std::string place) {
  Conversation conversation{.place = std::move(place)};
  add_messages(conversation, given(record, key), key, true);
  add_system_and_tools(conversation, record);
  return conversation;
}

Conversation read_pair(const Json& record, const std::string& prompt, const std::string& response, std::string place) {
  Conversation conversation{.place = std::move(place)};
  for (const std::string* key : {&prompt, &response}) {
    const Json& field = given(record, *key);
    if (holds_messages(field)) {
      add_messages(conversation, field, *key, key == &response);
    } else {
      add_text(conversation, key == &response ? "assistant" : "user", field, *key);
    }
  }
  if (prompt != "system" && response != "system") add_system_and_tools(conversation, record);
  return conversation;
}

}  // namespace weft

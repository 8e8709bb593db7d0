#include "weft/data/readers/document_reader.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "weft/base/error.h"

namespace weft {
namespace {

constexpr const char* message_keys[] = {"messages", "conversations", "conversation"};

/// Whether the first line that is not blank starts a JSON object.
bool looks_like_records(std::string_view start) {
  start.remove_prefix(std::min(start.size(), start.find_first_not_of(" \t\n")));
  return start.starts_with("{\"") && start.substr(0, start.find('\n')).find("\":") != std::string_view::npos;
}

}  // namespace

std::optional<DocumentReader::Fragment> DocumentReader::next() {
  while (true) {
    if (records_) {
      while (std::optional<Record> record = records_->next(wanted_)) {
        if (layout_ == Layout::unknown) find_layout(*record);
        std::optional<Fragment> fragment = layout_ == Layout::text ? text_of(*record) : conversation_of(*record);
        if (fragment) return fragment;
      }
    } else if (text_ && !text_->peek().empty()) {
      std::string block = text_->next_block();
      return Fragment{std::move(block), text_->peek().empty()};
    }
    if (opened_ == sources_.size()) return std::nullopt;
    open(sources_[opened_++]);
  }
}

void DocumentReader::open(const Source& source) {
  records_.reset();
  TextReader& text = text_.emplace(source.path);
  const bool seems_records = looks_like_records(text.peek());
  if (text.peek().empty()) {
    skip("empty documents", 0);
  } else if (source.kind == Source::Kind::records || (source.kind == Source::Kind::unknown && seems_records)) {
    records_.emplace(text);
    layout_ = Layout::unknown;
    wanted_ = {fields_.text, fields_.prompt, fields_.response, "system", "tools"};
    wanted_.insert(wanted_.end(), std::begin(message_keys), std::end(message_keys));
  } else {
    check_same_kind(false);
    if (!seems_records) return;
    has_doubts_ = true;
    warn(fmt::format("{}: looks like JSONL, but is read as plain text; name it .jsonl to read its records",
                     text.name()));
  }
}

void DocumentReader::find_layout(const Record& record) {
  const Json& values = record.values;
  const auto* const list = std::ranges::find_if(message_keys, [&](const char* key) { return values.contains(key); });
  const bool has_list = list != std::end(message_keys) && fields_.text == RecordFields().text;
  const bool has_text = values.contains(fields_.text);
  const bool has_pair = values.contains(fields_.prompt) || values.contains(fields_.response);
  key_ = has_list && !has_text ? *list : fields_.text;
  if (!fields_.prompt.empty() && (has_pair || !(has_text || has_list))) {
    layout_ = Layout::pair;
    has_pairs_ = true;
    wanted_ = {fields_.prompt, fields_.response, "system", "tools"};
  } else if (has_text ? values[key_].is_array() && !values[key_].empty() && values[key_][0].is_object() : has_list) {
    layout_ = Layout::messages;
    wanted_ = {key_, "system", "tools"};
  } else {
    layout_ = Layout::text;
    wanted_ = {key_};
    if (has_list) {
      has_doubts_ = true;
      warn(
          fmt::format("{0}: has both \"text\" and \"{1}\", and is read as text; to train on the answers only, give "
                      "--field {1}",
                      text_->name(), *list));
    }
  }
  check_same_kind(layout_ != Layout::text);
}

void DocumentReader::check_same_kind(bool is_chat) {
  auto& [text, chat] = first_of_kind_;
  if (std::string& first = is_chat ? chat : text; first.empty()) first = text_->name();
  if (!text.empty() && !chat.empty()) refuse_mix(text, chat);
}

void DocumentReader::need_field(const Record& record, const std::string& key, std::string_view option) const {
  if (record.values.contains(key)) return;
  const std::string nearest = nearest_word(key, record.keys);
  const bool may_be_pair = layout_ == Layout::text && nearest.empty() && record.keys.size() > 1;
  refuse("{}: line {}: the record has no field \"{}\", only [{}]; mend it, or choose with {} {}{}", text_->name(),
         record.line, key, fmt::join(record.keys, ", "), option, nearest.empty() ? "NAME" : nearest,
         may_be_pair ? ", or for chat data with --prompt-field and --response-field" : "");
}

std::optional<DocumentReader::Fragment> DocumentReader::text_of(Record& record) {
  need_field(record, key_, "--field");
  Json& text = record.values[key_];
  if (!text.is_string() && !text.is_null()) {
    refuse("{}: line {}: the field \"{}\" is not a string; mend it, or choose the text with --field NAME",
           text_->name(), record.line, key_);
  }
  if (text.is_null() || text.get_ref<std::string&>().empty()) return skip("empty documents", record.line);
  return Fragment{std::move(text.get_ref<std::string&>()), true};
}

std::optional<DocumentReader::Fragment> DocumentReader::conversation_of(const Record& record) {
  const std::string place = fmt::format("{}: line {}", text_->name(), record.line);
  const bool is_pair = layout_ == Layout::pair;
  need_field(record, is_pair ? fields_.prompt : key_, is_pair ? "--prompt-field" : "--field");
  if (is_pair) need_field(record, fields_.response, "--response-field");
  Conversation conversation = is_pair ? read_pair(record.values, fields_.prompt, fields_.response, place)
                                      : read_conversation(record.values, key_, place);
  if (!conversation.has_answer()) return skip("examples with no answer", record.line);
  if (!conversation.has_prompt()) return skip("examples with no prompt", record.line);
  conversation.bytes = record.bytes;
  return Fragment{"", true, std::move(conversation)};
}

std::nullopt_t DocumentReader::skip(std::string_view what, int64_t line) {
  add_skip(skips_, what, opened_ - 1, line);
  return std::nullopt;
}

void refuse_mix(std::string_view text, std::string_view chat) {
  refuse("{}: is text, but {} is chat data; leave one out, or give each as a path of its own, with --weights", text,
         chat);
}

}  // namespace weft

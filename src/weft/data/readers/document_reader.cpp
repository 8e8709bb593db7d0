#include "weft/data/readers/document_reader.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <tuple>

#include "weft/base/error.h"

namespace weft {
namespace {

constexpr const char* message_keys[] = {"messages", "conversations", "conversation"};
/// The prompt and the response that need no option: Alpaca's and TRL's.
constexpr std::pair<const char*, const char*> pair_keys[] = {{"instruction", "output"}, {"prompt", "completion"}};

/// Whether the first line that is not blank starts a JSON object.
bool looks_like_records(std::string_view start) {
  start.remove_prefix(std::min(start.size(), start.find_first_not_of(" \t\n")));
  return start.starts_with("{\"") && start.substr(0, start.find('\n')).find("\":") != std::string_view::npos;
}

bool is_list_of_objects(const Json& value) { return value.is_array() && !value.empty() && value[0].is_object(); }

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

bool DocumentReader::holds_records(const Source& source, std::string_view start) const {
  if (source.kind != Source::Kind::text) return source.kind == Source::Kind::records || looks_like_records(start);
  // JSONL under the wrong name, if it has what a record would be read for.
  const auto has = [&](std::string_view key) { return start.find(fmt::format("\"{}\":", key)) != start.npos; };
  return fields_.data_version > 1 && looks_like_records(start) &&
         (has(fields_.text) || has(fields_.prompt) || std::ranges::any_of(message_keys, has) ||
          std::ranges::any_of(pair_keys, [&](const auto& keys) { return has(keys.first) && has(keys.second); }));
}

void DocumentReader::open(const Source& source) {
  records_.reset();
  TextReader& text = text_.emplace(source.path);
  if (text.peek().empty()) {
    skip("empty documents", 0);
  } else if (holds_records(source, text.peek())) {
    records_.emplace(text);
    layout_ = Layout::unknown;
    wanted_ = members_beside_chats();
    wanted_.insert(wanted_.end(), {fields_.text, fields_.prompt, fields_.response});
    wanted_.insert(wanted_.end(), std::begin(message_keys), std::end(message_keys));
    for (const auto& [prompt, response] : pair_keys) wanted_.insert(wanted_.end(), {prompt, response});
  } else {
    check_same_kind(false);
  }
}

const char* DocumentReader::list_in(const Json& values) const {
  const auto* const found = std::ranges::find_if(message_keys, [&](const char* key) {
    if (!values.contains(key)) return false;
    return !values.contains(fields_.text) ||
           (fields_.data_version > 1 && (is_list_of_objects(values[key]) || is_list_in_text(values[key])));
  });
  return found != std::end(message_keys) && !fields_.names_text ? *found : nullptr;
}

void DocumentReader::find_layout(const Record& record) {
  const Json& values = record.values;
  const char* const list = list_in(values);
  const bool has_text = values.contains(fields_.text);
  const bool has_pair = values.contains(fields_.prompt) || values.contains(fields_.response);
  const auto* const plain = std::ranges::find_if(pair_keys, [&](const auto& keys) {
    return fields_.data_version > 1 && !fields_.names_text && values.contains(keys.first) &&
           values.contains(keys.second);
  });
  const bool has_plain_pair = plain != std::end(pair_keys);
  key_ = list != nullptr ? list : fields_.text;
  if (!fields_.prompt.empty() && (has_pair || !(has_text || list != nullptr || has_plain_pair))) {
    layout_ = Layout::pair;
    key_ = fields_.prompt;
    response_key_ = fields_.response;
    has_pairs_ = true;
  } else if (list != nullptr || (has_text && is_list_of_objects(values[key_]))) {
    layout_ = Layout::messages;
  } else if (has_plain_pair) {
    layout_ = Layout::pair;
    std::tie(key_, response_key_) = *plain;
  } else {
    layout_ = Layout::text;
    wanted_.assign(std::begin(message_keys), std::end(message_keys));
    wanted_.insert(wanted_.end(), {key_, "train"});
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
  if (std::ranges::count(record.keys, "chosen") > 0 && std::ranges::count(record.keys, "rejected") > 0 &&
      nearest.empty()) {
    refuse(
        "{}: line {}: the record has no field \"{}\", but is a preference; train with --objective dpo, or take its "
        "better answer with --response-field chosen",
        text_->name(), record.line, key);
  }
  const bool may_be_pair = layout_ == Layout::text && nearest.empty() && record.keys.size() > 1;
  const char* const header_cure =
      is_csv(text_->name()) ? ". If these are not its columns, put their names on the first line, with no title above"
                            : "";
  refuse("{}: line {}: the record has no field \"{}\", only [{}]; mend it, or choose with {} {}{}{}", text_->name(),
         record.line, key, fmt::join(record.keys, ", "), option, nearest.empty() ? "NAME" : nearest,
         may_be_pair ? ", or for chat data with --prompt-field and --response-field" : "", header_cure);
}

std::optional<DocumentReader::Fragment> DocumentReader::text_of(Record& record) {
  need_field(record, key_, "--field");
  if (fields_.data_version > 1 && is_false(record.values.value("train", Json())))
    return skip("records marked as not to train on", record.line);
  if (const char* const list = list_in(record.values)) {
    refuse(
        "{}: line {}: is a chat, but the file began with text; split the file, or choose with --field text or --field "
        "{}",
        text_->name(), record.line, list);
  }
  Json& text = record.values[key_];
  if (!text.is_string() && !text.is_null()) {
    refuse("{}: line {}: the field \"{}\" is not a string; mend it, or choose the text with --field NAME",
           text_->name(), record.line, key_);
  }
  if (text.is_null() || text.get_ref<std::string&>().empty()) return skip("empty documents", record.line);
  return Fragment{std::move(text.get_ref<std::string&>()), true};
}

std::optional<DocumentReader::Fragment> DocumentReader::conversation_of(Record& record) {
  const std::string place = fmt::format("{}: line {}", text_->name(), record.line);
  const bool is_pair = layout_ == Layout::pair;
  need_field(record, key_, is_pair ? "--prompt-field" : "--field");
  if (is_pair) need_field(record, response_key_, "--response-field");
  Conversation conversation = is_pair ? read_pair(record.values, key_, response_key_, place, fields_.data_version)
                                      : read_conversation(record.values, key_, place, fields_.data_version);
  // An answer under `label` says nothing about whether to train on it.
  if (is_pair) record.values.erase(response_key_);
  if (fields_.data_version > 1 && is_marked_untrained(record.values))
    return skip("examples marked as not to train on", record.line);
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

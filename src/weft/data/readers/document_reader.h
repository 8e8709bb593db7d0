#pragma once

#include <optional>
#include <span>
#include <string>

#include "weft/data/readers/conversation.h"
#include "weft/data/readers/record_fields.h"
#include "weft/data/readers/record_reader.h"
#include "weft/data/readers/skips.h"

namespace weft {

/// Reads the documents or the conversations of text and record files in order, and skips the empty ones. A file's first
/// record tells which it holds.
class DocumentReader {
 public:
  /// A text file comes in many of these, and a record in one.
  struct Fragment {
    std::string text;
    bool ends_document;
    /// In place of text.
    std::optional<Conversation> conversation;
  };

  DocumentReader(std::span<const Source> sources, RecordFields fields)
      : sources_(sources), fields_(std::move(fields)) {}

  std::optional<Fragment> next();
  /// Where the last fragment came from.
  const std::string& file_name() const { return text_->name(); }
  const std::vector<Skip>& skips() const { return skips_; }
  /// Whether some file had the prompt and response fields.
  bool has_pairs() const { return has_pairs_; }

 private:
  enum class Layout : uint8_t { unknown, text, messages, pair };

  void open(const Source& source);
  bool holds_records(const Source& source, std::string_view start) const;
  /// The key of the messages, if the record has some and --field names nothing else. Else null.
  const char* list_in(const Json& values) const;
  void find_layout(const Record& record);
  void check_same_kind(bool is_chat);
  void need_field(const Record& record, const std::string& key, std::string_view option) const;
  std::optional<Fragment> text_of(Record& record);
  std::optional<Fragment> conversation_of(Record& record);
  std::nullopt_t skip(std::string_view what, int64_t line);

  std::span<const Source> sources_;
  RecordFields fields_;
  size_t opened_ = 0;
  std::optional<TextReader> text_;
  std::optional<RecordReader> records_;
  /// Of the open file.
  Layout layout_ = Layout::unknown;
  /// Of the text, the messages or the prompt, and of the response.
  std::string key_, response_key_;
  std::vector<std::string> wanted_;
  /// The first file of text, and of chat.
  std::string first_of_kind_[2];
  bool has_pairs_ = false;
  std::vector<Skip> skips_;
};

/// For text and chat data that are given as one.
[[noreturn]] void refuse_mix(std::string_view text, std::string_view chat);

}  // namespace weft

// Chat records, in the spellings that people use, become the messages that chat templates expect.
#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "weft/base/json.h"

namespace weft {

struct Conversation {
  /// Objects with a `role`, and with a string as `content` unless they call tools.
  Json messages = Json::array();
  /// Null if the record offers none.
  Json tools;
  /// Further variables for the template: an object, or null.
  Json arguments;
  /// For each message, whether it is an answer to train on.
  std::vector<bool> trained;
  /// The file and the line.
  std::string place;
  /// Of the record.
  size_t bytes = 0;

  /// Whether some trained message says anything.
  bool has_answer() const;
  /// Whether anyone but the assistant does.
  bool has_prompt() const;
};

/// Of the list of messages under `key`, with the record's `system` and `tools`.
Conversation read_conversation(const Json& written, const std::string& key, std::string place, int data_version);

/// Each field is a text or a list of messages. Only the response is trained on.
Conversation read_pair(const Json& written, const std::string& prompt, const std::string& response, std::string place,
                       int data_version);

/// The members of a record that these two read, beside the fields that they are given.
std::vector<std::string> members_beside_chats();
/// As JSON or a spreadsheet spells it.
bool is_false(const Json& value);
/// Whether `train`, `loss` or `label` says that a record or a message is not to be learned from.
bool is_marked_untrained(const Json& object);
/// Whether it is a string with the JSON of a list of objects.
bool is_list_in_text(const Json& value);

}  // namespace weft

#pragma once

#include <string>

namespace weft {

/// Where the user says that a record has its data.
struct RecordFields {
  /// A text, or a list of messages.
  std::string text = "text";
  /// Both or neither.
  std::string prompt, response;
};

}  // namespace weft

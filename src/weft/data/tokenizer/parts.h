#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "weft/base/file.h"
#include "weft/data/data_version.h"
#include "weft/data/tokenizer/bpe.h"
#include "weft/data/tokenizer/steps.h"

namespace weft {

struct TokenizerParts {
  /// For messages.
  std::string name;
  std::vector<Step> steps;
  Bpe bpe;
  size_t longest_added_token = 0;

  /// The post-processor's tokens around a prompt.
  std::vector<int32_t> before_prompt;
  std::vector<int32_t> after_prompt;
  std::optional<int32_t> end_of_text;

  /// By id, the bytes that a token decodes to.
  std::vector<std::string> decoded;
  bool drops_first_space = false;
  /// The ids of the tokens that are marked special.
  std::set<int32_t> special;
  /// One of those, or the end of text.
  bool is_special(int32_t id) const { return special.contains(id) || id == end_of_text; }

  std::map<std::string, std::string> files;
};

/// `files` holds tokenizer.json and its companions. A config.json among them is read, and not kept.
TokenizerParts parse_tokenizer(const fs::path& path, std::map<std::string, std::string> files,
                               std::optional<int32_t> model_end_of_text, int data_version = newest_data_version);

}  // namespace weft

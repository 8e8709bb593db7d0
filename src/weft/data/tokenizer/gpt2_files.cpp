// GPT-2's tokenizer as it was first published, in vocab.json and merges.txt, becomes a tokenizer.json.
#include <nlohmann/json.hpp>
#include <sstream>

#include "weft/base/error.h"
#include "weft/base/json.h"
#include "weft/base/text.h"
#include "weft/data/tokenizer.h"
#include "weft/data/tokenizer/parts.h"

namespace weft {
namespace {

nlohmann::json read_merge_list(const fs::path& path, const nlohmann::json& vocabulary) {
  nlohmann::json merges = nlohmann::json::array();
  std::istringstream lines(read_text(path));
  int64_t number = 0;
  for (std::string line; std::getline(lines, line);) {
    ++number;
    std::istringstream words(line);
    std::string left, right, more;
    if (!(words >> left) || (merges.empty() && left.starts_with("#version"))) continue;
    if (!(words >> right) || words >> more || !vocabulary.contains(left + right)) {
      refuse("{}: line {}: is not two tokens that join into one of the vocabulary; give the merges of that vocabulary",
             path.string(), number);
    }
    merges.push_back(nlohmann::json::array({left, right}));
  }
  return merges;
}

}  // namespace

Tokenizer Tokenizer::load_gpt2(const fs::path& vocabulary_file, const fs::path& merges_file) {
  const nlohmann::json vocabulary = parse_large_json(read_text(vocabulary_file), vocabulary_file.string());
  if (!vocabulary.is_object() || vocabulary.empty() || !vocabulary.front().is_number()) {
    refuse("{}: is not a JSON object of tokens and their ids; give GPT-2's vocab.json", vocabulary_file.string());
  }
  const nlohmann::json byte_level = {
      {"type", "ByteLevel"}, {"add_prefix_space", false}, {"trim_offsets", false}, {"use_regex", true}};
  nlohmann::json root = {
      {"version", "1.0"},
      {"added_tokens", nlohmann::json::array()},
      {"pre_tokenizer", byte_level},
      {"decoder", byte_level},
      {"model", {{"type", "BPE"}, {"vocab", vocabulary}, {"merges", read_merge_list(merges_file, vocabulary)}}}};
  if (const auto end = vocabulary.find("<|endoftext|>"); end != vocabulary.end()) {
    root["added_tokens"].push_back({{"id", *end},
                                    {"content", end.key()},
                                    {"special", true},
                                    {"normalized", false},
                                    {"single_word", false},
                                    {"lstrip", false},
                                    {"rstrip", false}});
  }
  return Tokenizer(parse_tokenizer(vocabulary_file, {{"tokenizer.json", root.dump()}}, std::nullopt));
}

}  // namespace weft

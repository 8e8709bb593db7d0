// Adds tokens to each of a tokenizer's files that lists them.
#include <algorithm>
#include <nlohmann/json.hpp>

#include "weft/base/json.h"
#include "weft/base/text.h"
#include "weft/data/tokenizer.h"
#include "weft/data/tokenizer/parts.h"

namespace weft {
namespace {

nlohmann::json added_token_fields(const std::string& content, bool is_special) {
  return {{"content", content}, {"single_word", false}, {"lstrip", false},
          {"rstrip", false},    {"normalized", false},  {"special", is_special}};
}

}  // namespace

Tokenizer Tokenizer::with_tokens(std::span<const std::string> tokens) const {
  std::map<std::string, std::string> files = *files_;
  const auto parsed = [&](const std::string& name) {
    return files.contains(name) ? parse_large_json(TextDecoder(name).decode(files[name], true), name)
                                : nlohmann::json();
  };
  nlohmann::json root = parsed("tokenizer.json"), config = parsed("tokenizer_config.json"),
                 older = parsed("added_tokens.json");
  nlohmann::json by_id = config.is_object() ? config.value("added_tokens_decoder", nlohmann::json()) : nlohmann::json();
  nlohmann::json& added = root["added_tokens"];
  const nlohmann::json& vocabulary = root["model"]["vocab"];
  int64_t id = std::ssize(vocabulary) + std::ranges::count_if(added, [&](const nlohmann::json& token) {
                 return !vocabulary.contains(token["content"].get<std::string>());
               });
  const auto append = [&](nlohmann::json fields) {
    fields["id"] = id++;
    added.push_back(fields);
  };
  // Tokens that only the other files name must keep their ids.
  while (id < vocab_size()) {
    nlohmann::json fields = added_token_fields(parts_->decoded[id], true);
    if (by_id.contains(std::to_string(id))) fields.update(by_id[std::to_string(id)]);
    append(fields);
  }
  for (const std::string& token : tokens) {
    const nlohmann::json fields = added_token_fields(token, token.starts_with("<|") && token.ends_with("|>"));
    if (by_id.is_object()) config["added_tokens_decoder"][std::to_string(id)] = fields;
    if (older.is_object()) older[token] = id;
    append(fields);
  }
  files["tokenizer.json"] = root.dump() + "\n";
  if (by_id.is_object()) files["tokenizer_config.json"] = config.dump(2) + "\n";
  if (older.is_object()) files["added_tokens.json"] = older.dump(2) + "\n";
  TokenizerParts parts = parse_tokenizer(parts_->name, std::move(files), end_of_text());
  // A config.json may have named it, which is not among the files.
  parts.end_of_text = end_of_text();
  Tokenizer result(std::move(parts));
  result.template_doubt = template_doubt;
  return result;
}

}  // namespace weft

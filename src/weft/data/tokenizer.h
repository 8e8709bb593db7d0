#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "weft/base/file.h"
#include "weft/data/data_version.h"

namespace weft {

struct TokenizerParts;

/// Of the file, in a model's or an adapter's folder.
inline constexpr const char* chat_template_name = "chat_template.jinja";
/// Holds NAME.jinja for each further template.
inline constexpr std::string_view named_templates_folder = "additional_chat_templates/";

/// A BPE tokenizer that gives the ids of Hugging Face's `tokenizers` library. Copies share one immutable state, so
/// they are cheap and any thread may call any method.
class Tokenizer {
 public:
  /// Ids 0 to 255 are bytes, and 256 ends a text.
  static Tokenizer bytes();
  /// Reads a tokenizer.json. `model_end_of_text` serves if neither it nor a file beside it names such a token.
  static Tokenizer load(const fs::path& file, std::optional<int32_t> model_end_of_text = std::nullopt,
                        int data_version = newest_data_version);
  /// Reads GPT-2's vocab.json and merges.txt.
  static Tokenizer load_gpt2(const fs::path& vocabulary_file, const fs::path& merges_file);

  /// Adds no special token. Refuses text that is not UTF-8.
  std::vector<int32_t> encode(std::string_view text) const;
  /// Also adds the special tokens that the model expects before a text, such as BOS.
  std::vector<int32_t> encode_prompt(std::string_view text) const;
  /// Keeps special tokens, skips ids that name no token, and gives U+FFFD for bytes that are not UTF-8.
  std::string decode(std::span<const int32_t> ids) const;

  /// The bytes of the original text that a token stands for, when it follows `previous`. A special one has none.
  int64_t text_bytes(int32_t id, int32_t previous) const;

  /// One more than the largest id.
  int32_t vocab_size() const;
  /// Equal for tokenizers whose ids stand for the same bytes.
  uint64_t vocabulary_hash() const;
  std::optional<int32_t> end_of_text() const;
  /// By name, the files that go into a model's folder.
  const std::map<std::string, std::string>& files() const;
  /// With these files in place of its own templates.
  Tokenizer with_chat_templates(const std::map<std::string, std::string>& templates) const;
  /// With these as added tokens, which get the next ids unless it has them. Those spelled <|so|> are special.
  Tokenizer with_tokens(std::span<const std::string> tokens) const;

  /// Why its files may lack a template that the model has. Empty if they are complete.
  std::string template_doubt;

  /// For the rest of this folder.
  const TokenizerParts& parts() const { return *parts_; }

 private:
  explicit Tokenizer(TokenizerParts&& parts);

  std::shared_ptr<const TokenizerParts> parts_;
  std::shared_ptr<const std::map<std::string, std::string>> files_;
};

/// Decodes token by token, and holds back a character until all its bytes have come. Push the prompt's tokens too:
/// some tokenizers drop the first token's leading space.
class StreamDecoder {
 public:
  explicit StreamDecoder(Tokenizer tokenizer) : tokenizer_(std::move(tokenizer)) {}

  /// The text that this token completes, which may be none.
  std::string push(int32_t id);
  /// U+FFFD if a character was left unfinished.
  std::string finish();

 private:
  Tokenizer tokenizer_;
  std::string pending_;
  bool at_start_ = true;
};

}  // namespace weft

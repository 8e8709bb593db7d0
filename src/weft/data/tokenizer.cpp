#include "weft/data/tokenizer.h"

#include <algorithm>

#include "weft/base/error.h"
#include "weft/base/hash.h"
#include "weft/data/tokenizer/encoder.h"
#include "weft/data/tokenizer/parts.h"
#include "weft/data/utf8.h"

namespace weft {
namespace {

constexpr const char* companion_files[] = {"tokenizer_config.json",
                                           "special_tokens_map.json",
                                           "added_tokens.json",
                                           chat_template_name,
                                           "chat_template.json",
                                           "vocab.json",
                                           "merges.txt",
                                           "tokenizer.model",
                                           "config.json"};

std::string bytes_tokenizer_json() {
  std::string vocabulary;
  for (int byte = 0; byte < 256; ++byte) {
    const char* escape = byte == '"' || byte == '\\' ? "\\" : "";
    vocabulary += fmt::format(R"("{}{}": {}, )", escape, byte_level_spelling(byte), byte);
  }
  return R"({
  "version": "1.0",
  "added_tokens": [{"id": 256, "content": "<|endoftext|>", "special": true, "normalized": false,
                    "single_word": false, "lstrip": false, "rstrip": false}],
  "normalizer": null,
  "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": false},
  "post_processor": null,
  "decoder": {"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": false},
  "model": {"type": "BPE", "merges": [], "vocab": {)" +
         vocabulary + "\"<|endoftext|>\": 256}}\n}\n";
}

}  // namespace

Tokenizer Tokenizer::bytes() {
  return Tokenizer(parse_tokenizer("bytes", {{"tokenizer.json", bytes_tokenizer_json()}}, std::nullopt));
}

Tokenizer Tokenizer::load(const fs::path& file, std::optional<int32_t> model_end_of_text, int data_version) {
  if (file.extension() == ".model") {
    refuse("{}: SentencePiece's own format is not supported; give the model's tokenizer.json", file.string());
  }
  std::map<std::string, std::string> files = {{"tokenizer.json", read_file(file)}};
  // The files beside a tokenizer of another name may belong to something else.
  if (file.filename() == "tokenizer.json") {
    for (const char* name : companion_files) {
      if (const fs::path path = file.parent_path() / name; fs::exists(path)) files[name] = read_file(path);
    }
    std::error_code absent;
    for (const fs::directory_entry& entry :
         fs::directory_iterator(file.parent_path() / named_templates_folder, absent)) {
      const fs::path& path = entry.path();
      if (path.extension() == ".jinja")
        files[std::string(named_templates_folder) + path.filename().string()] = read_file(path);
    }
  }
  return Tokenizer(parse_tokenizer(file, std::move(files), model_end_of_text, data_version));
}

Tokenizer::Tokenizer(TokenizerParts&& parts)
    : parts_(std::make_shared<const TokenizerParts>(std::move(parts))), files_(parts_, &parts_->files) {}

std::vector<int32_t> Tokenizer::encode(std::string_view text) const {
  if (const size_t valid = valid_utf8(text); valid < text.size()) {
    refuse("byte {} of the text is not UTF-8; convert the text to UTF-8", valid);
  }
  std::vector<int32_t> ids;
  Encoder(*parts_, text.size()).encode({text}, ids);
  return ids;
}

std::vector<int32_t> Tokenizer::encode_prompt(std::string_view text) const {
  std::vector<int32_t> ids = encode(text);
  ids.insert(ids.begin(), parts_->before_prompt.begin(), parts_->before_prompt.end());
  ids.insert(ids.end(), parts_->after_prompt.begin(), parts_->after_prompt.end());
  return ids;
}

std::string Tokenizer::decode(std::span<const int32_t> ids) const {
  StreamDecoder decoder(*this);
  std::string text;
  for (const int32_t id : ids) text += decoder.push(id);
  return text + decoder.finish();
}

int64_t Tokenizer::text_bytes(int32_t id, int32_t previous) const {
  if (id >= vocab_size() || parts_->is_special(id)) return 0;
  const std::string& text = parts_->decoded[id];
  return std::ssize(text) -
         (parts_->drops_first_space && parts_->is_special(previous) && text.starts_with(' ') ? 1 : 0);
}

int32_t Tokenizer::vocab_size() const { return static_cast<int32_t>(parts_->decoded.size()); }

uint64_t Tokenizer::vocabulary_hash() const {
  uint64_t hash = 0;
  for (const std::string& token : parts_->decoded) hash = hash_bytes(token, hash + 1);
  return hash;
}

std::optional<int32_t> Tokenizer::end_of_text() const { return parts_->end_of_text; }

const std::map<std::string, std::string>& Tokenizer::files() const { return *files_; }

Tokenizer Tokenizer::with_chat_templates(const std::map<std::string, std::string>& templates) const {
  const auto files = std::make_shared<std::map<std::string, std::string>>(*files_);
  std::erase_if(*files, [](const auto& file) { return file.first.starts_with(named_templates_folder); });
  for (const auto& [name, source] : templates) (*files)[name] = source;
  Tokenizer result = *this;
  result.files_ = files;
  return result;
}

std::string StreamDecoder::push(int32_t id) {
  if (id < 0 || id >= tokenizer_.vocab_size()) return {};
  pending_ += tokenizer_.parts().decoded[id];
  if (std::exchange(at_start_, false) && tokenizer_.parts().drops_first_space && pending_.starts_with(' ')) {
    pending_.erase(0, 1);
  }
  std::string text;
  while (true) {
    const size_t valid = valid_utf8(pending_);
    text.append(pending_, 0, valid);
    pending_.erase(0, valid);
    if (pending_.empty()) return text;
    // One replacement stands for a broken character, and an unfinished one waits for the next token.
    const auto begins_character = [&](size_t length) {
      return valid_utf8(pending_.substr(0, length) + "\x80\x80\x80") > length ||
             valid_utf8(pending_.substr(0, length) + "\xBF\xBF\xBF") > length;
    };
    if (begins_character(pending_.size())) return text;
    size_t end = 1;
    while (begins_character(end + 1)) ++end;
    pending_.erase(0, end);
    text += replacement_character;
  }
}

std::string StreamDecoder::finish() {
  return std::string(std::exchange(pending_, {}).empty() ? "" : replacement_character);
}

}  // namespace weft

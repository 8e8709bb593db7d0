#pragma once

#include <memory>
#include <optional>
#include <string>

#include "weft/data/jinja/template.h"
#include "weft/data/tokenizer.h"

namespace weft {

/// The tokenizer's own template, if its files hold one.
std::optional<std::string> own_chat_template(const Tokenizer& tokenizer);
/// "User: …", "Assistant: …", with the end-of-text token after each answer.
std::string plain_chat_template(const Tokenizer& tokenizer);
/// With this file in place of its own template.
Tokenizer with_chat_template_file(const Tokenizer& tokenizer, const std::string& path);

/// A tokenizer's own template or else the plain one, given the variables that transformers gives it.
class ChatTemplate {
 public:
  explicit ChatTemplate(const Tokenizer& tokenizer);

  /// `opens_answer` is transformers' add_generation_prompt. `tools` may be null.
  jinja::Rendering render(const Json& messages, const Json& tools, bool opens_answer) const;
  /// A conversation in which the user and the assistant take turns, to learn how the template writes them.
  jinja::Rendering render_probe(int messages, bool opens_answer) const;
  /// The special token that follows an answer, if one does.
  std::optional<int32_t> end_of_turn() const;

  /// How the probe's messages read. No template has these texts of its own.
  static std::string probe_text(int message);

 private:
  Tokenizer tokenizer_;
  jinja::Template template_;
  std::shared_ptr<const Json> special_tokens_;
};

}  // namespace weft

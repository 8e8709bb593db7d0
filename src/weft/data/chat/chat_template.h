#pragma once

#include <memory>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>

#include "weft/data/jinja/template.h"
#include "weft/data/tokenizer.h"

namespace weft {

/// Whether the tokenizer's files hold a template.
bool own_chat_template(const Tokenizer& tokenizer);
/// Its templates or else the plain one, as the files that transformers would save them in.
std::map<std::string, std::string> chat_template_files(const Tokenizer& tokenizer);
/// "User: …", "Assistant: …", with the end-of-text token after each answer.
std::string plain_chat_template(const Tokenizer& tokenizer);
/// With this file in place of its own template. "none" gives one that only joins the messages' texts.
Tokenizer with_chat_template_file(const Tokenizer& tokenizer, const std::string& path);

/// A tokenizer's own template or else the plain one, given the variables that transformers gives it.
class ChatTemplate {
 public:
  explicit ChatTemplate(const Tokenizer& tokenizer, int data_version = newest_data_version);

  const Tokenizer& tokenizer() const { return tokenizer_; }
  /// Whether its source has this text.
  bool mentions(std::string_view text) const { return sources_.find(text) != std::string::npos; }

  /// `opens_answer` is transformers' add_generation_prompt. `tools` may be null; if not, the template named tool_use
  /// serves, where there is one. `arguments` has further variables.
  jinja::Rendering render(Json messages, const Json& tools, bool opens_answer, const Json& arguments = {}) const;
  /// A conversation in which the user and the assistant take turns, to learn how the template writes them.
  jinja::Rendering render_probe(int messages, bool opens_answer) const;
  /// The special token that follows an answer, if one does.
  std::optional<int32_t> end_of_turn() const;
  /// Those that it writes in a plain conversation, in rising order.
  std::vector<int32_t> special_tokens() const;
  /// The one that the text starts with, if any.
  std::optional<int32_t> first_special_token(std::string_view text) const;

  /// How the probe's messages read. No template has these texts of its own.
  static std::string probe_text(int message);

 private:
  Tokenizer tokenizer_;
  std::string sources_;
  std::optional<jinja::Template> default_, for_tools_;
  std::shared_ptr<const Json> special_tokens_;
};

}  // namespace weft

// The part of Jinja that chat templates use, set up as transformers does: trim_blocks, lstrip_blocks, loop controls and
// {% generation %}. docs/formats.md lists it. Templates come with models from anywhere, so time and memory are bounded.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "weft/base/json.h"
#include "weft/data/tokenizer/pattern.h"

namespace weft::jinja {

struct Statement;

struct Rendering {
  /// What one turn of a for loop wrote, while its item was a mapping with a `role`.
  struct Turn {
    /// Its place in the variable `messages`, unless the template made it itself.
    std::optional<size_t> message;
    std::string role;
    TextRange range;
  };

  std::string text;
  /// What {% generation %} blocks wrote.
  std::vector<TextRange> generations;
  /// In the order of the text. None is empty.
  std::vector<Turn> turns;
};

/// Any thread may render. All errors are InputErrors that give `name` and the template's line.
class Template {
 public:
  Template(std::string_view source, std::string name);

  /// `variables` is an object.
  Rendering render(const Json& variables) const;

 private:
  std::string name_;
  std::shared_ptr<const std::vector<Statement>> body_;
};

}  // namespace weft::jinja

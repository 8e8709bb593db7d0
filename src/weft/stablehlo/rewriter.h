#pragma once

#include <map>
#include <string>

#include "weft/stablehlo/tokens.h"

namespace weft::stablehlo {

/// Changes to the text that tokens point into. One that starts within an earlier one is dropped.
class Rewriter {
 public:
  void replace(std::string_view old, std::string fresh) {
    changes_.emplace(old.data(), Change{old.size(), std::move(fresh)});
  }
  void insert_after(std::string_view text, std::string fresh) { replace(text.substr(text.size()), std::move(fresh)); }
  /// Takes the attributes with these `names`, each between spaces, out of the braces, and adds one if it is given.
  void change_attributes(const Token& braces, std::string_view names, std::string_view added = "");

  /// A part of the text, with its changes.
  std::string apply(std::string_view text) const;

 private:
  struct Change {
    size_t length;
    std::string fresh;
  };

  std::map<const char*, Change> changes_;
};

}  // namespace weft::stablehlo

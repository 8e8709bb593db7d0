#include "weft/stablehlo/rewriter.h"

#include <algorithm>

namespace weft::stablehlo {

void Rewriter::change_attributes(const Token& braces, std::string_view names, std::string_view added) {
  std::string kept;
  const auto keep = [&](std::string_view entry) { kept += fmt::format("{}{}", kept.empty() ? "" : ", ", entry); };
  for (Tokens rest = braces.inside; !rest.empty();) {
    const Tokens entry(rest.begin(), std::ranges::find(rest, ",", &Token::text));
    if (!entry.empty() && !is_among(entry[0].unquoted(), names)) keep(apply(text_of(entry)));
    rest = rest.subspan(std::min(entry.size() + 1, rest.size()));
  }
  if (!added.empty()) keep(added);
  replace(text_of(braces), "{" + kept + "}");
}

std::string Rewriter::apply(std::string_view text) const {
  std::string changed;
  const char* done = text.data();
  const char* end = done + text.size();
  for (auto change = changes_.lower_bound(done); change != changes_.end() && change->first < end; ++change) {
    if (change->first < done) continue;
    changed.append(done, change->first).append(change->second.fresh);
    done = std::min(change->first + change->second.length, end);
  }
  return changed.append(done, end);
}

}  // namespace weft::stablehlo

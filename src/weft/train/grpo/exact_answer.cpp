#include "weft/train/grpo/exact_answer.h"

#include <algorithm>
#include <cstdlib>
#include <optional>
#include <string>

#include "weft/base/text.h"

namespace weft {
namespace {

std::string_view final_answer(std::string_view text) {
  constexpr std::string_view mark = "####", box = "\\boxed{";
  if (const size_t marked = text.rfind(mark); marked != text.npos) text.remove_prefix(marked + mark.size());
  if (const size_t boxed = text.rfind(box); boxed != text.npos) {
    text.remove_prefix(boxed + box.size());
    size_t end = 0;
    for (int depth = 1; end < text.size() && (depth += (text[end] == '{') - (text[end] == '}')) > 0;) ++end;
    text = text.substr(0, end);
  }
  text.remove_prefix(std::min(text.size(), text.find_first_not_of(" \t\n")));
  return text.substr(0, text.find_last_not_of(" \t\n.") + 1);
}

/// With its sign and its separators of thousands. Empty if there is none.
std::string_view last_number(std::string_view text) {
  const auto is_digit = [&](size_t at) { return at < text.size() && text[at] >= '0' && text[at] <= '9'; };
  const size_t end = text.find_last_of("0123456789") + 1;
  size_t begin = end;
  while (is_digit(begin - 1) || (is_digit(begin - 2) && (text[begin - 1] == '.' || text[begin - 1] == ','))) --begin;
  if (begin > 0 && text[begin - 1] == '-' && !is_digit(begin - 2)) --begin;
  return text.substr(begin, end - begin);
}

std::optional<long double> value_of(std::string_view number) {
  std::string digits(number);
  std::erase(digits, ',');
  char* end = nullptr;
  const long double value = std::strtold(digits.c_str(), &end);
  return digits.empty() || *end != '\0' ? std::nullopt : std::optional(value);
}

}  // namespace

bool has_exact_answer(std::string_view completion, std::string_view wanted) {
  const std::string_view given = final_answer(completion), right = final_answer(wanted);
  if (last_number(right) != right || !value_of(right)) return lower_case(given) == lower_case(right);
  return value_of(last_number(given)) == value_of(right);
}

}  // namespace weft

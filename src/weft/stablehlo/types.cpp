#include "weft/stablehlo/types.h"

#include <algorithm>
#include <cctype>
#include <charconv>

namespace weft::stablehlo {
namespace {

/// Leaves room to count bytes in 64 bits.
constexpr int64_t most_elements = int64_t{1} << 52;
constexpr size_t highest_rank = 64;

/// Takes the number that `text` starts with. -1 if there is none, or if it is too large.
int64_t take_number(std::string_view& text) {
  int64_t number = -1;
  text.remove_prefix(std::from_chars(text.data(), text.data() + text.size(), number).ptr - text.data());
  return number;
}

DType element_type(const Token& place, std::string_view name) {
  if (name == "complex" || name == "index") return DType::f64;
  for (const std::string_view family : {"f", "bf", "tf", "i", "ui", "si"}) {
    if (!name.starts_with(family)) continue;
    std::string_view rest = name.substr(family.size());
    const int64_t bits = take_number(rest);
    if (bits < 1 || bits > 64 || !(rest.empty() || rest.starts_with('E'))) break;
    if (bits > 16) return bits > 32 ? DType::f64 : DType::f32;
    return bits > 8 ? DType::f16 : DType::i8;
  }
  refuse_at(place, "'{}' is not a tensor's sizes and element type; write them like 8x16xf32", place.text);
}

Type parse_tensor_type(const Token& bracket) {
  Type type;
  const auto dynamic = std::ranges::find_if(bracket.inside, [](const Token& at) { return at.is("?") || at.is("*"); });
  if (dynamic != bracket.inside.end()) type.dynamic = &*dynamic;
  const Token& word = Cursor(bracket).next("sizes such as 8x16xf32");
  if (word.is("*")) type.expect_static();
  std::string_view rest = text_of(bracket.inside);
  int64_t elements = 1;
  while (!rest.empty() && (std::isdigit(static_cast<unsigned char>(rest.front())) != 0 || rest.front() == '?')) {
    const bool is_dynamic = rest.front() == '?';
    rest.remove_prefix(is_dynamic ? 1 : 0);
    const int64_t size = is_dynamic ? 1 : take_number(rest);
    if (size < 0 || size > most_elements / elements) refuse_at(word, "this tensor is too large; correct its sizes");
    if (!rest.starts_with('x')) refuse_at(word, "'{}' lacks an element type; write it like 8x16xf32", word.text);
    rest.remove_prefix(1);
    elements *= std::max<int64_t>(size, 1);
    type.shape.push_back(size);
    if (type.shape.size() > highest_rank)
      refuse_at(word, "this tensor has over {} dimensions; merge some", highest_rank);
  }
  type.element = rest;
  type.dtype = element_type(word, rest.substr(0, rest.find_first_of("<, ")));
  return type;
}

}  // namespace

void Type::expect_static() const {
  if (dynamic != nullptr) refuse_at(*dynamic, "this size is dynamic; lower the program with fixed shapes");
}

std::string Type::text_with(const Shape& sizes) const {
  if (element.empty()) return std::string(text);
  std::string written = "tensor<";
  for (const int64_t size : sizes) written += fmt::format("{}x", size);
  return fmt::format("{}{}>", written, element);
}

Type parse_type(Cursor& cursor) {
  const Tokens start = cursor.rest();
  const Token& kind = cursor.next("a type");
  Type type;
  if (kind.is("tensor")) {
    type = parse_tensor_type(cursor.expect("<"));
  } else {
    if (!kind.starts('!')) refuse_at(kind, "expected a type such as tensor<8x16xf32>, but found '{}'", kind.text);
    cursor.accept("<");
    type.dtype = DType::boolean;
  }
  type.text = text_of(start.first(start.size() - cursor.rest().size()));
  return type;
}

std::vector<Type> parse_types(Cursor& cursor) {
  std::vector<Type> types;
  if (cursor.at("(")) {
    for (Cursor list(cursor.expect("(")); list.next_item();) types.push_back(parse_type(list));
    return types;
  }
  do {
    types.push_back(parse_type(cursor));
  } while (cursor.accept(","));
  return types;
}

}  // namespace weft::stablehlo

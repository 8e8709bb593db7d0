#pragma once

#include "weft/graph/op.h"
#include "weft/stablehlo/tokens.h"

namespace weft::stablehlo {

/// Only an element's size matters to sharding, so each element type becomes some DType of its size, and a token a
/// scalar.
struct Type : TensorType {
  /// As written: "tensor<8x16xf32>", and its "f32". A type that is no tensor has no element.
  std::string_view text;
  std::string_view element;
  /// The first size that is written as '?'. Such sizes count as 1.
  const Token* dynamic = nullptr;

  void expect_static() const;
  /// The text of this type with other sizes.
  std::string text_with(const Shape& sizes) const;
};

Type parse_type(Cursor& cursor);

/// Types between commas, in parentheses or not.
std::vector<Type> parse_types(Cursor& cursor);

}  // namespace weft::stablehlo

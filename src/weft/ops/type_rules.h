// Which floats of a call may be bf16. Kernels compute in f32 whatever their tensors hold, and round a result once.
// Besides these rules, a result has the type of its addend, and of the input whose memory it takes.
#pragma once

#include <span>
#include <string_view>

#include "weft/graph/op.h"

namespace weft {

enum class TypeRule : char {
  any = '*',
  f32 = 'f',
  /// All such tensors of the call have one type.
  shared = 's',
  /// A product's result may keep the precision of its sums.
  shared_or_f32 = 'p',
  integer = '#',
};

/// A TypeRule for each tensor. Those past the end may have any type.
struct TypeRules {
  std::string_view inputs, results;

  TypeRule input(size_t index) const { return index < inputs.size() ? TypeRule{inputs[index]} : TypeRule::any; }
  TypeRule result(size_t index) const { return index < results.size() ? TypeRule{results[index]} : TypeRule::any; }
};

TypeRules type_rules(const Op& op);

/// Throws if the types break the rules of the op, or of a part of it.
void check_types(const Op& op, std::span<const DType> inputs, std::span<const DType> results);

}  // namespace weft

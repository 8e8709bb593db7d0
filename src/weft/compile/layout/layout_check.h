#pragma once

#include "weft/compile/layout/layout.h"

namespace weft {

struct HeadUnits {
  int64_t kv_heads = 1;
  /// Query heads for each KV head.
  int64_t group = 1;
  bool has_heads = false;
  /// Of a recurrence, as `kv_heads` and `group` are of attention.
  int64_t state_heads = 1, state_group = 1;
};

/// The sizes that limit how a model and its teacher can be split.
struct ModelUnits {
  HeadUnits own, teacher;
  /// The fewest of any layer that has some.
  int64_t experts = 0;
};

ModelUnits count_units(std::span<const Parameter> parameters);

/// Refuses options that the model cannot have, and suggests some that it can.
void check_layout_options(const LayoutOptions& options, ModelUnits units);

}  // namespace weft

#pragma once

#include <limits>
#include <optional>
#include <string>

#include "weft/checkpoint/checkpoint.h"
#include "weft/config/train_config.h"

namespace weft {

/// The state in which a checked run keeps each step's gradient.
inline const StateSpec kept_gradient{.name = "last_gradient", .may_be_narrowed = false};

struct Difference {
  int64_t step = 0;
  /// A weight, for its gradient; or "loss" or "grad_norm".
  std::string name;
  /// The norm of the difference over that of one rank's value. Infinite if either is not a number.
  double error = 0;
};

/// Well above what a different order of sums causes, and well below any missing or doubled term.
struct CheckTolerance {
  /// Relative to a tensor's norm.
  double relative = 1e-3;
  /// Some gradients, such as that of the keys' bias, are zero but for rounding. So a difference also passes if it is
  /// within this share of the whole gradient's norm.
  double of_whole = 8 * std::numeric_limits<float>::epsilon();
};

struct CheckResult {
  CheckTolerance tolerance;
  int64_t compared = 0;
  Difference largest;
  /// The first past the tolerance, in the order of the backward pass.
  std::optional<Difference> first;
};

/// Trains two steps under the layout and on one rank, starting from memory full of NaN, and compares every gradient.
/// Without data it draws random tokens. Under --exact the tolerance is 0.
CheckResult check_layout(TrainConfig config);

/// Adds one step's comparisons to `result`. Each checkpoint holds the gradients of `weights` as their first moments,
/// and the loss and the norm as its state.
void compare_gradients(const Checkpoint& tested, const Checkpoint& reference, std::span<const std::string> weights,
                       CheckResult& result);

}  // namespace weft

#pragma once

#include <string_view>

namespace weft {

/// A linear warm-up and then a decay. Times count whole batches.
struct LrSchedule {
  /// A choice of --schedule.
  std::string_view shape;
  double highest, lowest;
  /// When the warm-up ends, and when the decay does.
  double peak, end;
  /// The length of wsd's decay.
  double wsd_length;
  /// A choice of --wsd-shape.
  std::string_view wsd_shape = "linear";

  double at(double now) const;
};

}  // namespace weft

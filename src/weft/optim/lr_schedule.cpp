#include "weft/optim/lr_schedule.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace weft {

double LrSchedule::at(double now) const {
  if (now <= peak) return highest * (now / peak);
  if (shape == "constant") return highest;
  if (now > end) return lowest;
  if (shape == "inverse-sqrt") return std::max(lowest, highest * std::sqrt(peak / now));
  const double fall_from = shape == "wsd" ? std::max(peak, end - wsd_length) : peak;
  if (now <= fall_from) return highest;
  const double done = (now - fall_from) / (end - fall_from);
  const std::string_view fall = shape == "wsd" ? wsd_shape : shape;
  const double left = fall == "cosine" ? (1 + std::cos(std::numbers::pi * done)) / 2
                                       : 1 - (fall == "minus-sqrt" ? std::sqrt(done) : done);
  return std::lerp(lowest, highest, left);
}

}  // namespace weft

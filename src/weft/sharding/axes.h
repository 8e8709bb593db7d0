// Arithmetic on sub-axes and on lists of axes.
#pragma once

#include "weft/sharding/mesh.h"

namespace weft {

/// The pre_size of the sub-axis that follows this one.
constexpr int64_t end_of(const AxisRef& axis) { return axis.pre_size * axis.size; }

/// Whether one tensor cannot use both: they overlap, or cut their axis in ways that do not fit together.
bool clash(const AxisRef& a, const AxisRef& b);
bool clash(const AxisRef& axis, std::span<const AxisRef> others);
bool clash(std::span<const AxisRef> some, std::span<const AxisRef> others);
/// Those of `axes` that clash with none of `others`.
Axes outside_of(Axes axes, std::span<const AxisRef> others);

/// Appends axes, joining a sub-axis to the one before it if it continues that one.
void append(Axes& axes, std::span<const AxisRef> more);
/// The form in which sets of axes are kept: sorted and joined.
Axes sorted_set(Axes axes);

/// Whether `axes` splits as `prefix` does, and perhaps further. x:(1)2 is a prefix of x.
bool starts_with(std::span<const AxisRef> axes, std::span<const AxisRef> prefix);
Axes common_prefix(std::span<const AxisRef> a, std::span<const AxisRef> b);
/// What follows `prefix`, which `axes` must start with.
Axes after_prefix(std::span<const AxisRef> axes, std::span<const AxisRef> prefix);

/// Cuts `axes` down to its longest prefix that does not clash with `taken`.
void cut_before(Axes& axes, std::span<const AxisRef> taken);
/// The longest prefix whose part count divides `size`.
Axes dividing_prefix(std::span<const AxisRef> axes, int64_t size);

}  // namespace weft

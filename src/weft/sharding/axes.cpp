#include "weft/sharding/axes.h"

#include <algorithm>
#include <numeric>

namespace weft {
namespace {

bool start_together(const AxisRef& a, const AxisRef& b) { return a.axis == b.axis && a.pre_size == b.pre_size; }
bool nest(int64_t a, int64_t b) { return a % b == 0 || b % a == 0; }

/// How much of `axis`, from its start, is free of `taken`. 1 is nothing.
int64_t free_size(const AxisRef& axis, const AxisRef& taken) {
  if (!clash(axis, taken)) return axis.size;
  const bool starts_inside = taken.pre_size % axis.pre_size == 0 && end_of(axis) % taken.pre_size == 0;
  return starts_inside && nest(end_of(axis), end_of(taken)) ? taken.pre_size / axis.pre_size : 1;
}

}  // namespace

bool clash(const AxisRef& a, const AxisRef& b) {
  return a == b || (a.axis == b.axis && a.pre_size % end_of(b) != 0 && b.pre_size % end_of(a) != 0);
}

bool clash(const AxisRef& axis, std::span<const AxisRef> others) {
  return std::ranges::any_of(others, [&](const AxisRef& other) { return clash(axis, other); });
}

bool clash(std::span<const AxisRef> some, std::span<const AxisRef> others) {
  return std::ranges::any_of(some, [&](const AxisRef& axis) { return clash(axis, others); });
}

Axes outside_of(Axes axes, std::span<const AxisRef> others) {
  std::erase_if(axes, [&](const AxisRef& axis) { return clash(axis, others); });
  return axes;
}

void append(Axes& axes, std::span<const AxisRef> more) {
  for (const AxisRef& axis : more) {
    if (!axes.empty() && axes.back().axis == axis.axis && end_of(axes.back()) == axis.pre_size) {
      axes.back().size *= axis.size;
    } else {
      axes.push_back(axis);
    }
  }
}

Axes sorted_set(Axes axes) {
  std::ranges::sort(axes);
  Axes joined;
  append(joined, axes);
  return joined;
}

bool starts_with(std::span<const AxisRef> axes, std::span<const AxisRef> prefix) {
  if (prefix.empty()) return true;
  if (prefix.size() > axes.size()) return false;
  const size_t last = prefix.size() - 1;
  return std::ranges::equal(prefix.first(last), axes.first(last)) && start_together(axes[last], prefix[last]) &&
         axes[last].size % prefix[last].size == 0;
}

Axes common_prefix(std::span<const AxisRef> a, std::span<const AxisRef> b) {
  const auto [in_a, in_b] = std::ranges::mismatch(a, b);
  Axes prefix(a.begin(), in_a);
  if (in_a != a.end() && in_b != b.end() && start_together(*in_a, *in_b) && nest(in_a->size, in_b->size)) {
    prefix.push_back(std::min(*in_a, *in_b));
  }
  return prefix;
}

Axes after_prefix(std::span<const AxisRef> axes, std::span<const AxisRef> prefix) {
  Axes rest(axes.begin() + std::ssize(prefix), axes.end());
  if (prefix.empty()) return rest;
  const AxisRef& cut = axes[prefix.size() - 1];
  if (cut != prefix.back()) rest.insert(rest.begin(), {cut.axis, end_of(prefix.back()), cut.size / prefix.back().size});
  return rest;
}

void cut_before(Axes& axes, std::span<const AxisRef> taken) {
  const auto first = std::ranges::find_if(axes, [&](const AxisRef& axis) { return clash(axis, taken); });
  if (first == axes.end()) return;
  AxisRef rest = *first;
  axes.erase(first, axes.end());
  for (const AxisRef& other : taken) rest.size = free_size(rest, other);
  if (rest.size > 1) axes.push_back(rest);
}

Axes dividing_prefix(std::span<const AxisRef> axes, int64_t size) {
  Axes prefix;
  for (const AxisRef& axis : axes) {
    const int64_t fits = std::gcd(size, axis.size);
    if (fits > 1 || axis.size == 1) prefix.push_back({axis.axis, axis.pre_size, fits});
    if (fits < axis.size) break;
    size /= fits;
  }
  return prefix;
}

}  // namespace weft

#include "weft/stablehlo/device_code.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>

namespace weft::stablehlo {
namespace {

/// With a channel, a collective's numbers are those of partitions.
constexpr std::string_view channel = "channel_handle = #stablehlo.channel_handle<handle = 1, type = 1>";

std::string listed(const Locals& values, const std::function<std::string(const Local&)>& text_for) {
  std::string text;
  for (const Local& value : values) text += (text.empty() ? "" : ", ") + text_for(value);
  return text;
}

std::string device_table(std::string_view name, const std::vector<Shape>& rows) {
  std::vector<std::string> written;
  for (const Shape& row : rows) written.push_back(fmt::format("[{}]", fmt::join(row, ", ")));
  return fmt::format("{}, {} = dense<[{}]> : tensor<{}x{}xi64>", channel, name, fmt::join(written, ", "), rows.size(),
                     rows[0].size());
}

std::vector<Shape> groups_along(const Mesh& mesh, const Axes& axes) {
  std::vector<Shape> groups;
  for (int64_t device = 0; device < mesh.size(); ++device) {
    if (mesh.part_of(device, axes) != 0) continue;
    const std::vector<int> group = mesh.group_of(device, axes);
    groups.emplace_back(group.begin(), group.end());
  }
  return groups;
}

Type integers(Shape shape) { return reshaped({}, std::move(shape), "i64"); }

}  // namespace

Type reshaped(Type type, Shape shape, std::string_view element) {
  type.shape = std::move(shape);
  if (!element.empty()) type.element = element;
  return type;
}

std::string names_of(const Locals& values) { return listed(values, &Local::name); }
std::string types_of(const Locals& values) { return listed(values, &Local::type_text); }
std::string declarations_of(const Locals& values) {
  return listed(values, [](const Local& value) { return value.name + ": " + value.type_text(); });
}
std::string array_of(const Shape& numbers) {
  return fmt::format("array<i64{}{}>", numbers.empty() ? "" : ": ", fmt::join(numbers, ", "));
}

/// Which part each device has, for one step of a reshard.
struct DeviceCode::Layout {
  Layout(const Mesh& mesh, const Sharding& sharding, const Axes& step_axes) : places(mesh.size()) {
    for (const Axes& axes : sharding.dims) parts.push_back(part_count(axes));
    for (const Shape& group : groups_along(mesh, step_axes)) {
      for (const int64_t device : group) {
        for (const Axes& axes : sharding.dims) places[device].push_back(mesh.part_of(device, axes));
        places[device].push_back(group[0]);
      }
    }
  }

  /// The devices that have `count` neighbouring parts of a dimension, in the order of those parts.
  std::string neighbours(size_t dim, int64_t count) const {
    std::map<Shape, Shape> by_place;
    for (int64_t device = 0; device < std::ssize(places); ++device) {
      Shape joint = places[device];
      joint[dim] /= count;
      by_place.try_emplace(joint, count).first->second[places[device][dim] % count] = device;
    }
    std::vector<Shape> groups;
    for (const auto& [place, group] : by_place) groups.push_back(group);
    return device_table("replica_groups", groups);
  }

  Shape parts;
  /// For each device: its part of each dimension, and then the first of the devices that it takes the step with.
  std::vector<Shape> places;
};

std::string DeviceCode::take(int region) {
  std::string text;
  for (const char letter : std::exchange(regions_[region], {})) {
    if (text.empty() || text.back() == '\n') text += "  ";
    text += letter;
  }
  return text;
}

void DeviceCode::write(const Locals& results, std::string_view op) {
  regions_[region_] += fmt::format("{}{}{}\n", names_of(results), results.empty() ? "" : " = ", op);
}

Local DeviceCode::op(std::string_view name, const Locals& operands, Type result, std::string_view attributes,
                     std::string_view regions) {
  Local made = declare(std::move(result));
  write({made}, fmt::format("\"stablehlo.{}\"({}){}{} : ({}) -> {}", name, names_of(operands),
                            attributes.empty() ? "" : fmt::format(" <{{{}}}>", attributes), regions, types_of(operands),
                            made.type_text()));
  return made;
}

Local DeviceCode::number(int64_t value) {
  Local made = declare(integers({}));
  write({made}, fmt::format("stablehlo.constant dense<{}> : tensor<i64>", value));
  return made;
}

Local DeviceCode::per_device(const std::function<int64_t(int64_t device)>& value_on) {
  Shape values;
  for (int64_t device = 0; device < mesh_.size(); ++device) values.push_back(value_on(device));
  if (std::ranges::count(values, values[0]) == mesh_.size()) return number(values[0]);
  const Local table = declare(integers({mesh_.size()}));
  write({table}, fmt::format("stablehlo.constant dense<[{}]> : {}", fmt::join(values, ", "), table.type_text()));
  const Local device = op("partition_id", {}, reshaped({}, {}, "ui32"));
  return op("reshape", {op("dynamic_slice", {table, device}, integers({1}), "slice_sizes = array<i64: 1>")},
            integers({}));
}

Local DeviceCode::zeros(const Type& type) {
  const Local zero = op("convert", {number(0)}, reshaped(type, {}));
  return type.shape.empty() ? zero : op("broadcast_in_dim", {zero}, type, "broadcast_dimensions = array<i64>");
}

Local DeviceCode::keep_on_first(const Local& value, const Axes& axes) {
  const Local is_first = per_device([&](int64_t device) { return mesh_.part_of(device, axes) == 0 ? 1 : 0; });
  return op("select", {op("convert", {is_first}, reshaped({}, {}, "i1")), value, zeros(value.type)}, value.type);
}

Local DeviceCode::reshard(Local value, const Route& route, std::string_view combiner) {
  const Sharding* sharding = &route.from;
  for (const ReshardStep& step : route.steps) {
    const Layout from(mesh_, *std::exchange(sharding, &step.result), step.axes);
    const Layout to(mesh_, step.result, step.axes);
    switch (step.kind) {
      case CollectiveKind::slice: value = slice(value, from, to); break;
      case CollectiveKind::make_partial: value = keep_on_first(value, step.axes); break;
      case CollectiveKind::permute:
      case CollectiveKind::all_to_all: value = exchange(value, from, to); break;
      case CollectiveKind::all_gather:
      case CollectiveKind::reduce_scatter: value = gather_or_scatter(value, from, to, combiner); break;
      case CollectiveKind::all_reduce:
        value = op("all_reduce", {value}, value.type,
                   device_table("replica_groups", groups_along(mesh_, step.axes)) + ", use_global_device_ids",
                   reducer(value.type, combiner));
    }
  }
  return value;
}

Local DeviceCode::slice(const Local& value, const Layout& from, const Layout& to) {
  Type type = value.type;
  Locals operands{value};
  for (size_t dim = 0; dim < type.shape.size(); ++dim) {
    const int64_t count = to.parts[dim] / from.parts[dim];
    type.shape[dim] /= count;
    operands.push_back(per_device([&](int64_t device) { return to.places[device][dim] % count * type.shape[dim]; }));
  }
  return op("dynamic_slice", operands, type, "slice_sizes = " + array_of(type.shape));
}

/// StableHLO gathers or scatters one dimension at a time.
Local DeviceCode::gather_or_scatter(Local value, const Layout& from, const Layout& to, std::string_view combiner) {
  for (size_t dim = 0; dim < from.parts.size(); ++dim) {
    if (from.parts[dim] == to.parts[dim]) continue;
    const bool gathers = from.parts[dim] > to.parts[dim];
    const int64_t count = gathers ? from.parts[dim] / to.parts[dim] : to.parts[dim] / from.parts[dim];
    Type type = value.type;
    type.shape[dim] = type.shape[dim] * from.parts[dim] / to.parts[dim];
    const std::string attributes =
        fmt::format("{} = {} : i64, {}, use_global_device_ids", gathers ? "all_gather_dim" : "scatter_dimension", dim,
                    (gathers ? from : to).neighbours(dim, count));
    value = op(gathers ? "all_gather" : "reduce_scatter", {value}, type, attributes,
               gathers ? "" : reducer(type, combiner));
  }
  return value;
}

/// All-to-alls, each between two dimensions, give the parts their new shape. A permute then puts right any that are on
/// the wrong device.
Local DeviceCode::exchange(Local value, Layout from, const Layout& to) {
  for (size_t joined = 0; joined < from.parts.size(); ++joined) {
    for (size_t split = 0; split < from.parts.size(); ++split) {
      const int64_t count = std::gcd(from.parts[joined] / std::gcd(from.parts[joined], to.parts[joined]),
                                     to.parts[split] / std::gcd(from.parts[split], to.parts[split]));
      if (count == 1) continue;
      Type type = value.type;
      type.shape[joined] *= count;
      type.shape[split] /= count;
      value = op("all_to_all", {value}, type,
                 fmt::format("concat_dimension = {} : i64, split_dimension = {} : i64, split_count = {} : i64, {}",
                             joined, split, count, from.neighbours(joined, count)));
      from.parts[joined] /= count;
      from.parts[split] *= count;
      for (Shape& place : from.places) {
        place[split] = place[split] * count + place[joined] % count;
        place[joined] /= count;
      }
    }
  }
  return from.places == to.places ? value : permute(value, from, to);
}

Local DeviceCode::permute(const Local& value, const Layout& from, const Layout& to) {
  std::map<Shape, Shape> senders;
  for (int64_t device = 0; device < mesh_.size(); ++device) {
    if (from.places[device] != to.places[device]) senders[from.places[device]].push_back(device);
  }
  std::vector<Shape> pairs;
  for (int64_t device = 0; device < mesh_.size(); ++device) {
    pairs.push_back({device, device});
    if (from.places[device] == to.places[device]) continue;
    Shape& holders = senders[to.places[device]];
    if (holders.empty()) fail("a permute lacks a sender");
    pairs.back()[0] = holders.back();
    holders.pop_back();
  }
  return op("collective_permute", {value}, value.type, device_table("source_target_pairs", pairs));
}

std::string DeviceCode::reducer(const Type& type, std::string_view combiner) {
  const Type scalar = reshaped(type, {});
  const Locals terms{declare(scalar), declare(scalar)};
  const Local result = declare(scalar);
  return fmt::format(" ({{\n^bb0({0}):\n  {1} = stablehlo.{2} {3} : {4}\n  stablehlo.return {1} : {4}\n}})",
                     declarations_of(terms), result.name, combiner, names_of(terms), result.type_text());
}

}  // namespace weft::stablehlo

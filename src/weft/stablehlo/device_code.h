// Writes StableHLO that every device of a mesh runs on its own parts.
#pragma once

#include <functional>

#include "weft/stablehlo/plan.h"

namespace weft::stablehlo {

/// A value of the written program.
struct Local {
  std::string name;
  Type type;

  std::string type_text() const { return type.text_with(type.shape); }
};
using Locals = std::vector<Local>;

/// `type` with another shape, and perhaps another element.
Type reshaped(Type type, Shape shape, std::string_view element = "");

/// Between commas: "%1, %2", their types, or "%1: type, %2: type".
std::string names_of(const Locals& values);
std::string types_of(const Locals& values);
std::string declarations_of(const Locals& values);
/// "array<i64: 1, 2>".
std::string array_of(const Shape& numbers);

class DeviceCode {
 public:
  DeviceCode(const Mesh& mesh, size_t regions) : mesh_(mesh), regions_(regions) {}

  const Mesh& mesh() const { return mesh_; }
  /// Chooses the region that further lines go to.
  void enter(int region) { region_ = region; }
  /// A region's lines, indented.
  std::string take(int region);

  Local declare(Type type) { return {fmt::format("%{}", names_++), std::move(type)}; }
  void write(const Locals& results, std::string_view op);
  /// An op of StableHLO with one result, in the generic form.
  Local op(std::string_view name, const Locals& operands, Type result, std::string_view attributes = "",
           std::string_view regions = "");

  /// A scalar i64.
  Local number(int64_t value);
  /// A scalar i64 that differs between devices.
  Local per_device(const std::function<int64_t(int64_t device)>& value_on);
  Local zeros(const Type& type);
  /// Leaves the value on the first device along the axes, and zeros on the others.
  Local keep_on_first(const Local& value, const Axes& axes);

  /// `combiner` names the op that reduces partial values.
  Local reshard(Local value, const Route& route, std::string_view combiner);

 private:
  struct Layout;

  Local slice(const Local& value, const Layout& from, const Layout& to);
  Local gather_or_scatter(Local value, const Layout& from, const Layout& to, std::string_view combiner);
  Local exchange(Local value, Layout from, const Layout& to);
  Local permute(const Local& value, const Layout& from, const Layout& to);
  std::string reducer(const Type& type, std::string_view combiner);

  const Mesh& mesh_;
  std::vector<std::string> regions_;
  int region_ = 0;
  int64_t names_ = 0;
};

}  // namespace weft::stablehlo

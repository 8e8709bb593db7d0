// Reads and writes the meshes and shardings of the sdy dialect.
#pragma once

#include "weft/sharding/annotations.h"
#include "weft/stablehlo/syntax.h"

namespace weft::stablehlo {

/// The axes of all of a program's meshes, side by side. Meshes that are written alike are one.
class Meshes {
 public:
  Meshes() = default;
  explicit Meshes(const Module& module);

  Mesh joint() const { return Mesh(axes_); }

  size_t count() const { return meshes_.size(); }
  /// Whether a mesh lists its devices, and so may have them in another order.
  bool lists_devices(int mesh) const { return meshes_[mesh].spelling.find("device_ids") != std::string::npos; }
  int mesh_of(const AxisRef& axis) const;

  /// <@mesh, [{"x"}, {}]>, with a '?' in each dimension if it is `open`.
  std::string write_sharding(const Sharding& sharding, int mesh, bool open = false) const;
  /// "x", "y":(1)2.
  std::string write_axes(const Axes& axes) const;

  /// Reads <@mesh, [{"x", ?}p1, {}], replicated={"y"}> as an annotation of `value`. Axes of size 1 are left out.
  Annotation read_sharding(const Token& bracket, const Declaration& value);
  /// Reads [<...>, <...>], with one sharding for each of `values`.
  std::vector<Annotation> read_shardings(const Token& bracket, std::span<const Declaration> values);
  /// Reads {"x", "y":(1)2}.
  Axes read_axes(const Token& braces, int mesh) const;

  /// Reads groups of device numbers, such as [[0, 1], [2, 3]]. Returns those of `axes` that vary within a group.
  Axes axes_within(const Token& groups, const Axes& axes) const;

 private:
  struct Span {
    std::string spelling;
    size_t first_axis;
    size_t end_axis;
    /// How a sharding names it.
    std::string reference;
  };

  int add_mesh(const Token& bracket, std::string_view reference);
  int read_mesh_reference(Cursor& cursor);
  AxisRef read_axis(Cursor& cursor, int mesh) const;
  DimAnnotation read_dim(Cursor& cursor, int mesh) const;

  std::vector<Mesh::Axis> axes_;
  std::vector<Span> meshes_;
  std::map<std::string_view, int> by_name_;
};

}  // namespace weft::stablehlo

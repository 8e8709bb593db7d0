#include "weft/stablehlo/meshes.h"

#include <algorithm>
#include <set>

#include "weft/sharding/axes.h"

namespace weft::stablehlo {
namespace {

/// Of all meshes multiplied, so that counting parts cannot overflow.
constexpr int64_t most_devices = int64_t{1} << 60;

std::string spelling_of(const Token& token) {
  std::string text(token.text);
  for (const Token& part : token.inside) text += spelling_of(part);
  return text;
}

void drop_unit_axes(Axes& axes) {
  std::erase_if(axes, [](const AxisRef& axis) { return axis.size == 1; });
}

}  // namespace

Meshes::Meshes(const Module& module) {
  for (const Operation& op : module.meshes) {
    Cursor cursor(op.tokens, *op.place);
    const Token& name = cursor.expect_sigil('@', "a name such as @mesh");
    cursor.expect("=");
    if (!by_name_.emplace(name.text, add_mesh(cursor.expect("<"), name.text)).second) {
      refuse_at(name, "the mesh {} is defined twice; rename one", name.text);
    }
    cursor.accept("{");
    cursor.expect_end();
  }
}

int Meshes::add_mesh(const Token& bracket, std::string_view reference) {
  const std::string spelling = spelling_of(bracket);
  // The empty mesh stands for whichever mesh the neighbours use.
  if (spelling == "<[") return -1;
  const auto known = std::ranges::find(meshes_, spelling, &Span::spelling);
  if (known != meshes_.end()) return static_cast<int>(known - meshes_.begin());
  const size_t first_axis = axes_.size();
  for (Cursor cursor(Cursor(bracket).expect("[")); cursor.next_item();) {
    const Token& name = cursor.expect_sigil('"', "an axis such as \"x\"=2");
    cursor.expect("=");
    const int64_t size = to_integer(cursor.next("the axis's size"));
    if (size < 1 || size > most_devices / joint().size()) {
      refuse_at(name, "the axis {} cannot have size {}; give it a number of devices", name.text, size);
    }
    if (std::ranges::count(std::span(axes_).subspan(first_axis), name.unquoted(), &Mesh::Axis::name) > 0) {
      refuse_at(name, "the mesh has the axis {} twice; rename one", name.text);
    }
    axes_.push_back({std::string(name.unquoted()), size});
  }
  meshes_.push_back({spelling, first_axis, axes_.size(), std::string(reference)});
  return static_cast<int>(meshes_.size()) - 1;
}

int Meshes::read_mesh_reference(Cursor& cursor) {
  if (cursor.accept("mesh")) {
    const Token& bracket = cursor.expect("<");
    return add_mesh(bracket, fmt::format("mesh{}", text_of(bracket)));
  }
  const Token& name = cursor.expect_sigil('@', "a mesh such as @mesh");
  const auto found = by_name_.find(name.text);
  if (found == by_name_.end()) refuse_at(name, "there is no mesh {}; define it with sdy.mesh", name.text);
  return found->second;
}

AxisRef Meshes::read_axis(Cursor& cursor, int mesh) const {
  const Token& name = cursor.expect_sigil('"', "an axis such as \"x\"");
  const Span span = mesh < 0 ? Span{} : meshes_[mesh];
  std::string known;
  for (size_t index = span.first_axis; index < span.end_axis; ++index) {
    known += fmt::format("{}\"{}\"", known.empty() ? "" : ", ", axes_[index].name);
    if (axes_[index].name != name.unquoted()) continue;
    AxisRef axis{static_cast<int>(index), 1, axes_[index].size};
    if (cursor.accept(":")) {
      axis.pre_size = to_integer(Cursor(cursor.expect("(")).next("the sub-axis's pre-size"));
      axis.size = to_integer(cursor.next("the sub-axis's size"));
    }
    return axis;
  }
  refuse_at(name, "the mesh has no axis {}; use one of [{}]", name.text, known);
}

Axes Meshes::read_axes(const Token& braces, int mesh) const {
  Axes axes;
  for (Cursor cursor(braces); cursor.next_item();) axes.push_back(read_axis(cursor, mesh));
  if (const std::string fault = find_fault(joint(), Sharding{.partial = axes}, 0); !fault.empty()) {
    refuse_at(braces, "{}; list axes of the mesh, each once", fault);
  }
  return axes;
}

DimAnnotation Meshes::read_dim(Cursor& cursor, int mesh) const {
  DimAnnotation dim{.open = false};
  for (Cursor axes(cursor.expect("{")); axes.next_item();) {
    dim.open = axes.accept("?");
    if (dim.open) {
      axes.expect_end();
    } else {
      dim.axes.push_back(read_axis(axes, mesh));
    }
  }
  if (!cursor.done() && !cursor.at(",")) {
    Token priority = cursor.expect_sigil('p', "',' or a priority such as p1");
    priority.text.remove_prefix(1);
    dim.priority = to_integer(priority);
  }
  return dim;
}

Annotation Meshes::read_sharding(const Token& bracket, const Declaration& value) {
  value.type.expect_static();
  Cursor cursor(bracket);
  Annotation annotation{.origin = fmt::format("the annotation on line {}", bracket.line),
                        .mesh = read_mesh_reference(cursor)};
  cursor.expect(",");
  for (Cursor dims(cursor.expect("[")); dims.next_item();) annotation.dims.push_back(read_dim(dims, annotation.mesh));
  while (cursor.accept(",")) {
    const bool replicated = cursor.accept("replicated");
    if (!replicated) cursor.expect("unreduced");
    cursor.expect("=");
    (replicated ? annotation.replicated : annotation.partial) = read_axes(cursor.expect("{"), annotation.mesh);
  }
  cursor.expect_end();
  // A mesh of one device takes tensors whole, and its shardings list no dimensions.
  const bool one_device = annotation.mesh >= 0 && meshes_[annotation.mesh].spelling.starts_with("<[,");
  if (one_device && annotation.dims.empty()) annotation.dims.assign(value.type.shape.size(), {.open = false});
  if (const std::string fault = find_fault(joint(), annotation, value.type.shape.size()); !fault.empty()) {
    refuse_at(bracket, "{}: {}; give each dimension its own axes of the mesh, or {{}}",
              value.name.empty() ? "a result" : value.name, fault);
  }
  for (DimAnnotation& dim : annotation.dims) drop_unit_axes(dim.axes);
  drop_unit_axes(annotation.replicated);
  drop_unit_axes(annotation.partial);
  return annotation;
}

std::vector<Annotation> Meshes::read_shardings(const Token& bracket, std::span<const Declaration> values) {
  std::vector<const Token*> listed;
  for (Cursor cursor(bracket); cursor.next_item();) listed.push_back(&cursor.expect("<"));
  // An op without results may still be placed on a device by one sharding.
  if (listed.size() != values.size() && !values.empty()) {
    refuse_at(bracket, "there are {} shardings for {} values; give one each", listed.size(), values.size());
  }
  std::vector<Annotation> annotations;
  for (size_t i = 0; i < values.size(); ++i) annotations.push_back(read_sharding(*listed[i], values[i]));
  return annotations;
}

int Meshes::mesh_of(const AxisRef& axis) const {
  const auto found = std::ranges::find_if(meshes_, [&](const Span& mesh) { return axis.axis < mesh.end_axis; });
  return static_cast<int>(found - meshes_.begin());
}

std::string Meshes::write_axes(const Axes& axes) const {
  std::string text;
  for (const AxisRef& axis : axes) {
    text += fmt::format("{}\"{}\"", text.empty() ? "" : ", ", axes_[axis.axis].name);
    if (axis.size != axes_[axis.axis].size) text += fmt::format(":({}){}", axis.pre_size, axis.size);
  }
  return text;
}

std::string Meshes::write_sharding(const Sharding& sharding, int mesh, bool open) const {
  std::string dims;
  for (const Axes& axes : sharding.dims) {
    const std::string_view more = axes.empty() ? "?" : ", ?";
    dims += fmt::format("{}{{{}{}}}", dims.empty() ? "" : ", ", write_axes(axes), open ? more : "");
  }
  const std::string partial = sharding.partial.empty() ? "" : ", unreduced={" + write_axes(sharding.partial) + "}";
  return fmt::format("<{}, [{}]{}>", meshes_[mesh].reference, dims, partial);
}

Axes Meshes::axes_within(const Token& groups, const Axes& axes) const {
  Axes varying;
  for (const AxisRef& axis : axes) {
    const Span& span = meshes_[mesh_of(axis)];
    const Mesh up_to_own({axes_.begin(), axes_.begin() + static_cast<ptrdiff_t>(span.end_axis)});
    const auto varies_in = [&](const Token& group) {
      std::set<int64_t> positions;
      for (Cursor devices(group); devices.next_item();) {
        positions.insert(up_to_own.part_of(to_integer(devices.next("a device")), {&axis, 1}));
      }
      return positions.size() > 1;
    };
    if (std::ranges::any_of(groups.inside, varies_in)) varying.push_back(axis);
  }
  return sorted_set(varying);
}

}  // namespace weft::stablehlo

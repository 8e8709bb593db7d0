#include "weft/stablehlo/local_op.h"

#include <algorithm>
#include <set>

#include "weft/stablehlo/linear_rules.h"
#include "weft/stablehlo/rewriter.h"
#include "weft/stablehlo/rules.h"

namespace weft::stablehlo {
namespace {

void collect_names(const Block& block, std::set<std::string_view>& names) {
  for (const Declaration& argument : block.arguments) names.insert(argument.place->text);
  for (const Operation& op : block.operations) {
    for (const Declaration& result : op.results) names.insert(result.place->text);
    for (const Block& region : op.regions) collect_names(region, names);
  }
}

class LocalOpWriter {
 public:
  LocalOpWriter(DeviceCode& code, const Module& module, const Operation& op, const OpPlan& plan, Locals operands)
      : code_(code), module_(module), op_(op), plan_(plan), operands_(std::move(operands)) {
    for (size_t i = 0; i < op.results.size(); ++i) {
      results_.push_back(code.declare(local_type(op.results[i].type, plan.makes[i].from)));
    }
    for (const Block& region : op.regions) collect_names(region, inner_names_);
  }

  Locals run() && {
    const std::string_view name = op_.short_name();
    const std::optional<Cursor> effect = find_attribute(op_.tokens, "has_side_effect");
    if (effect && effect->at("true")) refuse_to_partition(op_, "every device would repeat its side effect; remove it");
    if (name == "@CustomSPMDPartitioning") refuse_to_partition(op_, "only its Python callback can; use shard_map");
    const bool has_sizes = is_among(name, " convolution dynamic_slice dynamic_update_slice gather scatter slice ");
    if (has_sizes && operands_.empty()) refuse_to_partition(op_, "it has no operand; give it one");
    if (has_sizes && find_attribute(op_.tokens, "sdy.sharding_rule")) {
      refuse_to_partition(op_, "only the built-in rule can adapt its sizes; remove its sdy.sharding_rule");
    }
    if (name == "dynamic_update_slice") return {update_slice()};
    if (is_among(name, " dynamic_slice gather slice ")) shrink_window();
    if (name == "scatter") count_table_once();
    if (name == "gather" || name == "scatter") localise_indices(name == "gather");
    if (name == "convolution") count_groups();
    write_text();
    return std::move(results_);
  }

 private:
  const Axes& axes_of(size_t operand, size_t dim) const { return plan_.reads[operand].to().dims[dim]; }
  const Shape& shape_of(size_t operand) const { return operands_[operand].type.shape; }
  int64_t whole_size(size_t dim) const { return shape_of(0)[dim] * part_count(axes_of(0, dim)); }

  /// Where a device's part of the first operand starts, less `margin`.
  Local start_of_part(size_t dim, int64_t margin) {
    return code_.per_device(
        [&](int64_t device) { return code_.mesh().part_of(device, axes_of(0, dim)) * shape_of(0)[dim] - margin; });
  }

  /// Puts zeros before and after the first operand.
  void add_margins(const Shape& margins) {
    Type type = operands_[0].type;
    for (size_t dim = 0; dim < margins.size(); ++dim) type.shape[dim] += 2 * margins[dim];
    operands_[0] = code_.op("pad", {operands_[0], code_.zeros(reshaped(type, {}))}, type,
                            fmt::format("edge_padding_low = {0}, edge_padding_high = {0}, interior_padding = {1}",
                                        array_of(margins), array_of(Shape(margins.size(), 0))));
  }

  /// A window that took all of a dimension takes all of the part.
  void shrink_window() {
    std::vector<const Token*> ends;
    for (const std::string_view name : {"sizes", "slice_sizes", "limit_indices"}) {
      std::optional<Cursor> cursor = find_attribute(op_.tokens, name);
      if (!cursor) continue;
      for (const Token& token : cursor->expect(cursor->accept("array") ? "<" : "[").inside) {
        if (token.is_integer()) ends.push_back(&token);
      }
    }
    if (op_.tokens.size() > 1 && op_.tokens[1].is("[")) {
      // [start:limit:stride, ...]
      for (Cursor ranges(op_.tokens[1]); ranges.next_item();) {
        ranges.next("a start");
        ranges.expect(":");
        ends.push_back(&ranges.next("a limit"));
        if (ranges.accept(":")) ranges.next("a stride");
      }
    }
    if (ends.size() != shape_of(0).size()) refuse_to_partition(op_, "it lacks a size for each dimension; give them");
    for (size_t dim = 0; dim < ends.size(); ++dim) {
      if (to_integer(*ends[dim]) == whole_size(dim)) text_.replace(ends[dim]->text, std::to_string(shape_of(0)[dim]));
    }
  }

  /// Of the devices that each add some of a scatter's updates, only one starts from the table.
  void count_table_once() {
    const Axes& terms = plan_.makes[0].from.partial;
    if (!terms.empty() && combiner_of(op_) == "add") operands_[0] = code_.keep_on_first(operands_[0], terms);
  }

  void count_groups() {
    const auto size = [&](size_t tensor, std::string_view label) {
      const int64_t dim = convolution_dim(op_, tensor, label);
      return std::max<int64_t>((tensor == 2 ? results_[0].type.shape : shape_of(tensor))[dim], 1);
    };
    text_.replace(op_.attribute("batch_group_count").next("a count").text, std::to_string(size(0, "b") / size(2, "b")));
    text_.replace(op_.attribute("feature_group_count").next("a count").text,
                  std::to_string(size(0, "f") / size(1, "i")));
  }

  /// Each device writes what falls into its part. Margins take the rest, since an update is moved into bounds.
  Local update_slice() {
    const Type type = operands_[0].type;
    Shape margins(type.shape.size(), 0);
    Shape limits = type.shape;
    if (operands_.size() != margins.size() + 2)
      refuse_to_partition(op_, "it lacks an index for each dimension; give them");
    for (size_t dim = 0; dim < margins.size(); ++dim) {
      if (axes_of(0, dim) != axes_of(1, dim)) margins[dim] = shape_of(1)[dim];
      limits[dim] += margins[dim];
    }
    if (limits == type.shape) return code_.op("dynamic_update_slice", operands_, type);
    for (size_t dim = 0; dim < margins.size(); ++dim) {
      Local& index = operands_[dim + 2];
      index = code_.op("convert", {index}, reshaped(type, {}, "i64"));
      if (margins[dim] == 0) continue;
      index = code_.op("clamp", {code_.number(0), index, code_.number(whole_size(dim) - margins[dim])}, index.type);
      index = code_.op("subtract", {index, start_of_part(dim, margins[dim])}, index.type);
    }
    add_margins(margins);
    return code_.op("slice", {code_.op("dynamic_update_slice", operands_, operands_[0].type)}, type,
                    fmt::format("start_indices = {}, limit_indices = {}, strides = {}", array_of(margins),
                                array_of(limits), array_of(Shape(margins.size(), 1))));
  }

  /// The dimensions of a gather's or scatter's table that are split although single rows are picked from them.
  Shape split_rows(bool gathers) const {
    const auto numbers = [&](std::initializer_list<std::string_view> names) {
      return op_.find_integers(names).value_or(Shape());
    };
    const Shape collapsed = numbers({"collapsed_slice_dims", "inserted_window_dims"});
    const Shape batch = numbers({"operand_batching_dims", "input_batching_dims"});
    const Shape sizes = numbers({"slice_sizes"});
    Shape dims;
    for (int64_t dim = 0; dim < std::ssize(shape_of(0)); ++dim) {
      const bool picks = lists(collapsed, dim) || (gathers && dim < std::ssize(sizes) && sizes[dim] != whole_size(dim));
      if (picks && !lists(batch, dim) && !axes_of(0, dim).empty()) dims.push_back(dim);
    }
    return dims;
  }

  /// Makes indices count from the start of the device's part. A scatter then drops those of other devices. A gather
  /// moves them into bounds, where they find a margin of zeros.
  void localise_indices(bool gathers) {
    const Shape rows = split_rows(gathers);
    if (rows.empty()) return;
    const Shape indexed = op_.find_integers({"start_index_map", "scatter_dims_to_operand_dims"}).value_or(Shape());
    Shape margins(shape_of(0).size(), 0);
    for (const int64_t dim : rows) {
      if (!lists(indexed, dim))
        refuse_to_partition(op_, fmt::format("dimension {} is split but has no index; keep it whole", dim));
      margins[dim] = gathers ? 1 : 0;
    }
    Locals starts;
    Locals lasts;
    for (const int64_t dim : indexed) {
      if (dim < 0 || dim >= std::ssize(margins)) refuse_to_partition(op_, "it indexes no such dimension; correct it");
      starts.push_back(lists(rows, dim) ? start_of_part(dim, margins[dim]) : code_.number(0));
      if (gathers) lasts.push_back(code_.number(whole_size(dim) - 1));
    }
    Local& indices = operands_[results_.size()];
    indices = code_.op("convert", {indices}, reshaped(indices.type, indices.type.shape, "i64"));
    if (gathers)
      indices = code_.op("clamp", {code_.number(0), indices, for_each_index(lasts, indices.type)}, indices.type);
    indices = code_.op("subtract", {indices, for_each_index(starts, indices.type)}, indices.type);
    if (gathers) add_margins(margins);
  }

  /// Repeats one scalar for each entry of an index vector over all the vectors.
  Local for_each_index(Locals scalars, const Type& indices) {
    if (scalars.size() == 1) return code_.op("broadcast_in_dim", scalars, indices, "broadcast_dimensions = array<i64>");
    for (Local& scalar : scalars) scalar = code_.op("reshape", {scalar}, reshaped(indices, {1}));
    const Local vector =
        code_.op("concatenate", scalars, reshaped(indices, {std::ssize(scalars)}), "dimension = 0 : i64");
    return code_.op("broadcast_in_dim", {vector}, indices,
                    "broadcast_dimensions = " + array_of(op_.find_integers({"index_vector_dim"}).value_or(Shape{0})));
  }

  void write_text() {
    for (size_t i = 0; i < operands_.size(); ++i) text_.replace(op_.operands[i]->text, operands_[i].name);
    for (size_t i = 0; i < results_.size(); ++i) text_.replace(op_.results[i].type.text, results_[i].type_text());
    for (size_t i = 0; i < op_.operand_types.size(); ++i) {
      // A reduce lists its operands in another order than their types.
      const Type& type = op_.operand_types[i];
      const bool reduces = op_.short_name() == "reduce";
      if (!type.shape.empty())
        text_.replace(type.text, reduces ? type.text_with(shape_of(0)) : operands_[i].type_text());
    }
    for (const Type& type : op_.listed_types) {
      if (!type.shape.empty() && !results_.empty()) text_.replace(type.text, type.text_with(results_[0].type.shape));
    }
    detach(op_.tokens);
    code_.write(results_,
                text_.apply({op_.place->text.data(), op_.tokens.empty() ? op_.place->end : op_.tokens.back().end}));
  }

  /// Removes shardings and locations, and keeps the names within regions apart from the written program's.
  void detach(Tokens tokens) {
    for (const Token& token : tokens) {
      detach(token.inside);
      if (!token.location.empty()) text_.replace({token.end, token.location.back().end}, "");
      if (token.is("{") && !is_region(token)) text_.change_attributes(token, " sdy.sharding sdy.sharding_rule ");
      if (module_.functions.contains(token.text)) {
        refuse_to_partition(op_, fmt::format("it calls {}; inline that function", token.text));
      }
      if (!token.starts('%') || std::ranges::count(op_.operands, &token) > 0) continue;
      if (!inner_names_.contains(token.text.substr(0, token.text.find('#')))) {
        refuse_to_partition(op_, fmt::format("its region reads {} from outside; define it inside", token.text));
      }
      text_.replace(token.text, fmt::format("%in_{}", token.text.substr(1)));
    }
  }

  DeviceCode& code_;
  const Module& module_;
  const Operation& op_;
  const OpPlan& plan_;
  Locals operands_;
  Locals results_;
  std::set<std::string_view> inner_names_;
  Rewriter text_;
};

}  // namespace

Locals write_local_op(DeviceCode& code, const Module& module, const Operation& op, const OpPlan& plan,
                      Locals operands) {
  return LocalOpWriter(code, module, op, plan, std::move(operands)).run();
}

Type local_type(Type type, const Sharding& sharding) {
  for (size_t dim = 0; dim < type.shape.size(); ++dim) type.shape[dim] /= part_count(sharding.dims[dim]);
  return type;
}

void refuse_to_partition(const Operation& op, std::string_view cause_and_cure) {
  const std::string_view target = op.short_name().starts_with('@') ? op.short_name() : "";
  refuse_at(*op.place, "{}{}{} cannot be partitioned: {}", op.name, target.empty() ? "" : " ", target, cause_and_cure);
}

}  // namespace weft::stablehlo

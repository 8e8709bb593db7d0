#include "weft/models/builder.h"

#include <cmath>

#include "weft/base/error.h"
#include "weft/ops/experts.h"
#include "weft/ops/fill.h"
#include "weft/ops/map.h"
#include "weft/ops/rope.h"
#include "weft/ops/slice.h"

namespace weft {

ModelBuilder::ModelBuilder(Graph& graph, const std::string& prefix, int64_t batch, int64_t seq, bool training)
    : context(seq),
      prefix_(prefix),
      tokens_(graph.input(prefix + ".tokens", {DType::i32, {batch, seq}}, {"batch", ""})),
      places_{graph.input(prefix + ".ordinals", tokens_.type(), {"batch", ""}),
              graph.input(prefix + ".positions", tokens_.type(), {"batch", ""}),
              graph.input(prefix + ".keys", tokens_.type(), {"batch", ""})},
      training_(training) {}

Tensor ModelBuilder::input(const std::string& name, DType dtype) {
  Tensor& tensor = kept("input " + name);
  if (tensor.graph == nullptr) tensor = graph().input(prefix_ + "." + name, {dtype, tokens_.shape()}, {"batch", ""});
  return tensor;
}

Tensor ModelBuilder::buffer(const std::string& name, const Dims& dims, float constant) {
  const Tensor tensor = vector(name, dims, constant);
  newest().frozen = newest().is_buffer = true;
  return tensor;
}

Tensor ModelBuilder::matrix(const std::string& name, const Dims& rows, const Dims& columns, float init_std,
                            const FusedPart& part) {
  return declare(graph().place().scope + "." + name, {rows, columns}, {.init_std = init_std}, part);
}

Tensor ModelBuilder::vector(const std::string& name, const Dims& dims, float constant, const FusedPart& part) {
  return declare(graph().place().scope + "." + name, {dims}, {.constant = constant}, part);
}

Tensor ModelBuilder::project(const std::string& name, Tensor x, const Dims& in, const Dims& out, float init_std,
                             WeightOrder order, const FusedPart& part) {
  const bool out_first = order == WeightOrder::out_in;
  const std::string module = graph().place().scope + "." + name;
  const Tensor weight =
      declare(module + ".weight", {out_first ? out : in, out_first ? in : out}, {init_std}, part, out_first ? 0 : 1);
  return project(module, x, weight, in, out, order, part);
}

Tensor ModelBuilder::project(const std::string& module, Tensor x, Tensor weight, const Dims& in, const Dims& out,
                             WeightOrder order, const FusedPart& part) {
  Projection projection{module, graph().value(weight.id).name, order};
  Parameter& matrix = *std::ranges::find(parameters_.rbegin(), parameters_.rend(), projection.weight, &Parameter::name);
  const bool is_new = !std::exchange(matrix.is_projection, true), is_adapted = has_adapter(module);
  // The large matmul comes last, so that the sum and the ops after it are fused into that one.
  const Tensor term = is_adapted ? adapter_term(projection, x, in, out, part) : Tensor();
  if (is_new) projections_.push_back(projection);
  const Tensor y = linear(x, weight, in.size(), order);
  return is_adapted ? term + y : y;
}

Tensor ModelBuilder::narrowed(const std::string& down, Tensor x, const Dims& rows, const Dims& in,
                              const std::function<Tensor(Tensor)>& multiply) {
  Tensor& result = kept(fmt::format("{} of {}", down, x.id));
  if (result.graph != nullptr) return result;
  // The variance of PEFT's uniform start.
  const auto init_std = static_cast<float>(1 / std::sqrt(3 * static_cast<double>(element_count(shape_of(in)))));
  result = multiply(adapter_matrix(down, rows, in, init_std, {}));
  return lora_->scale() == 1 ? result : result = result * lora_->scale();
}

Tensor ModelBuilder::adapter_term(Projection& projection, Tensor x, const Dims& in, const Dims& out,
                                  const FusedPart& part) {
  const Dims rank = {{"rank", lora_->rank}};
  projection.down = projection.module + ".lora_A.weight";
  const Tensor narrow = narrowed(projection.down, x, rank, in, [&](Tensor down) { return linear(x, down, in.size()); });
  const Tensor up = adapter_matrix(projection.module + ".lora_B.weight", out, rank, 0, part);
  projection.up = graph().value(up.id).name;
  return linear(narrow, up);
}

Tensor ModelBuilder::project_experts(const std::string& module, Tensor rows, Tensor matrices, Tensor ids,
                                     WeightOrder order, const FusedPart& part) {
  const auto mark_as_stack = [&] {
    newest().is_projection = true;
    newest().batch_rank = newest().row_rank = 1;
  };
  mark_as_stack();
  const Parameter weight = newest();
  Projection& projection = projections_.emplace_back(Projection{module, weight.name(), order});
  if (!has_adapter(module)) return grouped_linear(rows, matrices, ids, order);

  const auto dim = [&](size_t index) { return Dim{weight.dim_names[index], weight.shape()[index]}; };
  const Dim experts = dim(0), out = dim(order == WeightOrder::out_in ? 1 : 2),
            in = dim(order == WeightOrder::out_in ? 2 : 1), rank{"rank", lora_->rank};
  const std::string holder = lora_->expert_adapter_name(module);
  projection.down = holder + ".lora_A.weight";
  // Unnamed rows would take on the tokens' sharding, to which they cannot move.
  const auto named = [&](Tensor value, const std::string& ending, const std::string& features = "rank") {
    return label(value, projection.down.substr(graph().place().scope.size() + 1) + ending,
                 {"expert", "batch", "seq", features});
  };
  const Tensor narrow = named(narrowed(projection.down, rows, {experts, rank}, {in},
                                       [&](Tensor down) {
                                         mark_as_stack();
                                         return named(grouped_linear(rows, down, ids), ".unscaled");
                                       }),
                              ".output");
  const Tensor up = adapter_matrix(holder + ".lora_B.weight", {experts, out}, {rank}, 0, {part.name});
  mark_as_stack();
  projection.up = newest().name();
  // PEFT has B as [out, rank, expert].
  const int64_t row = rank.size * experts.size;
  const bool is_fused = part.features > 0;
  newest().stored.file_shape = {is_fused ? part.features : out.size, row};
  newest().stored.place = {part.place.offset * row, {1, (is_fused ? part.place.strides[0] : 1) * row, experts.size}};
  const Tensor term = named(grouped_linear(narrow, up, ids), ".term", out.name);
  return term + named(grouped_linear(rows, matrices, ids, order), ".base", out.name);
}

Tensor ModelBuilder::adapter_matrix(const std::string& name, const Dims& rows, const Dims& columns, float init_std,
                                    const FusedPart& part) {
  const Tensor tensor = declare(name, {rows, columns}, {.init_std = init_std}, part);
  newest().frozen = false;
  newest().is_adapter = true;
  newest().is_projection = rows[0].name != "token";
  newest().stored.file_name.insert(0, adapter_prefix);
  return tensor;
}

Tensor ModelBuilder::with_trained_rows(Tensor table) {
  if (!adapts || !lora_ || lora_->tokens.empty()) return table;
  const int64_t vocab = table.shape()[0], count = std::ssize(lora_->tokens);
  const Tensor rows = adapter_matrix(trained_rows_name(graph().value(table.id).name), {{"token", count}},
                                     {{"embed", table.shape()[1]}}, 0, {});
  // [vocab, count], with a 1 for each of the tokens.
  Tensor picks;
  for (int64_t i = 0; i < count; ++i) {
    const Tensor pick = slice(fill(graph(), {1, 1}, 1), {{-lora_->tokens[i], -i}, {vocab, count}});
    picks = i == 0 ? pick : picks + pick;
  }
  return table + linear(picks, rows - apply_op(LinearWeightGrad(1), {picks, table})[0], 1, WeightOrder::in_out);
}

Tensor ModelBuilder::rope_angles(std::vector<double> frequencies, RopeGain gain) {
  std::vector<double> key = frequencies;
  key.insert(key.end(), {gain.factor, gain.growth, static_cast<double>(gain.period)});
  Tensor& angles = angles_[key];
  if (angles.graph != nullptr) return angles;
  const Place here = graph().place();
  graph().enter(outside_layers_);
  angles = weft::rope_angles(positions(), std::move(frequencies), gain);
  graph().enter(here);
  return angles;
}

void ModelBuilder::note_routing(Tensor logits, Tensor log_scores, const Routing& chosen) {
  if (!adapts) return;
  if (on_routing) on_routing(logits, log_scores, chosen);
  ++routers_;
}

Tensor ModelBuilder::name(Tensor x, std::string_view name, const Dims& dims) {
  DimNames names = {"batch", "seq"};
  for (const Dim& dim : dims) names.push_back(dim.name);
  return label(x, name, names);
}

Tensor ModelBuilder::declare(const std::string& name, const std::vector<Dims>& groups, Initial initial,
                             const FusedPart& part, size_t features) {
  Parameter parameter{
      .initial = initial, .decays = groups.size() > 1, .frozen = lora_.has_value(), .row_rank = groups[0].size()};
  StoredTensor& stored = parameter.stored;
  stored.file_name = name;
  stored.name = part.name.empty() ? stored.file_name : stored.file_name + "." + part.name;
  double elements = 1;
  for (const Dims& group : groups) {
    for (const Dim& dim : group) elements *= static_cast<double>(dim.size);
  }
  if (elements > 0x1p44) refuse("{}: would have {:.1e} elements; check the model's sizes", stored.name, elements);
  for (const Dims& group : groups) stored.file_shape.push_back(element_count(shape_of(group)));
  if (part.features > 0) stored.file_shape[features] = part.features;
  const Shape steps = row_major_strides(stored.file_shape);
  stored.place.offset = part.place.offset * steps[features];
  for (size_t index = 0; index < groups.size(); ++index) {
    const Shape strides =
        index == features && part.features > 0 ? part.place.strides : row_major_strides(shape_of(groups[index]));
    for (size_t dim = 0; dim < strides.size(); ++dim) {
      stored.shape.push_back(groups[index][dim].size);
      stored.place.strides.push_back(strides[dim] * steps[index]);
      parameter.dim_names.push_back(groups[index][dim].name);
    }
  }
  Tensor& tensor = declared_[stored.name];
  repeated_ = tensor.graph != nullptr ? std::optional(parameter) : std::nullopt;
  if (repeated_) return tensor;
  parameters_.push_back(parameter);
  return tensor = graph().input(stored.name, {DType::f32, stored.shape}, parameter.dim_names);
}

}  // namespace weft

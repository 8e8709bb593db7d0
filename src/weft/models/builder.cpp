#include "weft/models/builder.h"

#include <cmath>

#include "weft/base/error.h"
#include "weft/ops/experts.h"
#include "weft/ops/fill.h"
#include "weft/ops/map.h"
#include "weft/ops/reduce.h"
#include "weft/ops/rope.h"
#include "weft/ops/slice.h"
#include "weft/ops/views.h"

namespace weft {
namespace {

/// For each output, the length of its weights in W + B · A. DoRA takes it as a constant.
Tensor merged_lengths(Tensor weight, WeightOrder order, Tensor down, Tensor up) {
  const size_t in_rank = down.rank() - 1, out_rank = up.rank() - 1;
  const bool out_first = order == WeightOrder::out_in;
  const Tensor merged =
      weight + (out_first ? linear(up, down, 1, WeightOrder::in_out) : linear(transpose(down, 0, 1), up));
  return detach(precise_map(Function::sqrt, {sum(merged * merged, out_first ? out_rank : 0, in_rank) + 1e-30}));
}

}  // namespace

Parameter Parameter::trained_copy() const {
  Parameter copy = *this;
  copy.frozen = false;
  copy.is_adapter = true;
  // PEFT goes by a router's name in memory.
  if (!stored.other_forms.empty()) copy.stored = stored.other_forms.back();
  copy.stored.name += copy_suffix;
  copy.stored.file_name.insert(0, adapter_prefix);
  return copy;
}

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
  if (lora_ && projection.weight.ends_with(copy_suffix)) projection.weight = module_of(projection.weight);
  Parameter& matrix = *std::ranges::find(parameters_.rbegin(), parameters_.rend(), projection.weight, &Parameter::name);
  const bool is_new = !std::exchange(matrix.is_projection, true);
  const Tensor y =
      has_adapter(module) ? adapted(projection, x, weight, in, out, part) : linear(x, weight, in.size(), order);
  if (is_new) projections_.push_back(projection);
  return y;
}

Tensor ModelBuilder::narrowed(const Projection& projection, Tensor x, const Dims& rows, const Dims& in,
                              const std::function<Tensor(Tensor)>& multiply) {
  Tensor& result = kept(fmt::format("{} of {}", projection.down, x.id));
  if (result.graph != nullptr) return result;
  // The variance of PEFT's uniform start.
  const auto init_std = static_cast<float>(1 / std::sqrt(3 * static_cast<double>(element_count(shape_of(in)))));
  result = multiply(adapter_parameter(projection.down, {rows, in}, {init_std}));
  const float scale = lora_->scale_of(projection.module);
  return scale == 1 ? result : result = result * scale;
}

Tensor ModelBuilder::adapter_input(const std::string& module, Tensor x) {
  if (!training_ || lora_->dropout == 0) return x;
  Tensor& result = kept(fmt::format("{} drops from {}", module, x.id));
  if (result.graph != nullptr) return result;
  const auto probability = static_cast<float>(lora_->dropout);
  if (x.rank() == 3) return result = dropout(x, probability);
  // A token's mask has one dimension, and heads have several.
  const Shape shape = x.shape();
  const Tensor ones = fill(graph(), {shape[0], shape[1], element_count(std::span(shape).subspan(2))}, 1);
  return result = x * reshape(map(Function::to_half, {dropout(ones, probability)}), shape);
}

Tensor ModelBuilder::adapted(Projection& projection, Tensor x, Tensor weight, const Dims& in, const Dims& out,
                             const FusedPart& part) {
  const std::string& module = projection.module;
  const auto by_weight = [&](Tensor rows) { return linear(rows, weight, in.size(), projection.order); };
  const Dims rank = {{"rank", lora_->rank_of(module)}};
  const Tensor seen = adapter_input(module, x);
  projection.down = module + ".lora_A.weight";
  const Tensor narrow =
      narrowed(projection, seen, rank, in, [&](Tensor down) { return linear(seen, down, in.size()); });
  const Tensor up = adapter_parameter(module + ".lora_B.weight", {out, rank}, {}, part);
  projection.up = newest().name();
  // The large matmul comes last, so that the sum and the ops after it are fused into that one.
  const Tensor term = linear(narrow, up);
  if (!lora_->has_magnitudes) return term + by_weight(x);

  // Pretrained weights replace this start with their own lengths.
  const float length = std::ranges::find(parameters_, projection.weight, &Parameter::name)->initial.init_std *
                       std::sqrt(static_cast<float>(element_count(shape_of(in))));
  const Tensor magnitudes = adapter_parameter(module + ".lora_magnitude_vector", {out}, {.constant = length}, part);
  projection.magnitudes = newest().name();
  const Tensor lengths =
      merged_lengths(weight, projection.order, declared_.at(projection.down), up * lora_->scale_of(module));
  Shape rows = x.shape();
  rows.resize(rows.size() - in.size());
  const Tensor gains = broadcast(magnitudes / lengths, 0, rows);
  const Tensor y = (term + by_weight(seen)) * gains;
  // As in PEFT, what dropout hides from the adapter passes the frozen weight unscaled.
  return seen.id == x.id ? y : y + by_weight(x - seen);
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
            in = dim(order == WeightOrder::out_in ? 2 : 1), rank{"rank", lora_->rank_of(module)};
  const std::string holder = lora_->expert_adapter_name(module);
  projection.down = holder + ".lora_A.weight";
  // Unnamed rows would take on the tokens' sharding, to which they cannot move.
  const auto named = [&](Tensor value, const std::string& ending, const std::string& features = "rank") {
    return label(value, projection.down.substr(graph().place().scope.size() + 1) + ending,
                 {"expert", "batch", "seq", features});
  };
  const Tensor narrow = named(narrowed(projection, rows, {experts, rank}, {in},
                                       [&](Tensor down) {
                                         mark_as_stack();
                                         return named(grouped_linear(rows, down, ids), ".unscaled");
                                       }),
                              ".output");
  const Tensor up = adapter_parameter(holder + ".lora_B.weight", {{experts, out}, {rank}}, {}, {part.name});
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

Tensor ModelBuilder::adapter_parameter(const std::string& name, const std::vector<Dims>& groups, Initial initial,
                                       const FusedPart& part) {
  const Tensor tensor = declare(name, groups, initial, part);
  newest().frozen = false;
  newest().is_adapter = true;
  newest().is_projection = groups.size() > 1 && groups[0][0].name != "token";
  newest().stored.file_name.insert(0, adapter_prefix);
  return tensor;
}

Tensor ModelBuilder::with_trained_rows(Tensor table) {
  const std::string name = graph().value(table.id).name;
  if (!adapts || !lora_ || lora_->tokens.empty() || lora_->saves(name)) return table;
  const int64_t vocab = table.shape()[0], count = std::ssize(lora_->tokens);
  const Tensor rows =
      adapter_parameter(trained_rows_name(name), {{{"token", count}}, {{"embed", table.shape()[1]}}}, {});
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
  Parameter parameter{.module = module_of(name),
                      .initial = initial,
                      .decays = groups.size() > 1,
                      .frozen = lora_.has_value(),
                      .row_rank = groups[0].size()};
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
  const bool is_saved = lora_ && lora_->saves(parameter.module);
  const std::string copy = stored.name + std::string(copy_suffix);
  if (!repeated_) {
    parameters_.push_back(parameter);
    tensor = graph().input(stored.name, {DType::f32, stored.shape}, parameter.dim_names);
    if (is_saved) declared_[copy] = graph().input(copy, tensor.type(), parameter.dim_names);
  }
  return adapts && is_saved ? declared_.at(copy) : tensor;
}

std::vector<Parameter> ModelBuilder::parameters() const {
  std::vector<Parameter> all = parameters_;
  for (const Parameter& parameter : parameters_) {
    if (lora_ && lora_->saves(parameter.module)) all.push_back(parameter.trained_copy());
  }
  return all;
}

}  // namespace weft

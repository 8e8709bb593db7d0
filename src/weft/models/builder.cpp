#include "weft/models/builder.h"

#include "weft/base/error.h"

namespace weft {

Dims operator+(Dims a, const Dims& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

ModelBuilder::ModelBuilder(Graph& graph, const std::string& prefix, int64_t batch, int64_t seq, bool training)
    : tokens_(graph.input(prefix + ".tokens", {DType::i32, {batch, seq}}, {"batch", ""})),
      places_{graph.input(prefix + ".ordinals", tokens_.type(), {"batch", ""}),
              graph.input(prefix + ".positions", tokens_.type(), {"batch", ""}),
              graph.input(prefix + ".keys", tokens_.type(), {"batch", ""})},
      training_(training) {}

Tensor ModelBuilder::matrix(const std::string& name, const Dims& rows, const Dims& columns, float deviation,
                            const FusedPart& part) {
  return declare(name, {rows, columns}, {.deviation = deviation}, part);
}

Tensor ModelBuilder::vector(const std::string& name, const Dims& dims, float constant, const FusedPart& part) {
  return declare(name, {dims}, {.constant = constant}, part);
}

Tensor ModelBuilder::name(Tensor x, std::string_view name, const Dims& dims) {
  DimNames names = {"batch", "seq"};
  for (const Dim& dim : dims) names.push_back(dim.name);
  return label(x, name, names);
}

Tensor ModelBuilder::declare(const std::string& name, const std::vector<Dims>& groups, Initial initial,
                             const FusedPart& part) {
  Parameter parameter{.initial = initial, .decays = groups.size() > 1};
  StoredTensor& stored = parameter.stored;
  stored.file_name = graph().place().scope + "." + name;
  stored.name = part.name.empty() ? stored.file_name : stored.file_name + "." + part.name;
  double elements = 1;
  for (const Dims& group : groups) {
    for (const Dim& dim : group) elements *= static_cast<double>(dim.size);
  }
  if (elements > 0x1p44) refuse("{}: would have {:.1e} elements; check the model's sizes", stored.name, elements);
  for (const Dims& group : groups) {
    stored.file_shape.push_back(1);
    for (const Dim& dim : group) {
      stored.file_shape.back() *= dim.size;
      stored.shape.push_back(dim.size);
      parameter.dim_names.push_back(dim.name);
    }
  }
  // The parts of a fused tensor lie side by side along its last dimension.
  const size_t fused_dim = stored.shape.size() - groups.back().size();
  stored.file_shape.back() *= part.count;
  stored.view = stored.shape;
  stored.view[fused_dim] *= part.count;
  stored.origin.assign(stored.shape.size(), 0);
  stored.origin[fused_dim] = part.index * stored.shape[fused_dim];
  parameters_.push_back(parameter);
  return graph().input(stored.name, {DType::f32, stored.shape}, parameter.dim_names);
}

}  // namespace weft

#include "weft/stablehlo/rule_builder.h"

namespace weft::stablehlo {

RuleBuilder::RuleBuilder(const Operation& op, Types operands) : op_(op), operand_count_(operands.size()) {
  for (const TensorType& operand : operands) shapes_.push_back(operand.shape);
  for (const Declaration& result : op.results) shapes_.push_back(result.type.shape);
  for (const Shape& shape : shapes_) tensors_.emplace_back(shape.size());
}

const Shape& RuleBuilder::shape(size_t tensor) const {
  if (tensor >= shapes_.size()) refuse_types();
  return shapes_[tensor];
}

int64_t RuleBuilder::size(size_t tensor, int64_t dim) const {
  if (dim < 0 || dim >= rank(tensor)) refuse_types();
  return shapes_[tensor][dim];
}

void RuleBuilder::expect_counts(size_t operands, size_t results) const {
  if (operands == operand_count_ && results == op_.results.size()) return;
  refuse_at(*op_.place, "{} takes {} operands and has {} results, but is written with {} and {}", op_.name, operands,
            results, operand_count_, op_.results.size());
}

void RuleBuilder::add(const Shape& dims, FactorKind kind, bool blocks_propagation) {
  if (dims.size() != shapes_.size()) refuse_types();
  const bool sizes_may_differ = kind == FactorKind::permutation || kind == FactorKind::need_replication;
  int64_t factor_size = none;
  for (size_t tensor = 0; tensor < dims.size(); ++tensor) {
    if (dims[tensor] == none) continue;
    const int64_t dim_size = size(tensor, dims[tensor]);
    if (factor_size == none) factor_size = dim_size;
    if (!tensors_[tensor][dims[tensor]].empty() || (dim_size != factor_size && !sizes_may_differ)) refuse_types();
  }
  add_part(dims, factor_size, kind);
  factors_.back().blocks_propagation = blocks_propagation;
}

void RuleBuilder::add_part(const Shape& dims, int64_t part_size, FactorKind kind) {
  if (dims.size() != shapes_.size() || part_size < 0) refuse_types();
  for (size_t tensor = 0; tensor < dims.size(); ++tensor) {
    if (dims[tensor] == none) continue;
    if (dims[tensor] < 0 || dims[tensor] >= rank(tensor)) refuse_types();
    tensors_[tensor][dims[tensor]].push_back(static_cast<int>(factors_.size()));
  }
  factors_.push_back({part_size, kind});
}

void RuleBuilder::add_to_all(int64_t dim, FactorKind kind, bool blocks_propagation) {
  Shape dims;
  for (const Shape& shape : shapes_) dims.push_back(shape.empty() ? none : dim);
  add(dims, kind, blocks_propagation);
}

FactorRule RuleBuilder::finish(OpRole role) {
  FactorRule rule{.role = role};
  for (size_t tensor = 0; tensor < tensors_.size(); ++tensor) {
    const bool is_operand = tensor < operand_count_;
    for (int64_t dim = 0; dim < rank(tensor); ++dim) {
      if (!tensors_[tensor][dim].empty()) continue;
      tensors_[tensor][dim].push_back(static_cast<int>(factors_.size()));
      factors_.push_back({size(tensor, dim), is_operand ? FactorKind::need_replication : FactorKind::pass_through});
    }
    (is_operand ? rule.operands : rule.results).push_back(tensors_[tensor]);
  }
  rule.factors = factors_;
  return rule;
}

void RuleBuilder::refuse_types() const {
  std::string shapes;
  for (size_t tensor = 0; tensor < shapes_.size(); ++tensor) {
    shapes += (tensor == operand_count_ ? " -> " : " ") + to_string(shapes_[tensor]);
  }
  refuse_at(*op_.place, "{} does not fit the shapes{}; correct its types or its dimension numbers", op_.name, shapes);
}

}  // namespace weft::stablehlo

#include "weft/stablehlo/linear_rules.h"

namespace weft::stablehlo {
namespace {

/// The left operand's dimensions of one kind, followed by as many of the right's.
Shape paired_dims(const RuleBuilder& rule, const std::string& kind) {
  Shape dims = rule.op().find_integers({kind + "_dims", "lhs_" + kind + "_dimensions"}).value_or(Shape());
  for (const int64_t dim : rule.op().find_integers({"rhs_" + kind + "_dimensions"}).value_or(Shape())) {
    dims.push_back(dim);
  }
  if (dims.size() % 2 != 0) rule.refuse_types();
  return dims;
}

FactorRule product(RuleBuilder& rule, const Shape& batch, const Shape& contracted) {
  rule.expect_counts(2, 1);
  int64_t result_dim = 0;
  Shape paired[2];
  for (const Shape* pairs : {&batch, &contracted}) {
    for (size_t i = 0, count = pairs->size() / 2; i < count; ++i) {
      paired[0].push_back((*pairs)[i]);
      paired[1].push_back((*pairs)[count + i]);
      const bool kept = pairs == &batch;
      rule.add({paired[0].back(), paired[1].back(), kept ? result_dim++ : none}, kept ? pass_through : reduction);
    }
  }
  for (size_t side = 0; side < 2; ++side) {
    for (int64_t dim = 0; dim < rule.rank(side); ++dim) {
      if (!lists(paired[side], dim)) rule.add({side == 0 ? dim : none, side == 1 ? dim : none, result_dim++});
    }
  }
  if (result_dim != rule.rank(2)) rule.refuse_types();
  return rule.finish();
}

/// A spatial dimension of the input is its windows times their size, the larger first. Either would need a halo.
void add_spatial_factors(RuleBuilder& rule, int64_t input, int64_t kernel, int64_t result) {
  std::pair<int64_t, Shape> parts[] = {{rule.size(2, result), {input, none, result}},
                                       {rule.size(1, kernel), {input, kernel, none}}};
  if (parts[0].first < parts[1].first) std::swap(parts[0], parts[1]);
  int64_t rest = rule.size(0, input);
  for (const auto& [most, dims] : parts) {
    const int64_t size = std::min(rest, most);
    if (size < 2) continue;
    rule.add_part(dims, size, permutation);
    rest /= size;
  }
}

}  // namespace

FactorRule dot_rule(RuleBuilder& rule) { return product(rule, {}, {rule.rank(0) - 1, 0}); }

FactorRule dot_general_rule(RuleBuilder& rule) {
  return product(rule, paired_dims(rule, "batching"), paired_dims(rule, "contracting"));
}

int64_t convolution_dim(const Operation& op, size_t tensor, std::string_view label) {
  // [b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f]
  std::optional<Cursor> cursor = find_attribute(op.tokens, "dimension_numbers");
  if (!cursor) cursor = op.attribute("dim_numbers");
  if (cursor->accept("#stablehlo.conv")) cursor = Cursor(cursor->expect("<"));
  for (size_t skipped = 0; skipped < tensor; ++skipped) {
    cursor->expect("[");
    cursor->expect(skipped == 0 ? "x" : "->");
  }
  const Token& labels = cursor->expect("[");
  const auto found = std::ranges::find(labels.inside, label, &Token::text);
  if (found == labels.inside.end()) refuse_at(labels, "no dimension is labelled {}; label one", label);
  return (found - labels.inside.begin()) / 2;
}

FactorRule convolution_rule(RuleBuilder& rule) {
  rule.expect_counts(2, 1);
  const auto dim = [&](size_t tensor, std::string_view label) { return convolution_dim(rule.op(), tensor, label); };
  const int64_t batch_groups = rule.op().integer({"batch_group_count"});
  const int64_t feature_groups = rule.op().integer({"feature_group_count"});
  const int64_t groups = std::max(batch_groups, feature_groups);
  const int64_t features = rule.size(2, dim(2, "f"));
  if (std::min(batch_groups, feature_groups) != 1 || features % groups != 0) rule.refuse_types();
  if (batch_groups > 1) rule.add_part({dim(0, "b"), dim(1, "o"), dim(2, "f")}, groups);
  rule.add_part({dim(0, "b"), none, dim(2, "b")}, rule.size(2, dim(2, "b")));
  for (int64_t spatial = 0; spatial < rule.rank(0) - 2; ++spatial) {
    const std::string label = std::to_string(spatial);
    add_spatial_factors(rule, dim(0, label), dim(1, label), dim(2, label));
  }
  if (feature_groups > 1) rule.add_part({dim(0, "f"), dim(1, "o"), dim(2, "f")}, groups);
  rule.add_part({dim(0, "f"), dim(1, "i"), none}, rule.size(1, dim(1, "i")), reduction);
  if (features > groups) rule.add_part({none, dim(1, "o"), dim(2, "f")}, features / groups);
  return rule.finish();
}

FactorRule fft_rule(RuleBuilder& rule) {
  rule.expect_counts(1, 1);
  const int64_t batch = rule.rank(0) - std::ssize(rule.op().integers({"length", "fft_length"}));
  for (int64_t dim = 0; dim < rule.rank(0); ++dim) {
    rule.add_to_all(dim, dim < batch ? pass_through : need_replication, rule.size(0, dim) != rule.size(1, dim));
  }
  return rule.finish();
}

FactorRule triangular_solve_rule(RuleBuilder& rule) {
  const bool transposed = text_of(rule.op().tokens).find("NO_TRANSPOSE") == std::string_view::npos;
  // (a, b) -> x, where a x = b or x a = b.
  if (rule.op().attribute("left_side").at("true")) return batched_rule(rule, {transposed ? "ki" : "ik", "ij", "kj"});
  return batched_rule(rule, {transposed ? "jk" : "kj", "ij", "ik"});
}

FactorRule batched_rule(RuleBuilder& rule, std::initializer_list<std::string_view> tensors) {
  const int64_t batch = rule.rank(0) - std::ssize(*tensors.begin());
  if (batch < 0) rule.refuse_types();
  for (int64_t dim = 0; dim < batch; ++dim) rule.add_to_all(dim);
  for (const char letter : {'i', 'j', 'k'}) {
    Shape dims;
    for (const std::string_view letters : tensors) {
      const size_t at = letters.find(letter);
      dims.push_back(at == std::string_view::npos ? none : batch + static_cast<int64_t>(at));
    }
    if (std::ranges::max(dims) != none) rule.add(dims, need_replication);
  }
  return rule.finish();
}

}  // namespace weft::stablehlo

#include "weft/stablehlo/rules.h"

#include <algorithm>

#include "weft/stablehlo/linear_rules.h"
#include "weft/stablehlo/written_rule.h"

namespace weft::stablehlo {
namespace {

void add_pointwise(RuleBuilder& rule) {
  int64_t rank = 0;
  for (size_t tensor = 0; tensor < rule.tensor_count(); ++tensor) rank = std::max(rank, rule.rank(tensor));
  for (int64_t dim = 0; dim < rank; ++dim) rule.add_to_all(dim);
}

template <size_t Operands>
FactorRule elementwise(RuleBuilder& rule) {
  rule.expect_counts(Operands, 1);
  add_pointwise(rule);
  return rule.finish(OpRole::elementwise);
}

FactorRule pointwise(RuleBuilder& rule) {
  add_pointwise(rule);
  return rule.finish();
}

FactorRule offload(RuleBuilder& rule) {
  add_pointwise(rule);
  return rule.finish(OpRole::rearrange);
}

FactorRule source(RuleBuilder& rule) { return rule.finish(); }

/// Dimensions pass through where the first operand and the last result are alike.
FactorRule resizing(RuleBuilder& rule, FactorKind resized, OpRole role = OpRole::compute) {
  const size_t result = rule.tensor_count() - 1;
  if (rule.rank(0) != rule.rank(result)) rule.refuse_types();
  for (int64_t dim = 0; dim < rule.rank(0); ++dim) {
    const bool alike = rule.size(0, dim) == rule.size(result, dim);
    rule.add_to_all(dim, alike ? pass_through : resized, !alike && resized == need_replication);
  }
  return rule.finish(role);
}
FactorRule slice(RuleBuilder& rule) { return resizing(rule, permutation); }
FactorRule dynamic_slice(RuleBuilder& rule) { return resizing(rule, need_replication, OpRole::window); }

/// Dimensions pass through, except for `special` ones.
FactorRule along(RuleBuilder& rule, const Shape& special, FactorKind kind, bool blocks_propagation = false) {
  for (const int64_t dim : special) rule.add_to_all(dim, kind, blocks_propagation);
  for (int64_t dim = 0; dim < rule.rank(0); ++dim) {
    if (!lists(special, dim)) rule.add_to_all(dim);
  }
  return rule.finish();
}

FactorRule reverse(RuleBuilder& rule) { return along(rule, rule.op().integers({"dims", "dimensions"}), permutation); }

FactorRule concatenate(RuleBuilder& rule) {
  rule.expect_counts(rule.operand_count(), 1);
  const int64_t dim = rule.op().integer({"dim", "dimension"});
  FactorRule joined = along(rule, {dim}, need_replication);
  joined.factors[0].size = rule.size(rule.tensor_count() - 1, dim);
  return joined;
}

FactorRule sort(RuleBuilder& rule) {
  int64_t dim = rule.op().find_integers({"dimension"}) ? rule.op().integer({"dimension"}) : -1;
  if (dim < 0) dim += rule.rank(0);
  return along(rule, {dim}, need_replication, rule.size(0, dim) == element_count(rule.shape(0)));
}

FactorRule top_k(RuleBuilder& rule) {
  const int64_t last = rule.rank(0) - 1;
  return along(rule, {last}, need_replication, rule.size(0, last) != rule.size(1, last));
}

FactorRule shifting(RuleBuilder& rule) {
  for (int64_t dim = 0; dim < rule.rank(0); ++dim) rule.add_to_all(dim, permutation);
  return rule.finish();
}

struct WindowAttribute {
  std::string_view name;
  int64_t neutral;
  /// The entries for each dimension.
  size_t width = 1;
};

/// The dimensions in which the first operand and the last result differ, or in which an attribute is not neutral.
Shape moving_dims(const RuleBuilder& rule, std::initializer_list<WindowAttribute> attributes) {
  Shape dims;
  for (int64_t dim = 0; dim < rule.rank(0); ++dim) {
    bool moves = rule.size(0, dim) != rule.size(rule.tensor_count() - 1, dim);
    for (const auto& [name, neutral, width] : attributes) {
      const Shape entries = rule.op().find_integers({name}).value_or(Shape{neutral});
      // One entry stands for all.
      for (size_t i = 0; i < width && !entries.empty(); ++i) {
        moves = moves || entries[(dim * width + i) % entries.size()] != neutral;
      }
    }
    if (moves) dims.push_back(dim);
  }
  return dims;
}

Shape sliding_dims(const RuleBuilder& rule) {
  return moving_dims(rule, {{"window_dimensions", 1}, {"window_strides", 1}, {"base_dilations", 1}, {"padding", 0, 2}});
}

FactorRule pad(RuleBuilder& rule) {
  const Shape padded = moving_dims(rule, {{"low", 0}, {"high", 0}, {"edge_padding_low", 0}, {"edge_padding_high", 0}});
  return along(rule, padded, permutation);
}

FactorRule reduce_window(RuleBuilder& rule) { return along(rule, sliding_dims(rule), permutation); }

FactorRule select_and_scatter(RuleBuilder& rule) {
  const Shape sliding = sliding_dims(rule);
  for (int64_t dim = 0; dim < rule.rank(0); ++dim) {
    rule.add({dim, lists(sliding, dim) ? none : dim, none, dim}, lists(sliding, dim) ? permutation : pass_through);
  }
  return rule.finish();
}

/// The operands of a collective share their factors, as do its results, if they have one shape. Within a manual
/// computation, the dimensions that it gathers or scatters are whole.
FactorRule collective(RuleBuilder& rule) {
  const size_t count = rule.operand_count();
  rule.expect_counts(count, count);
  Shape moved;
  for (const char* name : {"all_gather_dim", "scatter_dimension", "split_dimension", "concat_dimension"}) {
    if (rule.op().find_integers({name})) moved.push_back(rule.op().integer({name}));
  }
  std::map<Shape, std::vector<size_t>> by_shape;
  for (size_t i = 0; i < count; ++i) by_shape[rule.shape(i)].push_back(i);
  for (const auto& [shape, operands] : by_shape) {
    for (int64_t dim = 0; dim < std::ssize(shape); ++dim) {
      Shape dims(2 * count, none);
      for (const size_t i : operands) dims[i] = dim;
      if (lists(moved, dim)) rule.add(std::exchange(dims, Shape(2 * count, none)), need_replication);
      for (const size_t i : operands) dims[count + i] = dim;
      rule.add(dims, lists(moved, dim) ? need_replication : pass_through);
    }
  }
  return rule.finish();
}

/// (values, indices, and their initial values) -> (values, indices).
FactorRule approximate_top_k(RuleBuilder& rule) {
  rule.expect_counts(4, 2);
  const Shape reduced = rule.op().find_integers({"reduction_dim"}).value_or(Shape());
  for (int64_t dim = 0; dim < rule.rank(0); ++dim) {
    const int64_t kept = rule.size(0, dim) == rule.size(4, dim) ? dim : none;
    rule.add({dim, dim, none, none, kept, kept}, kept == none || lists(reduced, dim) ? need_replication : pass_through);
  }
  return rule.finish();
}

FactorRule batch_norm(RuleBuilder& rule) {
  for (int64_t dim = 0; dim < rule.rank(0); ++dim) {
    const int64_t feature = dim == rule.op().integer({"feature_index"}) ? 0 : none;
    rule.add({dim, feature, feature, feature, feature, dim});
  }
  return rule.finish();
}

FactorRule bitcast(RuleBuilder& rule) {
  rule.expect_counts(1, 1);
  for (int64_t dim = 0; dim < std::min(rule.rank(0), rule.rank(1)); ++dim) rule.add({dim, dim});
  return rule.finish(rule.rank(0) == rule.rank(1) ? OpRole::elementwise : OpRole::compute);
}

FactorRule transpose(RuleBuilder& rule) {
  const Shape order = rule.op().integers({"dims", "permutation"});
  if (std::ssize(order) != rule.rank(0) || std::ssize(order) != rule.rank(1)) rule.refuse_types();
  for (int64_t dim = 0; dim < std::ssize(order); ++dim) rule.add({order[dim], dim});
  return rule.finish(OpRole::rearrange);
}

FactorRule reshape(RuleBuilder& rule) {
  rule.expect_counts(1, 1);
  if (element_count(rule.shape(0)) != element_count(rule.shape(1))) rule.refuse_types();
  return reshape_rule(rule.shape(0), rule.shape(1));
}

FactorRule broadcast(RuleBuilder& rule) {
  rule.expect_counts(1, 1);
  const Shape targets = rule.op().integers({"dims", "broadcast_dimensions"});
  if (std::ssize(targets) != rule.rank(0)) rule.refuse_types();
  for (int64_t dim = 0; dim < std::ssize(targets); ++dim) {
    if (rule.size(1, targets[dim]) == 1 || rule.size(0, dim) != 1) rule.add({dim, targets[dim]});
  }
  return rule.finish(OpRole::broadcast);
}

FactorKind combining(const RuleBuilder& rule) { return combiner_of(rule.op()).empty() ? need_replication : reduction; }

FactorRule reduce(RuleBuilder& rule) {
  const size_t inputs = rule.op().results.size();
  rule.expect_counts(2 * inputs, inputs);
  const Shape reduced = rule.op().integers({"dimensions"});
  int64_t result_dim = 0;
  for (int64_t dim = 0; dim < rule.rank(0); ++dim) {
    Shape dims;
    for (size_t operand = 0; operand < 2 * inputs; ++operand) dims.push_back(rule.rank(operand) == 0 ? none : dim);
    dims.resize(3 * inputs, lists(reduced, dim) ? none : result_dim++);
    rule.add(dims, lists(reduced, dim) ? combining(rule) : pass_through);
  }
  if (result_dim != rule.rank(2 * inputs) || result_dim + std::ssize(reduced) != rule.rank(0)) rule.refuse_types();
  return rule.finish();
}

FactorRule dynamic_update_slice(RuleBuilder& rule) {
  for (int64_t dim = 0; dim < rule.rank(0); ++dim) {
    Shape dims(rule.tensor_count(), none);
    dims.front() = dims.back() = dim;
    if (rule.size(1, dim) == rule.size(0, dim)) dims[1] = dim;
    rule.add(dims);
  }
  return rule.finish(OpRole::window);
}

/// One loop of a gather or a scatter, as a dimension of the table, of the indices and of the slices.
struct IndexingLoop {
  int64_t table;
  int64_t indices;
  int64_t slices;
};

/// Gather and scatter have the same dimension numbers under different names.
std::vector<IndexingLoop> indexing_loops(const RuleBuilder& rule, size_t slices) {
  const auto numbers = [&](std::string_view gathers, std::string_view scatters) {
    return rule.op().find_integers({gathers, scatters}).value_or(Shape());
  };
  const Shape window = numbers("offset_dims", "update_window_dims");
  const Shape collapsed = numbers("collapsed_slice_dims", "inserted_window_dims");
  const Shape table_batch = numbers("operand_batching_dims", "input_batching_dims");
  const Shape index_batch = numbers("start_indices_batching_dims", "scatter_indices_batching_dims");
  const Shape index_vector = rule.op().find_integers({"index_vector_dim"}).value_or(Shape{0});
  if (table_batch.size() != index_batch.size()) rule.refuse_types();
  std::vector<IndexingLoop> loops;
  int64_t table_dim = 0;
  int64_t index_dim = 0;
  for (int64_t dim = 0; dim < rule.rank(slices); ++dim) {
    while (lists(collapsed, table_dim) || lists(table_batch, table_dim)) ++table_dim;
    if (lists(index_vector, index_dim)) ++index_dim;
    if (lists(window, dim)) {
      loops.push_back({table_dim++, none, dim});
      continue;
    }
    const size_t batch = std::ranges::find(index_batch, index_dim) - index_batch.begin();
    loops.push_back({batch < table_batch.size() ? table_batch[batch] : none, index_dim++, dim});
  }
  for (const int64_t dim : collapsed) loops.push_back({dim, none, none});
  return loops;
}

FactorRule gather(RuleBuilder& rule) {
  rule.expect_counts(2, 1);
  for (const IndexingLoop& loop : indexing_loops(rule, 2)) {
    const int64_t taken = loop.slices == none ? 1 : rule.size(2, loop.slices);
    if (loop.indices != none || (loop.slices != none && taken == rule.size(0, loop.table))) {
      rule.add({loop.table, loop.indices, loop.slices});
    } else if (taken == 1) {
      // Each rank looks up the rows that it has, and gives zeros for the others.
      rule.add({loop.table, none, none}, reduction);
    } else {
      rule.add({loop.table, none, loop.slices}, need_replication, true);
    }
  }
  return rule.finish();
}

FactorRule scatter(RuleBuilder& rule) {
  const size_t tables = rule.op().results.size();
  rule.expect_counts(2 * tables + 1, tables);
  for (IndexingLoop loop : indexing_loops(rule, tables + 1)) {
    const bool in_part =
        loop.indices == none && loop.slices != none && rule.size(tables + 1, loop.slices) != rule.size(0, loop.table);
    Shape dims(tables, loop.table);
    dims.push_back(loop.indices);
    dims.resize(2 * tables + 1, in_part ? none : loop.slices);
    dims.resize(3 * tables + 1, loop.table);
    const FactorKind kind = loop.table == none ? combining(rule) : pass_through;
    rule.add(dims, in_part ? need_replication : kind);
  }
  return rule.finish();
}

FactorRule random_bits(RuleBuilder& rule) {
  rule.expect_counts(1, 2);
  for (int64_t dim = 0; dim < rule.rank(0); ++dim) rule.add({dim, dim, none}, need_replication, true);
  return rule.finish();
}

struct KnownOps {
  /// Short names, between spaces.
  std::string_view names;
  FactorRule (*rule)(RuleBuilder&);
};

constexpr KnownOps known_ops[] = {
    {" abs cbrt ceil convert cosine count_leading_zeros exponential exponential_minus_one floor imag is_finite log"
     " log_plus_one logistic negate not popcnt real reduce_precision round_nearest_afz round_nearest_even rsqrt sign"
     " sine sqrt tan tanh chlo._asin_acos_kernel chlo.acos chlo.acosh chlo.asin chlo.asinh chlo.atan chlo.atanh"
     " chlo.bessel_i1e chlo.conj chlo.constant_like chlo.cosh chlo.digamma chlo.erf chlo.erf_inv chlo.erfc chlo.is_inf"
     " chlo.is_neg_inf chlo.is_pos_inf chlo.lgamma chlo.sinh chlo.square chlo.tan ",
     elementwise<1>},
    {" add and atan2 compare complex divide maximum minimum multiply or power remainder shift_left"
     " shift_right_arithmetic shift_right_logical subtract xor chlo.mulhi chlo.next_after chlo.polygamma chlo.zeta ",
     elementwise<2>},
    {" clamp select ", elementwise<3>},
    {" constant chlo.constant sdy.constant iota partition_id replica_id create_token after_all ", source},
    {" @mhlo.erf @annotate_device_placement @InspectSharding @LayoutConstraint @X64Combine @X64SplitHigh"
     " @X64SplitLow @xla.megascale.provide_metadata ",
     pointwise},
    {" @MoveToDevice @MoveToHost ", offload},
    {" @_SPMDInternalOp_MultiPad @_SPMDInternalOp_MultiRotate @_SPMDInternalOp_MultiSlice @_SPMDInternalOp_RotateRight"
     " @_SPMDInternalOp_Wrap ",
     shifting},
    {" cholesky @Cholesky @CompactWyHelper @InvertDiagBlocksLowerTriangular @InvertDiagBlocksUpperTriangular ",
     [](RuleBuilder& rule) {
       return batched_rule(rule, {"ij", "ij"});
     }},
    {" @Eigh ",
     [](RuleBuilder& rule) {
       return batched_rule(rule, {"ij", "ij", "j"});
     }},
    {" @Qr @QrDecompositionBlock ",
     [](RuleBuilder& rule) {
       return batched_rule(rule, {"ij", "ij", "k"});
     }},
    {" @ProductOfElementaryHouseholderReflectors ",
     [](RuleBuilder& rule) {
       return batched_rule(rule, {"ij", "k", "ij"});
     }},
    {" @ApproxTopK @PartialReduce ", approximate_top_k},
    {" all_gather all_reduce all_to_all collective_broadcast collective_permute reduce_scatter ", collective},
    {" @mhlo.topk chlo.top_k ", top_k},
    {" batch_norm_inference ", batch_norm},
    {" bitcast_convert ", bitcast},
    {" broadcast_in_dim ", broadcast},
    {" concatenate ", concatenate},
    {" convolution ", convolution_rule},
    {" dot ", dot_rule},
    {" dot_general ", dot_general_rule},
    {" dynamic_slice ", dynamic_slice},
    {" dynamic_update_slice ", dynamic_update_slice},
    {" fft ", fft_rule},
    {" gather ", gather},
    {" pad ", pad},
    {" reduce ", reduce},
    {" reduce_window ", reduce_window},
    {" reshape ", reshape},
    {" reverse ", reverse},
    {" rng_bit_generator ", random_bits},
    {" scatter ", scatter},
    {" select_and_scatter ", select_and_scatter},
    {" slice ", slice},
    {" sort ", sort},
    {" transpose ", transpose},
    {" triangular_solve ", triangular_solve_rule},
};

}  // namespace

std::optional<FactorRule> find_rule(const Operation& op, Types operands) {
  RuleBuilder builder(op, operands);
  if (std::optional<Cursor> written = find_attribute(op.tokens, "sdy.sharding_rule")) {
    return read_rule(*written, builder);
  }
  for (const KnownOps& known : known_ops) {
    if (is_among(op.short_name(), known.names)) return known.rule(builder);
  }
  return std::nullopt;
}

std::string_view combiner_of(const Operation& op) {
  if (!is_among(op.short_name(), " reduce scatter ")) return "add";
  std::string_view name;
  const auto applies = std::ranges::find(op.tokens, "applies", &Token::text);
  if (op.tokens.end() - applies > 1) name = applies[1].text;
  if (op.results.size() == 1 && op.regions.size() == 1) {
    // JAX puts constraints on scalars in between.
    const auto computes = [](const Operation& inner) { return !inner.is_return() && !inner.name.starts_with("sdy."); };
    const std::vector<Operation>& body = op.regions[0].operations;
    const bool is_one_op = std::ranges::count_if(body, computes) == 1 && computes(body[0]);
    if (is_one_op && body[0].operands.size() == 2 && !body[0].operands[0]->is(body[0].operands[1]->text)) {
      name = body[0].name;
    }
  }
  name.remove_prefix(name.find('.') + 1);
  if (name == "multiply") return op.short_name() == "reduce" ? name : "";
  return is_among(name, " add and maximum minimum or ") ? name : "";
}

FactorRule barrier_rule(const Operation& op, Types operands) {
  FactorRule rule = RuleBuilder(op, operands).finish();
  for (Factor& factor : rule.factors) factor.kind = need_replication;
  return rule;
}

}  // namespace weft::stablehlo

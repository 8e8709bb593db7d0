// Turns a call into the description of work that a kernel of this folder takes.
#include <algorithm>
#include <typeinfo>

#include "cuda/binders.h"
#include "cuda/kernels/chain.h"
#include "cuda/kernels/draw.h"
#include "cuda/kernels/embedding.h"
#include "cuda/kernels/experts.h"
#include "cuda/kernels/loss.h"
#include "cuda/kernels/packing.h"
#include "cuda/kernels/quantize.h"
#include "cuda/kernels/routing.h"
#include "cuda/kernels/strided.h"
#include "cuda/kernels/sums.h"
#include "weft/device/fused_parts.h"
#include "weft/ops/adamw.h"
#include "weft/ops/draw.h"
#include "weft/ops/embedding.h"
#include "weft/ops/experts.h"
#include "weft/ops/fill.h"
#include "weft/ops/loss.h"
#include "weft/ops/map.h"
#include "weft/ops/packing.h"
#include "weft/ops/reduce.h"
#include "weft/ops/rope.h"
#include "weft/ops/routing.h"
#include "weft/ops/slice.h"

namespace weft::cuda {
namespace {

/// The product of the sizes of the dimensions from `first` to `end`.
int64_t count_between(const Shape& shape, size_t first, size_t end) {
  return element_count(std::span(shape).subspan(first, end - first));
}

Filling work_of(const Fill& op, CallOperands io) { return {io.out(), io.out_size(), op.value}; }
Addition work_of(const Copy& /*op*/, CallOperands io) { return {io.in(0), io.accum_input(), io.out(), io.size(0)}; }
Addition work_of(const Add& /*op*/, CallOperands io) { return {io.in(0), io.in(1), io.out(), io.size(0)}; }

Mapping work_of(const Map& op, CallOperands io) {
  const Shape& shape = io.call.outputs[0].shape;
  Mapping work{op.function, op.constant, io.out(), io.out_size(), io.out_size()};
  for (size_t i = 0; i < io.call.inputs.size(); ++i) {
    work.inputs[i] = io.in(i);
    work.repeats[i] = io.shape(i).size() < shape.size();
    if (work.repeats[i]) work.width = count_between(shape, op.shared_rank, shape.size());
  }
  return work;
}

Activating work_of(const Activate& op, CallOperands io) { return {op.function, io.in(0), {}, io.out(), io.size(0)}; }
Activating work_of(const Gated& op, CallOperands io) { return {op.function, io.in(0), io.in(1), io.out(), io.size(0)}; }
ActivatingGrad work_of(const ActivateGrad& op, CallOperands io) {
  return {.function = op.function, .x = io.in(1), .dy = io.in(0), .dx = io.out(), .size = io.size(0)};
}
ActivatingGrad work_of(const GatedGrad& op, CallOperands io) {
  return {op.function, io.in(0), io.in(1), io.in(2), io.out(0), io.out(1), io.size(0)};
}

Rotation work_of(const Rope& op, CallOperands io) {
  const int64_t heads = count_between(io.shape(0), 2, io.shape(0).size() - 1);
  return {io.in(0),
          io.in(1),
          io.out(),
          io.size(0),
          heads,
          io.width(1) / 2,
          op.inverse ? -1.0f : 1.0f,
          io.width(0),
          op.pairs.first,
          op.pairs.are_adjacent};
}

AdamWUpdate work_of(const AdamW& op, CallOperands io) {
  const AdamWSettings& settings = op.settings;
  const auto narrow = [](double value) { return static_cast<float>(value); };
  return {.weight = io.in(0),
          .first = io.in(1),
          .second = io.in(2),
          .gradient = io.in(3),
          .new_weight = io.out(0),
          .new_first = io.out(1),
          .new_second = io.out(2),
          .size = io.size(0),
          .step = io.f32s(4),
          .squared_norm = io.f32s(5),
          .beta1 = narrow(settings.beta1),
          .one_minus_beta1 = narrow(1 - settings.beta1),
          .beta2 = narrow(settings.beta2),
          .one_minus_beta2 = narrow(1 - settings.beta2),
          .epsilon = narrow(settings.epsilon),
          .weight_decay = narrow(settings.weight_decay),
          .clip = narrow(settings.clip)};
}

/// Maps the elements of `wanted` to those of a dense tensor that covers `held`. Dimensions merge where they can, since
/// each costs a division.
StridedMap map_between(const Box& wanted, const Box& held) {
  StridedMap map{.dimensions = {{1, 1, 0, 1}}, .rank = 1};
  int64_t stride = 1;
  for (size_t dim = wanted.shape.size(); dim-- > 0; stride *= held.shape[dim]) {
    const int64_t size = wanted.shape[dim], shift = wanted.origin[dim] - held.origin[dim];
    const int64_t begin = std::max<int64_t>(-shift, 0), end = std::min(held.shape[dim] - shift, size);
    map.offset += shift * stride;
    StridedMap::Dimension& inner = map.dimensions[map.rank - 1];
    if (inner.begin == 0 && inner.end == inner.size && inner.size * inner.stride == stride) {
      inner = {size * inner.size, inner.stride, begin * inner.size, end * inner.size};
    } else if (size != 1 || begin != 0 || end != 1) {
      if (map.rank == StridedMap::max_rank) fail("the GPU cuts a tensor along {} dimensions at most", map.rank);
      map.dimensions[map.rank++] = {size, stride, begin, end};
    }
  }
  return map;
}

Gathering work_of(const Slice& op, CallOperands io) {
  const DeviceTensor &input = io.call.inputs[0], &output = io.call.outputs[0];
  Box wanted{output.origin, output.shape};
  for (size_t dim = 0; dim < wanted.origin.size(); ++dim) wanted.origin[dim] += op.window.origin[dim];
  return {io.in(0), io.out(), io.out_size(), map_between(wanted, {input.origin, input.shape})};
}

Gathering work_of(const Broadcast& op, CallOperands io) {
  const Shape& shape = io.call.outputs[0].shape;
  const size_t end = op.first + op.sizes.size();
  const int64_t outer = count_between(shape, 0, op.first), copies = count_between(shape, op.first, end);
  const int64_t inner = count_between(shape, end, shape.size());
  const StridedMap map{{{inner, 1, 0, inner}, {copies, 0, 0, copies}, {outer, inner, 0, outer}}, 3};
  return {io.in(0), io.out(), io.out_size(), map};
}

Gathering work_of(const Transpose& op, CallOperands io) {
  const Shape& shape = io.shape(0);
  const int64_t outer = count_between(shape, 0, op.first), rows = count_between(shape, op.first, op.first + op.count);
  const int64_t columns = count_between(shape, op.first + op.count, shape.size());
  const StridedMap map{{{rows, columns, 0, rows}, {columns, 1, 0, columns}, {outer, rows * columns, 0, outer}}, 3};
  return {io.in(0), io.out(), io.out_size(), map};
}

NormalFilling work_of(const RandomNormal& op, CallOperands io) {
  const DeviceTensor& out = io.call.outputs[0];
  return {io.out(), out.size(), map_between({out.origin, out.shape}, Box::whole(out.global_shape)), op.key,
          op.init_std};
}

SquareSum work_of(const SumSquares& /*op*/, CallOperands io) {
  return {io.in(0), io.size(0), io.accum_input(), io.out()};
}

ColumnSum work_of(const Sum& op, CallOperands io) {
  const Shape& shape = io.shape(0);
  return {.x = io.in(0),
          .accum_input = io.accum_input(),
          .out = io.out(),
          .matrices = count_between(shape, 0, op.first),
          .rows = count_between(shape, op.first, op.first + op.count),
          .width = count_between(shape, op.first + op.count, shape.size())};
}

ColumnSum work_of(const NormWeightGrad& op, CallOperands io) {
  const float* const means = op.centered ? io.f32s(3) : nullptr;
  return {io.in(0), io.accum_input(), io.out(), 1, io.size(2), io.out_size(), io.in(1), io.f32s(2), means};
}

LogitRows logit_rows(CallOperands io, Floats gradient) {
  return {io.in(0), gradient, io.rows(0), io.width(0), io.width(0), io.call.inputs[0].origin.back(), io.ints(1)};
}
ScoreRows work_of(const Scores& /*op*/, CallOperands io) {
  const auto& scores = io.call.outputs;
  return {logit_rows(io, {}), scores[0].as<float>(), scores[1].as<float>(), scores[2].as<float>(), peak_scale};
}
ScoreRowsGrad work_of(const ScoresGrad& /*op*/, CallOperands io) {
  return {logit_rows(io, io.out()), io.f32s(2), io.f32s(3), io.f32s(4)};
}

/// The ids index the first dimension of `indexed`.
HeldIds held_ids(const DeviceTensor& ids, const DeviceTensor& indexed, int64_t skipped = -1) {
  return {ids.as<int32_t>(), ids.size(), indexed.origin[0], indexed.shape[0], skipped};
}
Drawing work_of(const Draw& op, CallOperands io) {
  const auto [penalty, temperature, top_k, top_p] = op.sampling;
  return {io.rows(0),
          io.width(0),
          io.width(2),
          penalty,
          temperature,
          top_p,
          top_k,
          io.f32s(0),
          io.ints(1),
          io.ints(2),
          io.call.outputs[0].as<float>(),
          io.call.outputs[1].as<int32_t>()};
}

Lookup work_of(const Embedding& /*op*/, CallOperands io) {
  return {held_ids(io.call.inputs[0], io.call.inputs[1]), io.in(1), io.out(), io.width(1)};
}
LookupGrad work_of(const EmbeddingGrad& op, CallOperands io) {
  return {held_ids(io.call.inputs[0], io.call.outputs[0], op.padding_id), io.in(1), io.accum_input(), io.out(),
          io.width(1)};
}

RoutedRows routed_rows(const DeviceTensor& ids, const DeviceTensor& routed) {
  const int64_t width = routed.shape.back();
  return {held_ids(ids, routed), ids.shape.back(), width == 0 ? 0 : routed.size() / width, width};
}
Dispatching work_of(const Dispatch& /*op*/, CallOperands io) {
  return {routed_rows(io.call.inputs[1], io.call.outputs[0]), io.in(0), io.out()};
}
Combining work_of(const Combine& /*op*/, CallOperands io) {
  return {routed_rows(io.call.inputs[1], io.call.inputs[0]), io.in(0), io.accum_input(), io.out()};
}
RoutedGating work_of(const RoutedGated& op, CallOperands io) {
  return {routed_rows(io.call.inputs[3], io.call.inputs[0]), op.function, io.in(0), io.in(1), io.in(2), io.out()};
}
RoutedGatingGrad work_of(const RoutedGatedGrad& op, CallOperands io) {
  const RoutedRows rows = routed_rows(io.call.inputs[3], io.call.inputs[0]);
  return {rows, op.function, io.in(0), io.in(1), io.in(2), io.in(4), io.out(0), io.out(1), io.out(2)};
}

RouterLogits router_logits(CallOperands io) { return {io.in(0), io.rows(0), io.width(0)}; }
Choosing work_of(const ChooseExperts& op, CallOperands io) {
  return {router_logits(io), op.routing.per_token, op.routing.normalizes, io.out(0), io.call.outputs[1].as<int32_t>()};
}
ChoosingGrad work_of(const ChooseExpertsGrad& op, CallOperands io) {
  return {router_logits(io), op.routing.per_token, op.routing.normalizes, io.ints(1), io.in(2), io.out()};
}
ChoosingByScore work_of(const ChooseByScore& op, CallOperands io) {
  return {op.choice,
          io.rows(0),
          io.width(0),
          io.f32s(0),
          io.f32s(1),
          io.call.outputs[0].as<float>(),
          io.call.outputs[1].as<int32_t>()};
}
ScoreGrad work_of(const ChooseByScoreGrad& op, CallOperands io) {
  return {io.rows(0), op.experts, io.width(0), io.ints(0), io.in(1), io.out()};
}

Balancing balancing(CallOperands io, float scale) {
  return {router_logits(io), io.shape(0)[1], io.in(1), io.in(2), scale};
}
BalanceSum work_of(const BalanceLoss& op, CallOperands io) {
  return {balancing(io, op.scale), io.accum_input(), io.out()};
}
BalancingGrad work_of(const BalanceLossGrad& op, CallOperands io) {
  return {balancing(io, op.scale), io.in(3), io.out()};
}
RouteCounting work_of(const CountRoutes& op, CallOperands io) {
  const int64_t samples = io.shape(0)[0];
  return {io.ints(0),
          samples,
          count_between(io.shape(0), 1, 3),
          {},
          io.out(),
          samples,
          op.experts,
          0,
          io.call.inputs[1].as<float>(),
          io.shape(0)[2]};
}
RouteCounting work_of(const ExpertLoad& op, CallOperands io) {
  return {io.ints(0), 1, io.size(0), io.accum_input(), io.out(), op.table[0], op.table[1], op.layer};
}

template <typename OpType>
Kernel bind_op(Context& context, const OpType& op, CallOperands io) {
  return kernel_of(context, work_of(op, io));
}

Kernel bind_op(Context& context, const Copy& op, CallOperands io) {
  const DeviceTensor &from = io.call.inputs[0], &to = io.call.outputs[0];
  if (has_blocks(from.dtype))
    return kernel_of(context, BlockCoding{from.dtype, from.as<uint8_t>(), io.out(), io.size(0), false});
  if (has_blocks(to.dtype))
    return kernel_of(context, BlockCoding{to.dtype, to.as<uint8_t>(), io.in(0), io.size(0), true});
  return kernel_of(context, work_of(op, io));
}

Kernel bind_op(Context& context, const RopeAngles& op, CallOperands io) {
  const RotationAngles whole{io.ints(0), io.out(), io.size(0), std::ssize(op.frequencies), 0, 0, op.gain};
  return {0, [&context, &op, whole](std::byte*) {
            for (RotationAngles part = whole; part.first < whole.half; part.first += part.count) {
              part.count = std::min(whole.half - part.first, RotationAngles::capacity);
              std::copy_n(&op.frequencies[part.first], part.count, part.frequencies);
              run(part, context.stream);
            }
          }};
}

TokenBox token_box(const Shape& origin, const Shape& shape) {
  const auto narrow = [](int64_t value) { return static_cast<int32_t>(value); };
  return {narrow(origin[0]), narrow(shape[0]), narrow(origin[1]), narrow(shape[1])};
}

TokenExchange token_exchange(const DeviceTensor& ids, const DeviceTensor& slots, const DeviceTensor& rows) {
  return {.ids = ids.as<int32_t>(),
          .ids_box = token_box(ids.origin, ids.shape),
          .per_token = ids.shape[2],
          .slots = floats_of(slots),
          .ranks = slots.shape[0] * slots.shape[1],
          .capacity = slots.shape[2],
          .width = slots.shape[3],
          .most_tokens = 1,
          .rows = floats_of(rows),
          .rows_box = token_box(rows.origin, rows.shape)};
}

std::vector<WantedTokens> wanted_tokens(std::initializer_list<const TokenSets*> lists) {
  std::vector<WantedTokens> sets;
  for (const TokenSets* list : lists) {
    for (const auto& [tokens, first_expert, experts] : *list) {
      sets.push_back(
          {token_box(tokens.origin, tokens.shape), static_cast<int32_t>(first_expert), static_cast<int32_t>(experts)});
    }
  }
  return sets;
}

template <typename Work>
Kernel exchange_kernel(Context& context, Work work, std::initializer_list<const TokenSets*> lists) {
  const std::vector<WantedTokens> sets = wanted_tokens(lists);
  for (const WantedTokens& set : sets) work.most_tokens = std::max<int64_t>(work.most_tokens, set.box.size());
  return {workspace_bytes(work, sets),
          [&context, work, sets](std::byte* workspace) { run(work, sets, workspace, context.stream); }};
}

Kernel bind_op(Context& context, const CountTokens& op, CallOperands io) {
  const DeviceTensor& ids = io.call.inputs[0];
  const Counting work{{.ids = ids.as<int32_t>(),
                       .ids_box = token_box(ids.origin, ids.shape),
                       .per_token = ids.shape[2],
                       .most_tokens = 1},
                      io.call.outputs[0].as<int32_t>()};
  return exchange_kernel(context, work, {&op.outgoing, &op.incoming});
}

Kernel bind_op(Context& context, const PackTokens& op, CallOperands io) {
  const Packing work{token_exchange(io.call.inputs[1], io.call.outputs[0], io.call.inputs[0])};
  return exchange_kernel(context, work, {&op.outgoing});
}

Kernel bind_op(Context& context, const UnpackTokens& op, CallOperands io) {
  const Unpacking work{token_exchange(io.call.inputs[1], io.call.inputs[0], io.call.outputs[0]), io.accum_input()};
  return exchange_kernel(context, work, {&op.incoming});
}

Kernel bind_op(Context& context, const SelectRound& op, CallOperands io) {
  const DeviceTensor& ids = io.call.inputs[0];
  const RoundSelection work{.ids = ids.as<int32_t>(),
                            .ids_box = token_box(ids.origin, ids.shape),
                            .per_token = ids.shape[2],
                            .round = op.is_first ? nullptr : io.call.inputs[1].as<int32_t>(),
                            .choices = op.choices,
                            .capacity = op.capacity,
                            .hosts = std::ssize(op.hosts),
                            .kept = io.call.outputs[0].as<int32_t>(),
                            .slot_ids = io.call.outputs[1].as<int32_t>(),
                            .loads = io.call.outputs[2].as<int32_t>()};
  return {0, [&context, work, owners = wanted_tokens({&op.owners}), hosts = wanted_tokens({&op.hosts})](
                 std::byte* /*workspace*/) { run(work, owners, hosts, context.stream); }};
}

template <typename First, typename... Rest>
std::optional<Kernel> bind_among(Context& context, const KernelCall& call) {
  if (typeid(*call.op) == typeid(First)) return bind_op(context, static_cast<const First&>(*call.op), {call});
  if constexpr (sizeof...(Rest) > 0) return bind_among<Rest...>(context, call);
  return std::nullopt;
}

}  // namespace

std::optional<Kernel> bind_kernel(Context& context, const KernelCall& call) {
  if (const auto* fused = dynamic_cast<const Fused*>(call.op)) {
    if (dynamic_cast<const Linear*>(fused->parts[0].op.get()) != nullptr) return std::nullopt;
    return bind_chain(context, calls_of_parts(*fused, call));
  }
  return bind_among<Fill, Copy, Add, Map, AddBias, Dropout, Activate, ActivateGrad, Gated, GatedGrad, Rope, RopeAngles,
                    AdamW, Slice, Broadcast, RandomNormal, SumSquares, Sum, RmsNorm, LayerNorm, NormInputGrad,
                    NormWeightGrad, Scores, ScoresGrad, Embedding, EmbeddingGrad, Dispatch, Combine, RoutedGated,
                    RoutedGatedGrad, ChooseExperts, ChooseExpertsGrad, ChooseByScore, ChooseByScoreGrad, Transpose,
                    BalanceLoss, BalanceLossGrad, CountRoutes, ExpertLoad, CountTokens, PackTokens, UnpackTokens,
                    SelectRound, Draw>(context, call);
}

}  // namespace weft::cuda

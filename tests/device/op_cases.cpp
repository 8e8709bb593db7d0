#include "device/op_cases.h"

#include <numeric>

#include "weft/base/random.h"
#include "weft/ops/activation.h"
#include "weft/ops/adamw.h"
#include "weft/ops/attention.h"
#include "weft/ops/convolution.h"
#include "weft/ops/divergence.h"
#include "weft/ops/draw.h"
#include "weft/ops/embedding.h"
#include "weft/ops/experts.h"
#include "weft/ops/fill.h"
#include "weft/ops/linear.h"
#include "weft/ops/loss.h"
#include "weft/ops/map.h"
#include "weft/ops/norm.h"
#include "weft/ops/packing.h"
#include "weft/ops/recurrence.h"
#include "weft/ops/reduce.h"
#include "weft/ops/rope.h"
#include "weft/ops/routing.h"
#include "weft/ops/slice.h"

namespace weft {
namespace {

using Build = decltype(OpCase::build);
using CaseInputs = std::vector<CaseInput>;

Build of_op(const std::shared_ptr<const Op>& op) {
  return [op](Graph& graph, const std::vector<Tensor>& inputs) { return graph.add(op, inputs)[0]; };
}
template <typename OpType>
Build of(OpType op) {
  return of_op(std::make_shared<OpType>(std::move(op)));
}
Tensor split_loss(Graph& /*graph*/, const std::vector<Tensor>& in) { return cross_entropy(in[0], in[1], in[2]); }
/// Each token's gradient differs, and so do those of its two results.
Tensor scored_tokens(Graph& /*graph*/, const std::vector<Tensor>& in) {
  const TokenLogProbs tokens = token_log_probs(in[0], in[1], in[2], in[3]);
  return tokens.log_probs + tokens.lse * 0.3;
}

Tensor split_divergence(Graph& /*graph*/, const std::vector<Tensor>& in) {
  return LinearDivergence({1.5F, 66}).expand(in)[0];
}

/// A variable is differentiated for, and a constant is not.
CaseInput var(Shape shape, double low = -1, double high = 1) {
  return {{DType::f32, std::move(shape)}, low, high, true};
}
CaseInput positive(Shape shape) { return {{DType::f32, std::move(shape)}, 0.5, 2, true}; }
CaseInput constant(Shape shape, double low = -1, double high = 1) {
  return {{DType::f32, std::move(shape)}, low, high};
}
CaseInput ids(Shape shape, double end) { return {{DType::i32, std::move(shape)}, 0, end}; }
CaseInput listed(DType dtype, Shape shape, std::vector<double> values) {
  return {.type = {dtype, std::move(shape)}, .listed = std::move(values)};
}

/// The ordinals from `first` to `last` of each run.
using OrdinalRuns = std::vector<std::pair<int, int>>;

/// Queries and keys are some tokens of `b` samples. In the first sample a document starts every `document` tokens, and
/// in each later one a token later.
CaseInputs attending(int64_t b, const OrdinalRuns& queries, const OrdinalRuns& keys, int64_t k, int64_t g, int64_t d,
                     int document = 1 << 20) {
  std::vector<double> ordinals, positions, key_ordinals;
  for (int sample = 0; sample < b; ++sample) {
    for (const auto& [first, last] : queries) {
      for (int ordinal = first; ordinal <= last; ++ordinal) {
        ordinals.push_back(ordinal);
        positions.push_back((ordinal - 1) % (document + sample));
      }
    }
    for (const auto& [first, last] : keys) {
      for (int ordinal = first; ordinal <= last; ++ordinal) key_ordinals.push_back(ordinal);
    }
  }
  const int64_t s = std::ssize(ordinals) / b, t = std::ssize(key_ordinals) / b;
  return {var({b, s, k, g, d}, -2, 2),
          var({b, t, k, d}, -2, 2),
          var({b, t, k, d}),
          listed(DType::i32, {b, s}, ordinals),
          listed(DType::i32, {b, s}, positions),
          ids({b, s}, 1e9),
          listed(DType::i32, {b, t}, key_ordinals)};
}
CaseInputs qkv(int64_t b, int s, int64_t k, int64_t g, int64_t d, int document = 1 << 20) {
  return attending(b, {{1, s}}, {{1, s}}, k, g, d, document);
}
CaseInputs resumed(CaseInputs inputs) {
  for (CaseInput& input : inputs) input.differentiated = false;
  const Shape q = inputs[0].type.shape;
  inputs.insert(inputs.end(), {constant(q), constant({q[0], q[2], q[3], q[1]}, 0, 5)});
  return inputs;
}
CaseInputs keyed(const Shape& shape) { return {var(shape), ids(Shape(shape.begin(), shape.end() - 1), 1e9)}; }
/// One sequence for each sample, from place 1 on. A position of -1 is padding.
CaseInputs cached(int64_t b, int64_t k, int64_t g, int64_t d, int64_t t, std::vector<double> positions) {
  const int64_t s = std::ssize(positions) / b;
  std::vector<double> places;
  for (double& position : positions) {
    places.push_back(position < 0 ? -1 : position + 1);
    position = std::max(0.0, position);
  }
  return {constant({b, s, k, g, d}),
          constant({b, s, k, d}),
          constant({b, s, k, d}),
          constant({b, k, t + 1, d}),
          constant({b, k, t + 1, d}),
          listed(DType::i32, {b, s}, positions),
          listed(DType::i32, {b, s}, places),
          ids({b, s}, 1),
          ids({b, s}, 1)};
}
/// Three sequences and padding. Two share a prompt, and the window of 9 has left that of the last behind.
CaseInputs decoding(int64_t g) {
  CaseInputs inputs = cached(1, 2, g, 20, 60, {7, 12, 0, 15});
  inputs[6].listed = {22, 37, -1, 52};
  inputs[7] = listed(DType::i32, {1, 4}, {2, 2, 0, 10});
  inputs[8] = listed(DType::i32, {1, 4}, {6, 6, 0, 3});
  return inputs;
}
CaseInputs drawing(int64_t rows, int64_t vocabulary) {
  CaseInput seen = ids({rows, 9}, static_cast<double>(vocabulary));
  seen.low = -1;
  return {constant({rows, vocabulary}, -4, 4), ids({rows}, 1e9), seen};
}
std::vector<double> counting(double first, size_t count) {
  std::vector<double> numbers(count);
  for (double& number : numbers) number = first++;
  return numbers;
}
CaseInputs head(int64_t rows, int64_t width, int64_t vocabulary, double spread = 1) {
  return {var({rows, width}, -spread, spread), var({vocabulary, width}), ids({rows}, static_cast<double>(vocabulary)),
          constant({rows}, 0, 1)};
}
/// A student's x and head, a teacher's, and weights of which some are 0.
CaseInputs two_heads(int64_t rows, int64_t width, int64_t teacher_width, int64_t vocabulary, double spread = 1) {
  std::vector<double> weights;
  for (int64_t row = 0; row < rows; ++row)
    weights.push_back(row % 7 == 1 ? 0 : 0.25 * static_cast<double>(1 + row % 3));
  return {var({rows, width}, -spread, spread), var({vocabulary, width}),
          constant({rows, teacher_width}, -spread, spread), constant({vocabulary, teacher_width}),
          listed(DType::f32, {rows}, weights)};
}
CaseInputs with_masked_rows(CaseInputs inputs) {
  for (int64_t row = 0; row < inputs[3].type.shape[0]; ++row) inputs[3].listed.push_back(row % 3 == 1 ? 0 : 0.5);
  return inputs;
}
CaseInputs frozen_head(CaseInputs inputs) {
  inputs[1].differentiated = false;
  return inputs;
}
CaseInputs optimizer(int64_t size, double squared_norm) {
  return {constant({size}),
          constant({size}),
          constant({size}, 0.01, 1),
          constant({size}),
          listed(DType::f32, {3}, {0.5, 0.19, 0.0975}),
          listed(DType::f32, {}, {squared_norm})};
}

/// Each token's k distinct experts, drawn from the first `busy` ones.
CaseInput choices(int64_t b, int64_t s, int64_t k, int64_t busy) {
  std::vector<double> pool(busy), chosen;
  std::iota(pool.begin(), pool.end(), 0);
  for (int64_t i = 0; i < b * s * k; ++i) {
    std::swap(pool[i % k], pool[i % k + random_bits(3, i) % (busy - i % k)]);
    chosen.push_back(pool[i % k]);
  }
  return listed(DType::i32, {b, s, k}, chosen);
}
CaseInput expert_rows(Shape shape, int64_t k) { return {{DType::f32, std::move(shape), k}, -2, 2, true}; }
CaseInputs grouped(int64_t x, int64_t b, int64_t s, int64_t k, int64_t busy, int64_t in, Shape matrix) {
  return {expert_rows({x, b, s, in}, k), var({x, matrix[0], matrix[1]}), choices(b, s, k, busy)};
}
CaseInputs gated_rows(int64_t x, int64_t b, int64_t s, int64_t k, int64_t n) {
  return {expert_rows({x, b, s, n}, k), expert_rows({x, b, s, n}, k), var({b, s, k}, 0, 1), choices(b, s, k, x)};
}

/// In the first sample a document starts every `document` tokens, and in each later one a token later. The first token
/// has the position `first`.
CaseInput positions(int64_t b, int64_t s, int64_t document, int64_t first = 0) {
  std::vector<double> all;
  for (int64_t i = 0; i < b * s; ++i) all.push_back(static_cast<double>((first + i % s) % (document + i / s)));
  return listed(DType::i32, {b, s}, all);
}

/// The table cuts a factor after a third, so a run ends there.
TokenRuns three_runs(int64_t s) { return {{0, s / 3}, {s - 1, 1}, {s / 3, s - s / 3 - 1}}; }

OpCase recurrence_case(const std::string& name, WriteRule rule, RecurrenceForm form, const Shape& v, int64_t d,
                       int64_t document = 1 << 20, bool model_sized = false) {
  const int64_t b = v[0], s = v[1];
  const Shape keys = {b, s, v[2], d}, gates = {b, s, v[2], v[3]};
  const double spread = 1.5 / std::sqrt(d);
  const bool is_whole = form == RecurrenceForm::whole;
  CaseInputs inputs = {var(keys, -spread, spread), var(v), var(gates, -0.1, 0), var(gates, 0, 1),
                       positions(b, s, document, is_whole ? 0 : 1)};
  if (form != RecurrenceForm::states) inputs.push_back(var(keys));
  if (!is_whole)
    inputs.push_back((form == RecurrenceForm::resumed ? var : constant)({b, 3, v[2], v[3], d, v[4]}, -1, 1));
  return {"recurrence/" + name, of(Recurrence(rule, form, is_whole ? TokenRuns() : three_runs(s))), inputs,
          model_sized};
}

Tensor capped_with_sinks(Graph& /*graph*/, const std::vector<Tensor>& in) {
  return attention(in[0], in[1], in[2], {in[3], in[4], in[5]}, {.scale = 0.4f, .window = 40, .cap = 1.5f}, in[7]);
}

CaseInputs with_sinks(CaseInputs inputs) {
  inputs.push_back(var({inputs[0].type.shape[2], inputs[0].type.shape[3]}, 0, 3));
  return inputs;
}

std::vector<double> falling_frequencies(int count) {
  std::vector<double> frequencies;
  for (int i = 1; i <= count; ++i) frequencies.push_back(1.0 / i);
  return frequencies;
}

std::vector<OpCase> make_cases() {
  using enum Activation;
  using enum WeightOrder;
  constexpr bool model_sized = true;
  const TokenSets to_hosts = {{{{0, 0}, {2, 9}}, 0, 3}, {{{0, 0}, {2, 9}}, 3, 2}, {{{0, 0}, {2, 9}}, 5, 1}};
  const TokenSets from_owners = {{{{0, 0}, {2, 9}}, 0, 3}, {{{0, 9}, {2, 8}}, 0, 3}, {{{2, 0}, {0, 17}}, 0, 3}};
  TokenSets to_many_hosts;
  for (int64_t expert = 0; expert < 67; ++expert) to_many_hosts.push_back({{{0, 0}, {2, 2}}, expert, 1});
  // Sizes are chosen to leave partial vectors, tiles and blocks, and to make several tasks.
  return {
      {"linear", of(Linear(1, out_in)), {var({2, 19, 37}), var({83, 37})}},
      {"linear/in_out", of(Linear(2, in_out)), {var({53, 3, 7}), var({3, 7, 5, 9})}},
      {"linear/blocks", of(Linear(1, out_in)), {var({21, 601}), var({299, 601})}},
      {"linear/one_row", of(Linear(1, out_in)), {var({1, 1101}), var({45, 1101})}},
      {"linear/three_rows", of(Linear(1, in_out)), {var({3, 43}), var({43, 70})}},
      {"linear/smol_q", of(Linear(1, out_in)), {var({1024, 576}), var({576, 576})}, model_sized},
      {"linear/smol_up", of(Linear(1, out_in)), {var({1024, 576}), var({1536, 576})}, model_sized},
      {"linear/gpt2_token", of(Linear(1, in_out)), {constant({1, 768}), constant({768, 3072})}, model_sized},

      {"attention", of(Attention({0.3f})), qkv(2, 45, 2, 3, 10)},
      {"attention/one_token", of(Attention({0.3f})), qkv(1, 1, 1, 1, 3)},
      {"attention/long", of(Attention({0.4f})), qkv(1, 233, 1, 2, 8)},
      {"attention/long_chunks", of(Attention({0.5f})), qkv(3, 161, 3, 1, 2)},
      {"attention/wide_heads", of(Attention({0.1f})), qkv(1, 70, 1, 1, 83)},
      {"attention/sharp", of(Attention({8})), qkv(1, 100, 1, 1, 8)},
      {"attention/dropout", of(Attention({0.3f, 0, {0.25f, 7}})), qkv(2, 101, 2, 2, 4)},
      {"attention/window", of(Attention({0.4f, 11})), qkv(1, 233, 1, 2, 8)},
      {"attention/wide_window", of(Attention({0.4f, 130})), qkv(1, 300, 1, 1, 4)},
      {"attention/documents", of(Attention({0.4f, 50})), qkv(2, 233, 1, 1, 4, 70)},
      {"attention/zig_zag", of(Attention({0.4f, 0, {0.25f, 7}})),
       attending(2, {{41, 80}, {161, 201}}, {{1, 40}, {202, 241}, {41, 80}, {161, 201}, {81, 160}, {0, 0}}, 1, 2, 4,
                 190)},
      {"attention/resumed", of(AttentionResumed({0.4f})),
       resumed(attending(2, {{1, 70}, {211, 280}}, {{71, 210}, {0, 0}}, 2, 1, 4))},
      {"attention/known_causal", of(Attention({.scale = 0.3f, .known = KnownMask::causal})), qkv(2, 28, 2, 2, 8)},
      {"attention/known_early_keys", of(Attention({.scale = 0.3f, .known = KnownMask::early_keys})),
       attending(2, {{11, 20}, {41, 50}}, {{1, 10}, {51, 60}}, 2, 1, 16)},
      {"attention/known_late_queries", of(AttentionResumed({.scale = 0.3f, .known = KnownMask::late_queries})),
       resumed(attending(2, {{1, 12}, {37, 48}}, {{13, 36}}, 1, 2, 8))},
      {"attention/cap_and_sinks", capped_with_sinks, with_sinks(qkv(2, 71, 2, 2, 6))},
      {"attention/tiny", of(Attention({0.18f})), qkv(4, 256, 4, 2, 32), model_sized},
      {"attention/smol", of(Attention({0.125f})), qkv(4, 256, 3, 3, 64), model_sized},
      {"attention/gpt2_causal", of(Attention({.scale = 0.125f, .known = KnownMask::causal})), qkv(2, 1024, 12, 1, 64),
       model_sized},
      {"attention/gpt2_dropout", of(Attention({0.125f, 0, {0.1f, 7}, KnownMask::causal})), qkv(2, 1024, 12, 1, 64),
       model_sized},
      {"attention/qwen_documents", of(Attention({.scale = 0.09f, .known = KnownMask::documents})),
       qkv(1, 2048, 1, 7, 128, 300), model_sized},
      {"attention/mistral_window", of(Attention({.scale = 0.09f, .window = 512, .known = KnownMask::causal})),
       qkv(1, 2048, 1, 4, 128), model_sized},
      {"attention/8192", of(Attention({0.18f})), qkv(1, 8192, 1, 2, 32), model_sized},
      {"attention/8192_in_documents", of(Attention({0.18f})), qkv(1, 8192, 1, 2, 32, 512), model_sized},
      {"cached_attention/window", of(CachedAttention({0.3f, 3}, true)), cached(1, 2, 3, 10, 9, {0, 1, 2, 3, 4})},
      {"cached_attention/prompt", of(CachedAttention({0.3f}, true)), cached(1, 2, 3, 10, 9, {0, 1, 2, 3, 4})},
      {"cached_attention/tiles", of(CachedAttention({0.3f}, true)), cached(1, 2, 2, 10, 190, counting(101, 75))},
      {"cached_attention/window_tiles", of(CachedAttention({0.3f, 110}, true)),
       cached(2, 1, 2, 6, 270, counting(90, 140))},
      {"cached_attention/padded_tiles", of(CachedAttention({0.3f}, true)), cached(1, 1, 2, 10, 30, counting(-70, 90))},
      {"cached_attention/rows", of(CachedAttention({0.3f})), decoding(3)},
      {"cached_attention/window_rows", of(CachedAttention({0.3f, 9})), decoding(10)},
      {"draw", of(Draw({})), drawing(9, 1100)},
      {"draw/greedy", of(Draw({1.5, 0})), drawing(9, 11)},
      {"draw/top_k", of(Draw({1, 3, 5})), drawing(9, 70)},
      {"draw/top_p", of(Draw({1.2, 1.5, 0, 0.4})), drawing(9, 300)},
      {"draw/both_limits", of(Draw({1, 2, 20, 0.6})), drawing(9, 70)},
      {"cached_attention/token", of(CachedAttention({0.3f}, true)), cached(2, 3, 1, 20, 40, {39, 17})},
      {"cached_attention/capped", of(CachedAttention({.scale = 0.9f, .cap = 0.7f}, true)),
       cached(1, 2, 3, 10, 9, {0, 1, 2, 3, 4})},
      {"cached_attention/capped_tiles", of(CachedAttention({.scale = 0.9f, .cap = 0.7f}, true)),
       cached(1, 1, 2, 10, 30, counting(9, 21))},
      {"convolution", of(Convolution()), {var({2, 75, 3, 13}), var({4, 3, 13}), positions(2, 75, 9)}},
      {"convolution/runs",
       of(Convolution(three_runs(9))),
       {var({2, 9, 24}), var({3, 24}), positions(2, 9, 7, 1), var({2, 6, 24})}},
      {"convolution/qwen",
       of(Convolution()),
       {var({1, 1024, 16, 128}), var({4, 16, 128}), positions(1, 1024, 1024)},
       model_sized},
      {"pick_tokens", of(PickTokens({-1, 2, 8, 2, 5}, 9)), {var({2, 9, 3, 4})}},
      recurrence_case("delta", WriteRule::delta, RecurrenceForm::whole, {1, 141, 1, 2, 7}, 5),
      recurrence_case("add", WriteRule::add, RecurrenceForm::whole, {1, 70, 2, 1, 3}, 6),
      recurrence_case("documents", WriteRule::delta, RecurrenceForm::whole, {2, 67, 1, 1, 4}, 3, 32),
      recurrence_case("wide", WriteRule::delta, RecurrenceForm::whole, {1, 19, 1, 1, 70}, 67),
      recurrence_case("beyond_shared_memory", WriteRule::add, RecurrenceForm::whole, {1, 2, 1, 1, 260}, 97),
      recurrence_case("resumed", WriteRule::delta, RecurrenceForm::resumed, {2, 12, 1, 2, 5}, 4, 5),
      recurrence_case("states", WriteRule::delta, RecurrenceForm::states, {1, 102, 1, 1, 5}, 4),
      recurrence_case("added_states", WriteRule::add, RecurrenceForm::states, {2, 9, 2, 1, 3}, 4, 7),
      recurrence_case("qwen", WriteRule::delta, RecurrenceForm::whole, {1, 1024, 8, 2, 128}, 128, 1024, model_sized),
      recurrence_case("granite", WriteRule::add, RecurrenceForm::whole, {1, 1024, 1, 24, 64}, 128, 1024, model_sized),
      {"cached_attention/gpt2", of(CachedAttention({0.125f}, true)), cached(1, 12, 1, 64, 1024, {1000}), model_sized},

      {"fused_loss", of(LinearCrossEntropy{}), head(23, 19, 257)},
      {"fused_loss/chunks", of(LinearCrossEntropy{}), head(1031, 5, 19)},
      {"fused_loss/frozen_head", of(LinearCrossEntropy{}), frozen_head(head(531, 7, 33))},
      {"fused_loss/large_logits", of(LinearCrossEntropy{}), head(9, 8, 1100, 40)},
      {"fused_loss/z", of(LinearCrossEntropy(0.1F)), with_masked_rows(head(23, 19, 70))},
      {"fused_loss/log_probs", scored_tokens, with_masked_rows(head(23, 19, 257))},
      {"fused_loss/log_probs_in_chunks", scored_tokens, frozen_head(head(531, 7, 33))},
      {"fused_loss/large_log_probs", scored_tokens, with_masked_rows(head(9, 8, 130, 40))},
      {"fused_loss/tiny", of(LinearCrossEntropy{}), head(1024, 256, 4096, 0.1), model_sized},
      {"fused_loss/smol", of(LinearCrossEntropy{}), head(512, 576, 49152, 0.1), model_sized},
      {"fused_loss/divergence", of(LinearDivergence({})), two_heads(23, 9, 19, 257)},
      {"fused_loss/divergence_chunks", of(LinearDivergence({0.7F})), frozen_head(two_heads(631, 7, 3, 19))},
      {"fused_loss/divergence_padded_teacher", of(LinearDivergence({2, 1000})), two_heads(9, 8, 5, 1100, 20)},
      {"fused_loss/divergence_split", split_divergence, two_heads(23, 9, 19, 70)},
      {"split_loss", split_loss, {var({3, 7, 1100}, -9, 9), ids({3, 7}, 1100), constant({3, 7}, 0, 1)}},

      {"rms_norm", of(RmsNorm(1e-2f)), {var({3, 91, 83}), var({83})}},
      {"layer_norm", of(LayerNorm(1e-2f)), {var({3, 91, 83}, 2, 4), var({83}), var({83})}},
      {"rms_norm/all_heads", of(RmsNorm(1e-2f, 2)), {var({2, 9, 3, 8}), var({3, 8})}},
      {"rms_norm/smol", of(RmsNorm(1e-5f)), {var({1024, 576}), var({576})}, model_sized},
      {"layer_norm/gpt2", of(LayerNorm(1e-5f)), {var({1024, 768}), var({768}), var({768})}, model_sized},

      {"rope_angles", of(RopeAngles({1, 0.37, 1e-4})), {ids({2, 50}, 100'000)}},
      {"rope", of(Rope(false)), {var({2, 45, 2, 3, 38}), constant({2, 45, 38})}},
      {"rope_angles/gain", of(RopeAngles({1, 0.37}, {1.2, 0.1, 300})), {ids({2, 50}, 2000)}},
      {"rope/partial", of(Rope(false, {8})), {var({2, 5, 3, 32}), constant({2, 5, 16})}},
      {"rope/adjacent", of(Rope(false, {3, true})), {var({2, 5, 3, 15}), constant({2, 5, 10})}},
      {"rope/smol", of(Rope(false)), {var({4, 256, 3, 3, 64}), constant({4, 256, 64})}, model_sized},

      {"silu", of(Activate(silu)), {var({7, 2477}, -9, 9)}},
      {"silu/huge", of(Activate(silu)), {var({99}, -300, 300)}},
      {"gelu", of(Activate(gelu)), {var({999}, -7, 7)}},
      {"gelu_tanh", of(Activate(gelu_tanh)), {var({999}, -7, 7)}},
      {"relu", of(Activate(relu)), {var({99})}},
      {"squared_relu", of(Activate(squared_relu)), {var({333}, -3, 3)}},
      {"clamped_silu", of(Gated(clamped_silu)), {var({333}, -12, 12), var({333})}},
      {"gated", of(Gated(silu)), {var({7, 2477}, -5, 5), var({7, 2477})}},
      {"gated/smol", of(Gated(silu)), {var({1024, 1536}), var({1024, 1536})}, model_sized},
      {"gelu_tanh/gpt2", of(Activate(gelu_tanh)), {var({1024, 3072})}, model_sized},

      {"embedding", of(Embedding()), {ids({3, 150}, 29), var({29, 41})}},
      {"embedding_grad/padding", of(EmbeddingGrad(7, 4)), {ids({50}, 7), constant({50, 5})}},
      {"dropout", of(Dropout({0.3f, 5})), keyed({3, 5, 31, 43})},
      {"dropout/one_row", of(Dropout({0.5f, 5})), keyed({20})},
      {"dropout/gpt2", of(Dropout({0.1f, 5})), keyed({4, 256, 768}), model_sized},

      {"choose_experts", of(ChooseExperts({3, false})), {var({2, 45, 19}, -4, 4)}},
      {"choose_experts/normalized", of(ChooseExperts({2, true})), {var({3, 1201, 5}, -4, 4)}},
      {"choose_experts/ties", of(ChooseExperts({2, true})), {listed(DType::f32, {2, 4}, {1, 1, 1, 1, 0, 2, 3, 2})}},
      {"choose_experts/mixtral", of(ChooseExperts({2, true})), {var({8, 256, 8})}, model_sized},
      {"choose_by_score", of(ChooseByScore({3, 4, 2})), {var({2, 45, 12}, 0, 1), constant({12}, -0.3, 0.3)}},
      {"choose_by_score/one_group", of(ChooseByScore({2})), {var({150, 5}, 0, 1), constant({5})}},
      {"count_routes", of(CountRoutes(7)), {choices(3, 11, 2, 6), constant({3, 11}, 0, 2)}},
      {"expert_load", of(ExpertLoad({3, 7}, 1)), {choices(3, 11, 2, 6)}},
      {"balance_loss",
       of(BalanceLoss(0.3f)),
       {var({3, 31, 7}, -4, 4), constant({3, 7}, 0, 9), constant({3, 31}, 0, 1)}},
      {"dispatch", of(Dispatch(5)), {var({3, 61, 83}), choices(3, 61, 2, 5)}},
      {"combine", of(Combine{}), {expert_rows({7, 2, 9, 19}, 3), choices(2, 9, 3, 6)}},
      {"grouped_linear", of(GroupedLinear(out_in)), grouped(5, 3, 47, 2, 4, 19, {53, 19})},
      {"grouped_linear/one_busy", of(GroupedLinear(in_out)), grouped(3, 1, 211, 1, 1, 7, {7, 5})},
      {"grouped_linear/in_pieces", of(GroupedLinear(out_in)), grouped(6, 1, 151, 1, 2, 7, {101, 7})},
      {"grouped_linear/one_token", of(GroupedLinear(out_in)), grouped(4, 1, 1, 2, 4, 37, {21, 37})},
      {"grouped_linear/mixtral", of(GroupedLinear(out_in)), grouped(8, 8, 256, 2, 8, 256, {512, 256}), model_sized},
      {"routed_gated", of(RoutedGated(silu)), gated_rows(4, 3, 41, 2, 83)},
      {"routed_gated/mixtral", of(RoutedGated(silu)), gated_rows(8, 8, 256, 2, 512), model_sized},
      {"count_tokens", of(CountTokens(to_hosts, from_owners, 1)), {choices(2, 17, 2, 5)}},
      {"pack_tokens/owner", of(PackTokens(to_hosts, 1, 18)), {constant({2, 9, 2001}), choices(2, 17, 2, 5)}},
      {"pack_tokens/host", of(PackTokens(from_owners, 1, 18)), {constant({2, 17, 5}), choices(2, 17, 2, 5)}},
      {"select_round/first", of(SelectRound(from_owners, to_hosts, 7, 7, true)), {choices(2, 17, 2, 7)}},
      {"select_round/second",
       of(SelectRound(from_owners, to_hosts, 7, 7, false)),
       {choices(2, 17, 3, 5), listed(DType::i32, {}, {1})}},
      {"unpack_tokens/owner", of(UnpackTokens(to_hosts, {2, 9})), {constant({3, 1, 18, 2001}), choices(2, 17, 2, 5)}},
      {"unpack_tokens/host", of(UnpackTokens(from_owners, {2, 17})), {constant({3, 1, 18, 5}), choices(2, 17, 2, 5)}},

      {"adamw/clipped", of(AdamW({.weight_decay = 0.1, .clip = 1})), optimizer(17'001, 9)},
      {"adamw/below_clip", of(AdamW({.epsilon = 0.1, .clip = 1})), optimizer(33, 0.25)},
      {"adamw/no_clip", of(AdamW({.beta1 = 0.8, .beta2 = 0.999})), optimizer(33, 9)},
      {"adamw/tiny", of(AdamW({.weight_decay = 0.1, .clip = 1})), optimizer(5'000'000, 9), model_sized},
      {"sum_squares", of(SumSquares{}), {constant({3, 11'003})}},
      {"sum_squares/tiny", of(SumSquares{}), {constant({5'000'000})}, model_sized},

      {"copy", of(Copy{}), {constant({17'001})}},
      {"add", of(Add{}), {var({3, 5701}), var({3, 5701})}},
      {"map/multiply", of(Map(Function::multiply, {2, 2})), {var({3, 5701}), var({3, 5701})}},
      {"map/divide_by_rows", of(Map(Function::divide, {3, 1})), {var({3, 4, 37}), positive({3})}},
      {"map/subtract_from_scalar", of(Map(Function::subtract, {0, 2})), {var({}), var({5, 24})}},
      {"map/maximum", of(Map(Function::maximum, {1, 1})), {var({41}), var({41})}},
      {"map/select",
       of(Map(Function::select, {1, 2, 2})),
       {{.type = {DType::f32, {3}}, .listed = {1, 0, -2}}, var({3, 19}), var({3, 19})}},
      {"map/scale", of(Map(Function::scale, {1}, -1.5)), {var({41})}},
      {"map/shift", of(Map(Function::shift, {1}, 3)), {var({41})}},
      {"map/exp", of(Map(Function::exp, {1})), {var({41})}},
      {"map/log", of(Map(Function::log, {1})), {positive({41})}},
      {"map/sqrt", of(Map(Function::sqrt, {1})), {positive({41})}},
      {"map/tanh", of(Map(Function::tanh, {1})), {{{DType::f32, {410}}, -12, 12, true}}},
      {"map/sigmoid", of(Map(Function::sigmoid, {1})), {{{DType::f32, {410}}, -120, 120, true}}},
      {"map/softplus", of(Map(Function::softplus, {1})), {var({410}, -110, 110)}},
      {"map/clamp", of(Map(Function::clamp, {1}, 0.5)), {var({41})}},
      {"map/is_finite", of(Map(Function::is_finite, {1})), {constant({41})}},
      {"batched_matmul", of(BatchedMatmul(2, 1, Transposed::neither)), {var({2, 3, 5, 7}), var({2, 3, 7, 9})}},
      {"batched_matmul/first", of(BatchedMatmul(1, 2, Transposed::first)), {var({3, 2, 4, 5}), var({3, 2, 4, 16})}},
      {"batched_matmul/second", of(BatchedMatmul(1, 1, Transposed::second)), {var({2, 3, 4, 8}), var({2, 17, 8})}},
      {"add_bias", of(AddBias(2)), {var({2, 135, 3, 23}), var({3, 23})}},
      {"sum", of(Sum(1, 2)), {var({3, 10, 15, 37})}},
      {"sum/to_scalar", of(Sum(0, 1)), {var({70})}},
      {"broadcast", of(Broadcast(1, {2, 5})), {var({3, 19})}},
      {"slice", of(Slice({{0, 2, -3}, {3, 4, 25}})), {var({3, 7, 19})}},
      {"sum/last", of(Sum(2, 1)), {var({3, 50, 37})}},
      {"transpose", of(Transpose(1, 2)), {var({2, 3, 7, 19})}},
      {"slice/ids", of(Slice({{4}, {9}})), {ids({11}, 100)}},
      {"fill", of(Fill({3, 5701}, 2.5f)), {}},
      {"random_normal", of(RandomNormal({5, 7, 501}, 0.02f, 11)), {}},

      // A GPU has other paths for rows of whole packs of 8, and for sizes beyond one block, digit or launch.
      {"rms_norm/packs", of(RmsNorm(1e-2f)), {var({5, 768}), var({768})}},
      {"layer_norm/long_packs", of(LayerNorm(1e-2f)), {var({2, 8208}, 2, 4), var({8208}), var({8208})}},
      {"layer_norm/long", of(LayerNorm(1e-2f)), {var({2, 1031}, 2, 4), var({1031}), var({1031})}},
      {"rope/packs", of(Rope(false)), {var({2, 3, 2, 48}), constant({2, 3, 48})}},
      {"rope_angles/many", of(RopeAngles(falling_frequencies(131))), {ids({3}, 100'000)}},
      {"dropout/packs", of(Dropout({0.3f, 5})), keyed({5, 48})},
      {"add_bias/packs", of(AddBias(1)), {var({150, 72}), var({72})}},
      {"sum/few_rows", of(Sum(1, 1)), {var({2, 3, 600})}},
      {"broadcast/packs", of(Broadcast(1, {3})), {var({2, 24})}},
      {"slice/packs", of(Slice({{-1, 1, 0, 8}, {3, 2, 2, 24}})), {var({3, 4, 2, 24})}},
      {"slice/whole_rows", of(Slice({{2, 0, 0}, {6, 2, 4}})), {var({7, 2, 4})}},
      {"embedding/frequent_ids", of(Embedding()), {ids({500}, 3), var({3, 24})}},
      {"embedding/many_tokens", of(Embedding()), {ids({16'500}, 300), var({300, 1})}},
      {"embedding/many_ids", of(Embedding()), {listed(DType::i32, {4}, {65'539, 3, 259, 3}), var({65'540, 1})}},
      {"split_loss/odd", split_loss, {var({9, 21}, -9, 9), ids({9}, 21), constant({9}, 0, 1)}},
      {"choose_experts/many", of(ChooseExperts({8, true})), {var({5, 300}, -4, 4)}},
      {"balance_loss/many", of(BalanceLoss(0.3f)), {var({2, 3, 70}), constant({2, 70}, 0, 9), constant({2, 3}, 0, 1)}},
      {"dispatch/packs", of(Dispatch(5)), {var({2, 7, 24}), choices(2, 7, 2, 5)}},
      {"routed_gated/packs", of(RoutedGated(gelu)), gated_rows(3, 1, 3, 2, 600)},
      {"pack_tokens/many_ranks", of(PackTokens(to_many_hosts, 1, 4)), {constant({2, 2, 16}), choices(2, 2, 8, 67)}},
      {"unpack_tokens/many_ranks",
       of(UnpackTokens(to_many_hosts, {2, 2})),
       {constant({67, 1, 4, 16}), choices(2, 2, 8, 67)}},
      {"select_round/many_ranks",
       of(SelectRound({{{{0, 0}, {2, 2}}, 65, 1}}, to_many_hosts, 1, 1, true)),
       {choices(2, 2, 60, 67)}},
      {"select_round/many_tokens",
       of(SelectRound({{{{0, 0}, {1, 1100}}, 0, 2}}, {{{{0, 0}, {1, 1100}}, 0, 2}, {{{0, 0}, {1, 1100}}, 2, 1}}, 750,
                      750, false)),
       {choices(1, 1100, 2, 3), listed(DType::i32, {}, {1})}},
      {"count_tokens/many_ranks", of(CountTokens(to_many_hosts, to_many_hosts, 1)), {choices(2, 2, 8, 67)}},
      {"count_tokens/many_tokens",
       of(CountTokens({{{{0, 0}, {1, 1100}}, 1, 1}}, {{{{0, 0}, {1, 1100}}, 0, 1}}, 1)),
       {choices(1, 1100, 1, 3)}},
      {"pack_tokens/many_tokens",
       of(PackTokens({{{{0, 0}, {1, 1100}}, 1, 1}}, 1, 1100)),
       {constant({1, 1100, 2}), choices(1, 1100, 1, 3)}},
  };
}

}  // namespace

const std::vector<OpCase>& op_cases() {
  static const std::vector<OpCase> cases = make_cases();
  return cases;
}

}  // namespace weft

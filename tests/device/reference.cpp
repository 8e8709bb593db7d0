#include "device/reference.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>
#include <set>

#include "weft/base/error.h"
#include "weft/device/rng.h"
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

/// A call's values. Outputs start as zeros.
struct Arrays {
  const HostTensors& inputs;
  HostTensors& outputs;

  const double* in(size_t index) const { return inputs[index].values.data(); }
  double* out(size_t index = 0) const { return outputs[index].values.data(); }
  const Shape& shape(size_t input) const { return inputs[input].shape(); }
  int64_t size(size_t input) const { return std::ssize(inputs[input].values); }
  int64_t id(size_t input, int64_t index) const { return static_cast<int64_t>(in(input)[index]); }

  template <typename Element>
  void each(const Element& element) const {
    for (int64_t i = 0; i < std::ssize(outputs[0].values); ++i) out()[i] = element(i);
  }
};

int64_t count_from(const Shape& shape, size_t first) { return element_count(std::span(shape).subspan(first)); }

double strided_dot(const double* a, const double* b, int64_t n, int64_t b_stride = 1) {
  double sum = 0;
  for (int64_t i = 0; i < n; ++i) sum += a[i] * b[i * b_stride];
  return sum;
}

double log_sum_exp(std::span<const double> x) {
  const double most = *std::max_element(x.begin(), x.end());
  double sum = 0;
  for (const double value : x) sum += std::exp(value - most);
  return most + std::log(sum);
}

double activation(Activation f, double x) {
  switch (f) {
    case Activation::silu: return x / (1 + std::exp(-x));
    case Activation::gelu: return x * (1 + std::erf(x / std::numbers::sqrt2)) / 2;
    case Activation::gelu_tanh:
      return x * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x))) / 2;
    case Activation::clamped_silu: return (x > 7 ? 7 : x) / (1 + std::exp(-1.702 * (x > 7 ? 7 : x)));
    case Activation::squared_relu: return x < 0 ? 0 : x * x;
    case Activation::relu: break;
  }
  return x < 0 ? 0 : x;
}

double kept(const DropoutMask& mask, int64_t token_key, int64_t head, int64_t column) {
  uint32_t bits = dropout_row_key(mask.salt, static_cast<int32_t>(token_key), head) + column * 0x9e3779b9;
  bits = (bits ^ bits >> 16) * 0x85ebca6b;
  bits = (bits ^ bits >> 13) * 0xc2b2ae35;
  return (bits ^ bits >> 16) * 0x1p-32 < mask.probability ? 0 : 1 / (1.0 - mask.probability);
}

struct SeenKey {
  const double *k, *v;
  /// From dropout.
  double factor = 1;
};

/// One query over its keys and values, on top of an earlier result if there is one. Returns the scores' log-sum-exp.
double attend(const double* q, std::span<const SeenKey> keys, int64_t dim, double scale, double cap, double* out,
              const double* earlier_out = nullptr, double earlier_log_sum = 0) {
  std::vector<double> scores;
  for (const SeenKey& key : keys) scores.push_back(scale * strided_dot(q, key.k, dim));
  for (double& score : scores) score = cap > 0 ? cap * std::tanh(score / cap) : score;
  if (earlier_out != nullptr) scores.push_back(earlier_log_sum);
  const double row_lse = log_sum_exp(scores);
  for (size_t t = 0; t < scores.size(); ++t) {
    const double weight = std::exp(scores[t] - row_lse) * (t < keys.size() ? keys[t].factor : 1);
    const double* value = t < keys.size() ? keys[t].v : earlier_out;
    for (int64_t d = 0; d < dim; ++d) out[d] += weight * value[d];
  }
  return row_lse;
}

void normalize(Arrays a, double epsilon, bool centered) {
  const int64_t n = a.size(1);
  for (int64_t row = 0; row < a.size(0) / n; ++row) {
    const double* x = a.in(0) + row * n;
    double mean = 0, variance = 0;
    for (int64_t i = 0; centered && i < n; ++i) mean += x[i] / n;
    for (int64_t i = 0; i < n; ++i) variance += (x[i] - mean) * (x[i] - mean) / n;
    const double rstd = a.out(1)[row] = 1 / std::sqrt(variance + epsilon);
    for (int64_t i = 0; i < n; ++i)
      a.out()[row * n + i] = (x[i] - mean) * rstd * a.in(1)[i] + (centered ? a.in(2)[i] : 0);
    if (centered) a.out(2)[row] = mean;
  }
}

void compute(const Copy& /*op*/, Arrays a) {
  a.each([&](int64_t i) { return a.in(0)[i]; });
}
void compute(const Add& /*op*/, Arrays a) {
  a.each([&](int64_t i) { return a.in(0)[i] + a.in(1)[i]; });
}
double mapped(const Map& op, double a, double b, double c) {
  switch (op.function) {
    case Function::scale: return a * op.constant;
    case Function::shift: return a + op.constant;
    case Function::exp: return std::exp(a);
    case Function::log: return std::log(a);
    case Function::sqrt: return std::sqrt(a);
    case Function::tanh: return std::tanh(a);
    case Function::sigmoid: return 1 / (1 + std::exp(-a));
    case Function::softplus: return std::log1p(std::exp(a));
    case Function::clamp: return std::clamp<double>(a, -op.constant, op.constant);
    case Function::is_finite: return std::isfinite(a) ? 1 : 0;
    case Function::subtract: return a - b;
    case Function::multiply: return a * b;
    case Function::divide: return a / b;
    case Function::maximum: return std::max(a, b);
    case Function::greater: return a > b ? 1 : 0;
    case Function::select: return a != 0 ? b : c;
    default: return a;
  }
}

void compute(const Map& op, Arrays a) {
  const int64_t size = std::ssize(a.outputs[0].values);
  const auto input = [&](size_t index, int64_t i) {
    return index < a.inputs.size() ? a.in(index)[i / (size / a.size(index))] : 0;
  };
  a.each([&](int64_t i) { return mapped(op, input(0, i), input(1, i), input(2, i)); });
}

void compute(const BatchedMatmul& op, Arrays a) {
  const Shape& first = a.shape(0);
  const bool flips_a = op.transposed == Transposed::first, flips_b = op.transposed == Transposed::second;
  const int64_t k = element_count(flips_a ? std::span(first).subspan(op.batch_rank, op.depth_rank)
                                          : std::span(first).last(op.depth_rank));
  if (k == 0) return;
  const int64_t m = count_from(first, op.batch_rank) / k, n = count_from(a.shape(1), op.batch_rank) / k;
  a.each([&](int64_t i) {
    const int64_t batch = i / (m * n), row = i / n % m, column = i % n;
    double sum = 0;
    for (int64_t d = 0; d < k; ++d) {
      sum += a.in(0)[batch * m * k + (flips_a ? d * m + row : row * k + d)] *
             a.in(1)[batch * n * k + (flips_b ? column * k + d : d * n + column)];
    }
    return sum;
  });
}
void compute(const AddBias& /*op*/, Arrays a) {
  a.each([&](int64_t i) { return a.in(0)[i] + a.in(1)[i % a.size(1)]; });
}
void compute(const Activate& op, Arrays a) {
  a.each([&](int64_t i) { return activation(op.function, a.in(0)[i]); });
}
void compute(const Gated& op, Arrays a) {
  a.each([&](int64_t i) { return activation(op.function, a.in(0)[i]) * a.in(1)[i]; });
}
void compute(const Fill& op, Arrays a) {
  a.each([&](int64_t) { return op.value; });
}
void compute(const RmsNorm& op, Arrays a) { normalize(a, op.epsilon, false); }
void compute(const LayerNorm& op, Arrays a) { normalize(a, op.epsilon, true); }
void compute(const SumSquares& /*op*/, Arrays a) { *a.out() = strided_dot(a.in(0), a.in(0), a.size(0)); }

void compute(const RandomNormal& op, Arrays a) {
  a.each([&](int64_t i) {
    const uint64_t bits = random_bits(op.key, i / 2);
    const double radius = std::sqrt(-2 * std::log(static_cast<double>((bits >> 24) + 1) * 0x1p-40));
    const double angle = 2 * std::numbers::pi * static_cast<double>(bits % (1 << 24)) * 0x1p-24;
    return op.init_std * radius * (i % 2 == 0 ? std::cos(angle) : std::sin(angle));
  });
}

void compute(const Dropout& op, Arrays a) {
  const int64_t n = a.shape(0).back();
  a.each([&](int64_t i) { return a.in(0)[i] * kept(op.mask, a.id(1, i / n), 0, i % n); });
}

void compute(const Linear& op, Arrays a) {
  const int64_t k = count_from(a.shape(0), a.shape(0).size() - op.in_rank), n = a.size(1) / k;
  a.each([&](int64_t i) {
    const double* x = a.in(0) + i / n * k;
    return op.order == WeightOrder::out_in ? strided_dot(x, a.in(1) + i % n * k, k)
                                           : strided_dot(x, a.in(1) + i % n, k, n);
  });
}

void compute(const AttentionOp& op, Arrays a) {
  namespace input = attention_input;
  const int64_t seq = a.shape(0)[1], kv_heads = a.shape(0)[2], group = a.shape(0)[3], dim = a.shape(0)[4];
  const int64_t heads = kv_heads * group, keys = a.shape(input::k)[1];
  for (int64_t query = 0; query < a.size(0) / dim; ++query) {
    const int64_t head = query % heads, token = query / heads, sample = token / seq;
    std::vector<SeenKey> seen;
    for (int64_t key = sample * keys; key < (sample + 1) * keys; ++key) {
      const int64_t ordinal = a.id(input::key_ordinals, key), age = a.id(input::ordinals, token) - ordinal;
      const bool in_window = op.settings.window == 0 || age < op.settings.window;
      if (age < 0 || age > a.id(input::positions, token) || !in_window) continue;
      const int64_t row = (key * kv_heads + head / group) * dim;
      seen.push_back({a.in(input::k) + row, a.in(input::v) + row,
                      kept(op.settings.dropout, a.id(input::keys, token), head, ordinal)});
    }
    const int64_t at = (sample * heads + head) * seq + token % seq;
    const bool resumes = a.inputs.size() > input::out;
    a.out(1)[at] = attend(a.in(0) + query * dim, seen, dim, op.settings.scale, op.settings.cap, a.out() + query * dim,
                          resumes ? a.in(input::out) + query * dim : nullptr, resumes ? a.in(input::lse)[at] : 0);
  }
}

void compute(const CachedAttention& op, Arrays a) {
  const int64_t seq = a.shape(0)[1], kv_heads = a.shape(0)[2], group = a.shape(0)[3], dim = a.shape(0)[4];
  const auto cache_start = [&](int64_t row) {
    return (row / kv_heads / seq * kv_heads + row % kv_heads) * a.shape(3)[2] * dim;
  };
  for (const size_t cache : {1, 2}) {
    std::copy_n(a.in(cache + 2), a.size(3), a.out(cache));
    for (int64_t row = 0; row < a.size(1) / dim; ++row) {
      if (const int64_t place = a.id(6, row / kv_heads); place >= 0)
        std::copy_n(a.in(cache) + row * dim, dim, a.out(cache) + cache_start(row) + place * dim);
    }
  }
  for (int64_t query = 0; query < a.size(0) / dim; ++query) {
    const int64_t heads = kv_heads * group, token = query / heads, position = a.id(5, token),
                  window = op.settings.window;
    if (a.id(6, token) < 0) continue;
    std::vector<SeenKey> seen;
    for (int64_t key = position; key >= 0 && (window == 0 || std::ssize(seen) < window); --key) {
      const int64_t place = key < a.id(8, token) ? a.id(7, token) + key : a.id(6, token) - (position - key);
      const int64_t start = cache_start(query / group) + place * dim;
      seen.push_back({a.out(1) + start, a.out(2) + start});
    }
    a.out(3)[(token / seq * heads + query % heads) * seq + token % seq] =
        attend(a.in(0) + query * dim, seen, dim, op.settings.scale, op.settings.cap, a.out() + query * dim);
  }
}

void compute(const Draw& op, Arrays a) {
  const auto [penalty, temperature, top_k, top_p] = op.sampling;
  const int64_t size = a.shape(0).back(), seen = a.shape(2).back();
  for (int64_t row = 0; row < a.size(1); ++row) {
    std::vector<double> scores(a.in(0) + row * size, a.in(0) + (row + 1) * size);
    for (const double id : std::set(a.in(2) + row * seen, a.in(2) + (row + 1) * seen)) {
      if (id >= 0) scores[id] *= scores[id] > 0 ? 1 / double{penalty} : penalty;
    }
    for (double& score : scores) score /= temperature > 0 ? temperature : 1;
    std::vector<double> kept = scores;
    std::ranges::sort(kept, std::greater());
    if (top_k > 0) kept.resize(top_k);
    size_t count = 0;
    for (double mass = 0, all = log_sum_exp(kept); count < kept.size() && mass < top_p;)
      mass += std::exp(kept[count++] - all);
    double best = -HUGE_VAL;
    for (int64_t id = 0; id < size; ++id) {
      const double gumbel = temperature > 0 ? -std::log(-std::log1p(-double{draw_uniform(a.id(1, row), id)})) : 0;
      if (scores[id] < kept[count - 1] || scores[id] + gumbel <= best) continue;
      best = scores[id] + gumbel;
      a.out(0)[row] = scores[id] - log_sum_exp(scores);
      a.out(1)[row] = static_cast<double>(id);
    }
  }
}

/// Into the last three results.
void score_row(Arrays a, int64_t row, std::span<const double> logits, int64_t target) {
  const size_t first = a.outputs.size() - 3;
  a.out(first)[row] = log_sum_exp(logits);
  a.out(first + 1)[row] = logits[target];
  a.out(first + 2)[row] = *std::max_element(logits.begin(), logits.end()) * peak_scale;
}

void compute(const LinearScores& /*op*/, Arrays a) {
  const int64_t width = a.shape(1)[1];
  std::vector<double> logits(a.shape(1)[0]);
  for (int64_t row = 0; row < a.size(2); ++row) {
    for (size_t id = 0; id < logits.size(); ++id)
      logits[id] = strided_dot(a.in(0) + row * width, a.in(1) + id * width, width);
    if (a.in(3)[row] != 0) score_row(a, row, logits, a.id(2, row));
  }
}

void compute(const LinearCrossEntropy& op, Arrays a) {
  compute(LinearScores(), a);
  for (int64_t row = 0; row < a.size(2); ++row) {
    const double lse = a.out(1)[row];
    *a.out() += a.in(3)[row] * (lse - a.out(2)[row] + op.settings.z_weight * lse * lse);
  }
}

/// The student's for model 0, and the teacher's for 1.
std::vector<double> tempered_logits(const DivergenceOp& op, Arrays a, size_t model, int64_t row) {
  const int64_t vocabulary = a.shape(1)[0], width = a.shape(2 * model + 1)[1];
  std::vector<double> logits(model == 0 ? vocabulary : std::min(vocabulary, op.teaching.ids));
  for (size_t id = 0; id < logits.size(); ++id)
    logits[id] =
        strided_dot(a.in(2 * model) + row * width, a.in(2 * model + 1) + id * width, width) / op.teaching.temperature;
  return logits;
}

void compute(const LinearLses& op, Arrays a) {
  for (int64_t row = 0; row < a.size(4); ++row) {
    for (const size_t model : {0, 1})
      a.out(model)[row] = a.in(4)[row] == 0 ? 0 : log_sum_exp(tempered_logits(op, a, model, row));
  }
}

void compute(const LinearDivergence& op, Arrays a) {
  for (int64_t row = 0; row < a.size(4); ++row) {
    if (a.in(4)[row] == 0) continue;
    const std::vector<double> own = tempered_logits(op, a, 0, row), taught = tempered_logits(op, a, 1, row);
    const double lse = op.is_given_lses ? a.in(5)[row] : log_sum_exp(own);
    const double taught_lse = op.is_given_lses ? a.in(6)[row] : log_sum_exp(taught);
    for (size_t id = 0; id < taught.size(); ++id)
      *a.out() += a.in(4)[row] * std::exp(taught[id] - taught_lse) * (taught[id] - taught_lse - own[id] + lse);
  }
}

void compute(const Scores& /*op*/, Arrays a) {
  const size_t n = a.shape(0).back();
  for (int64_t row = 0; row < a.size(1); ++row) score_row(a, row, {a.in(0) + row * n, n}, a.id(1, row));
}

void compute(const Embedding& /*op*/, Arrays a) {
  const int64_t n = a.shape(1)[1];
  a.each([&](int64_t i) { return a.in(1)[a.id(0, i / n) * n + i % n]; });
}

void compute(const EmbeddingGrad& op, Arrays a) {
  const int64_t n = a.shape(1).back();
  for (int64_t i = 0; i < a.size(1); ++i) {
    if (a.id(0, i / n) != op.padding_id) a.out()[a.id(0, i / n) * n + i % n] += a.in(1)[i];
  }
}

void compute(const RopeAngles& op, Arrays a) {
  const int64_t half = std::ssize(op.frequencies);
  a.each([&](int64_t i) {
    const double angle = a.in(0)[i / (2 * half)] * op.frequencies[i % half];
    const double gain =
        op.gain.factor * (1 + op.gain.growth * std::log(1 + std::floor(a.in(0)[i / (2 * half)] / op.gain.period)));
    return gain * (i % (2 * half) < half ? std::cos(angle) : std::sin(angle));
  });
}

void compute(const Rope& op, Arrays a) {
  const int64_t n = a.shape(0).back(), half = a.shape(1).back() / 2, token = count_from(a.shape(0), 2);
  const int64_t distance = op.pairs.are_adjacent ? 1 : half;
  a.each([&](int64_t i) {
    const int64_t at = i % n - op.pairs.first;
    if (at < 0 || at >= 2 * half) return a.in(0)[i];
    const double* angle = a.in(1) + i / token * 2 * half + (op.pairs.are_adjacent ? at / 2 : at % half);
    const double partner = at / distance % 2 == 0 ? -a.in(0)[i + distance] : a.in(0)[i - distance];
    return a.in(0)[i] * angle[0] + partner * (op.inverse ? -angle[half] : angle[half]);
  });
}

void compute(const Transpose& op, Arrays a) {
  const int64_t size = count_from(a.shape(0), op.first), columns = count_from(a.shape(0), op.first + op.count),
                rows = size / columns;
  a.each([&](int64_t i) { return a.in(0)[i / size * size + i % rows * columns + i % size / rows]; });
}

void compute(const PickTokens& op, Arrays a) {
  const int64_t n = count_from(a.shape(0), 2), picks = std::ssize(op.places);
  a.each([&](int64_t i) {
    const int64_t place = op.places[i / n % picks];
    return place < 0 ? 0 : a.in(0)[(i / n / picks * op.seq + place) * n + i % n];
  });
}

void compute(const Convolution& op, Arrays a) {
  const int64_t seq = a.shape(0)[1], n = count_from(a.shape(0), 2), taps = a.shape(1)[0];
  const TokenRuns runs = op.runs.empty() ? TokenRuns{{0, seq}} : op.runs;
  for (int64_t sample = 0; sample < a.shape(0)[0]; ++sample) {
    for (int64_t run = 0; run < std::ssize(runs); ++run) {
      std::vector<const double*> rows;
      for (int64_t i = 0; !op.runs.empty() && i + 1 < taps; ++i)
        rows.push_back(a.in(3) + ((sample * std::ssize(runs) + run) * (taps - 1) + i) * n);
      for (int64_t at = 0; at < runs[run].count; ++at) {
        const int64_t token = sample * seq + runs[run].place + at;
        rows.push_back(a.in(0) + token * n);
        for (int64_t back = 0; back < taps && back <= a.id(2, token); ++back) {
          for (int64_t i = 0; i < n; ++i)
            a.out()[token * n + i] += a.in(1)[(taps - 1 - back) * n + i] * rows.rbegin()[back][i];
        }
      }
    }
  }
}

void compute(const Recurrence& op, Arrays a) {
  const Shape& v = a.shape(1);
  const int64_t seq = v[1], heads = v[2] * v[3], e = v[4], d = a.shape(0).back();
  const TokenRuns runs = op.runs.empty() ? TokenRuns{{0, seq}} : op.runs;
  for (int64_t index = 0; index < v[0] * std::ssize(runs) * heads; ++index) {
    const TokenRun run = runs[index / heads % runs.size()];
    std::vector<double> state(d * e);
    if (op.form != RecurrenceForm::whole) std::copy_n(a.in(op.initial_input()) + index * d * e, d * e, state.begin());
    for (int64_t at = 0; at < run.count; ++at) {
      const int64_t token = index / heads / std::ssize(runs) * seq + run.place + at,
                    row = token * heads + index % heads;
      const double* k = a.in(0) + row / v[3] * d;
      for (double& value : state) value = a.id(4, token) == 0 ? 0 : value * std::exp(a.in(2)[row]);
      for (int64_t j = 0; j < e; ++j) {
        const double write = a.in(3)[row] * (a.in(1)[row * e + j] -
                                             (op.writes == WriteRule::delta ? strided_dot(k, &state[j], d, e) : 0));
        for (int64_t i = 0; i < d; ++i) state[i * e + j] += k[i] * write;
        if (op.form != RecurrenceForm::states)
          a.out()[row * e + j] = strided_dot(a.in(5) + row / v[3] * d, &state[j], d, e);
      }
    }
    if (op.form == RecurrenceForm::states) std::ranges::copy(state, a.out() + index * d * e);
  }
}

void compute(const ChooseByScore& op, Arrays a) {
  const int64_t n = a.size(1), k = op.choice.per_token, members = n / op.choice.groups;
  for (int64_t token = 0; token < a.size(0) / n; ++token) {
    const auto score = [&](int64_t id) { return std::fmax(a.in(0)[token * n + id] + a.in(1)[id], -1e30); };
    std::vector<std::vector<int64_t>> groups(op.choice.groups);
    for (int64_t id = 0; id < n; ++id) groups[id / members].push_back(id);
    for (std::vector<int64_t>& group : groups) std::ranges::stable_sort(group, std::greater(), score);
    std::ranges::stable_sort(groups, std::greater(),
                             [&](const auto& group) { return score(group[0]) + score(group[1]); });
    std::vector<int64_t> best;
    for (int64_t i = 0; i < op.choice.chosen_groups; ++i) best.insert(best.end(), groups[i].begin(), groups[i].end());
    std::ranges::stable_sort(best, std::greater(), score);
    for (int64_t j = 0; j < k; ++j) {
      a.out(0)[token * k + j] = a.in(0)[token * n + best[j]];
      a.out(1)[token * k + j] = static_cast<double>(best[j]);
    }
  }
}

void compute(const Sum& op, Arrays a) {
  const int64_t block = count_from(a.shape(0), op.first), inner = count_from(a.shape(0), op.first + op.count);
  for (int64_t i = 0; i < a.size(0); ++i) a.out()[i / block * inner + i % inner] += a.in(0)[i];
}

void compute(const Broadcast& op, Arrays a) {
  const int64_t inner = count_from(a.shape(0), op.first), block = inner * element_count(op.sizes);
  a.each([&](int64_t i) { return a.in(0)[i / block * inner + i % inner]; });
}

void compute(const Slice& op, Arrays a) {
  const Shape strides = row_major_strides(op.window.shape);
  a.each([&](int64_t i) {
    int64_t source = 0;
    for (size_t dim = 0; dim < strides.size(); ++dim) {
      const int64_t at = i / strides[dim] % op.window.shape[dim] + op.window.origin[dim];
      if (at < 0 || at >= a.shape(0)[dim]) return 0.0;
      source = source * a.shape(0)[dim] + at;
    }
    return a.in(0)[source];
  });
}

void compute(const AdamW& op, Arrays a) {
  const AdamWSettings& s = op.settings;
  const double rate = a.in(4)[0], first_correction = a.in(4)[1], second_correction = a.in(4)[2];
  const double shrink = s.clip > 0 ? std::min(s.clip / (std::sqrt(*a.in(5)) + 1e-6), 1.0) : 1;
  a.each([&](int64_t i) {
    if (!std::isfinite(*a.in(5))) {  // The step is skipped.
      a.out(1)[i] = a.in(1)[i];
      a.out(2)[i] = a.in(2)[i];
      return a.in(0)[i];
    }
    const double gradient = a.in(3)[i] * shrink;
    const double first = a.out(1)[i] = s.beta1 * a.in(1)[i] + (1 - s.beta1) * gradient;
    const double second = a.out(2)[i] = s.beta2 * a.in(2)[i] + (1 - s.beta2) * gradient * gradient;
    return a.in(0)[i] * (1 - rate * s.weight_decay) -
           rate * first / first_correction / (std::sqrt(second / second_correction) + s.epsilon);
  });
}

void compute(const ChooseExperts& op, Arrays a) {
  const int64_t n = a.shape(0).back(), k = op.routing.per_token;
  for (int64_t token = 0; token < a.size(0) / n; ++token) {
    const std::span logits(a.in(0) + token * n, n);
    const double row_lse = log_sum_exp(logits);
    std::vector<int64_t> best(n);
    std::iota(best.begin(), best.end(), 0);
    if (!std::isnan(row_lse)) std::ranges::stable_sort(best, std::greater(), [&](int64_t id) { return logits[id]; });
    double chosen = 0;
    for (int64_t j = 0; j < k; ++j) chosen += std::exp(logits[best[j]] - row_lse);
    for (int64_t j = 0; j < k; ++j) {
      a.out(0)[token * k + j] = std::exp(logits[best[j]] - row_lse) / (op.routing.normalizes ? chosen : 1);
      a.out(1)[token * k + j] = static_cast<double>(best[j]);
    }
  }
}

void compute(const CountRoutes& op, Arrays a) {
  for (int64_t i = 0; i < a.size(0); ++i)
    a.out()[i / count_from(a.shape(0), 1) * op.experts + a.id(0, i)] += a.in(1)[i / a.shape(0)[2]];
}

void compute(const ExpertLoad& op, Arrays a) {
  for (int64_t i = 0; i < a.size(0); ++i) ++a.out()[op.layer * op.table[1] + a.id(0, i)];
}

void compute(const BalanceLoss& op, Arrays a) {
  const int64_t seq = a.shape(0)[1], n = a.shape(0)[2];
  for (int64_t i = 0; i < a.size(0); ++i) {
    const double probability = std::exp(a.in(0)[i] - log_sum_exp(std::span(a.in(0) + i / n * n, n)));
    *a.out() += op.scale * a.in(2)[i / n] * a.in(1)[i / n / seq * n + i % n] * probability;
  }
}

/// Calls `visit(row, token, expert, choice)` for the rows of a routed tensor that exist.
void for_each_choice(const HostTensor& ids, const std::function<void(int64_t, int64_t, int64_t, int64_t)>& visit) {
  const int64_t k = ids.shape()[2], tokens = ids.box.size() / k;
  for (int64_t choice = 0; choice < tokens * k; ++choice) {
    const auto expert = static_cast<int64_t>(ids.values[choice]);
    visit(expert * tokens + choice / k, choice / k, expert, choice);
  }
}

void compute(const Dispatch& /*op*/, Arrays a) {
  const int64_t n = a.shape(0).back();
  for_each_choice(a.inputs[1], [&](int64_t row, int64_t token, int64_t, int64_t) {
    std::copy_n(a.in(0) + token * n, n, a.out() + row * n);
  });
}

void compute(const Combine& /*op*/, Arrays a) {
  const int64_t n = a.shape(0).back();
  for_each_choice(a.inputs[1], [&](int64_t row, int64_t token, int64_t, int64_t) {
    for (int64_t i = 0; i < n; ++i) a.out()[token * n + i] += a.in(0)[row * n + i];
  });
}

void compute(const GroupedLinear& op, Arrays a) {
  const int64_t k = a.shape(0).back(), n = a.outputs[0].shape().back();
  for_each_choice(a.inputs[2], [&](int64_t row, int64_t, int64_t expert, int64_t) {
    const double *x = a.in(0) + row * k, *weight = a.in(1) + expert * k * n;
    for (int64_t i = 0; i < n; ++i) {
      a.out()[row * n + i] =
          op.order == WeightOrder::out_in ? strided_dot(x, weight + i * k, k) : strided_dot(x, weight + i, k, n);
    }
  });
}

void compute(const RoutedGated& op, Arrays a) {
  const int64_t n = a.shape(0).back();
  for_each_choice(a.inputs[3], [&](int64_t row, int64_t, int64_t, int64_t choice) {
    for (int64_t i = row * n; i < (row + 1) * n; ++i)
      a.out()[i] = activation(op.function, a.in(0)[i]) * a.in(1)[i] * a.in(2)[choice];
  });
}

/// The set's tokens, as rows of a tensor with `seq` positions.
std::vector<int64_t> rows_in(const TokenSet& set, const HostTensor& ids, int64_t seq) {
  std::vector<int64_t> rows;
  for_each_choice(ids, [&](int64_t, int64_t token, int64_t expert, int64_t) {
    const Box place{{token / ids.shape()[1], token % ids.shape()[1]}, {1, 1}};
    const bool wanted = expert >= set.first_expert && expert < set.first_expert + set.experts;
    if (wanted && intersect(place, set.tokens).size() > 0) rows.push_back(place.origin[0] * seq + place.origin[1]);
  });
  rows.erase(std::unique(rows.begin(), rows.end()), rows.end());
  return rows;
}

void compute(const CountTokens& op, Arrays a) {
  double* count = a.out();
  for (const TokenSets* sets : {&op.outgoing, &op.incoming}) {
    for (const TokenSet& set : *sets) *count++ = static_cast<double>(rows_in(set, a.inputs[0], a.shape(0)[1]).size());
  }
}

void compute(const PackTokens& op, Arrays a) {
  const int64_t seq = a.shape(0)[1], n = a.shape(0)[2], ranks = std::ssize(op.outgoing);
  for (int64_t rank = 0; rank < ranks; ++rank) {
    const std::vector<int64_t> rows = rows_in(op.outgoing[rank], a.inputs[1], seq);
    double* slot = a.out() + rank * op.capacity * n;
    for (const int64_t row : rows) slot = std::copy_n(a.in(0) + row * n, n, slot);
  }
}

void compute(const SelectRound& op, Arrays a) {
  const int64_t seq = a.shape(0)[1], k = a.shape(0)[2], round = op.is_first ? 0 : a.id(1, 0);
  for (const size_t result : {0, 1}) std::ranges::fill(a.outputs[result].values, -1);
  double* load = a.out(2);
  for (int64_t owner = 0; owner < op.owners.size(); ++owner) {
    const TokenSet& own = op.owners[owner];
    for (const TokenSet& host : op.hosts) {
      std::vector<int64_t> choices, rows;
      for (const int64_t row : rows_in({own.tokens, host.first_expert, host.experts}, a.inputs[0], seq)) {
        for (int64_t at = row * k; at < (row + 1) * k; ++at) {
          if (a.id(0, at) >= host.first_expert && a.id(0, at) < host.first_expert + host.experts) choices.push_back(at);
        }
      }
      *load++ = static_cast<double>(choices.size());
      for (int64_t i = round * op.choices; i < std::min(std::ssize(choices), (round + 1) * op.choices); ++i) {
        const int64_t at = choices[i];
        a.out()[at] = a.in(0)[at];
        if (rows.empty() || rows.back() != at / k) rows.push_back(at / k);
        if (host.first_expert == own.first_expert)
          a.out(1)[(owner * op.capacity + std::ssize(rows) - 1) * k + at % k] = a.in(0)[at];
      }
    }
  }
}

void compute(const UnpackTokens& op, Arrays a) {
  const int64_t n = a.shape(0)[3];
  for (size_t rank = 0; rank < op.incoming.size(); ++rank) {
    const double* slot = a.in(0) + rank * count_from(a.shape(0), 1);
    for (const int64_t row : rows_in(op.incoming[rank], a.inputs[1], op.tokens[1])) {
      for (int64_t i = 0; i < n; ++i) a.out()[row * n + i] += *slot++;
    }
  }
}

template <typename... OpTypes>
bool compute_one_of(const Op& op, Arrays arrays) {
  return ((typeid(op) == typeid(OpTypes) && (compute(static_cast<const OpTypes&>(op), arrays), true)) || ...);
}

}  // namespace

HostTensors run_reference(const HostCall& call) {
  HostTensors outputs;
  for (const HostTensor& output : call.outputs) outputs.push_back(HostTensor::zeros({output.dtype, output.shape()}));
  const bool known =
      compute_one_of<Activate, AdamW, Add, AddBias, Attention, AttentionResumed, Broadcast, CachedAttention, Copy,
                     Dropout, Embedding, EmbeddingGrad, Fill, Gated, LayerNorm, Linear, LinearCrossEntropy,
                     LinearScores, LinearLses, LinearDivergence, Scores, Map, BatchedMatmul, RandomNormal, RmsNorm,
                     Rope, RopeAngles, Slice, Sum, SumSquares, ChooseExperts, CountRoutes, ExpertLoad, BalanceLoss,
                     Dispatch, Combine, GroupedLinear, RoutedGated, CountTokens, PackTokens, UnpackTokens, SelectRound,
                     Transpose, ChooseByScore, Convolution, PickTokens, Recurrence, Draw>(*call.op,
                                                                                          {call.inputs, outputs});
  if (!known) fail("{} has no float64 version", call.op->name());
  return outputs;
}

}  // namespace weft

#include "weft/device/cpu/kernels/exact.h"

#include <bit>
#include <cmath>
#include <cstring>
#include <memory>
#include <vector>

#include "weft/base/error.h"
#include "weft/device/cpu/matmul.h"
#include "weft/ops/elementwise.h"
#include "weft/ops/embedding.h"
#include "weft/ops/experts.h"
#include "weft/ops/fill.h"
#include "weft/ops/linear.h"

namespace weft {
namespace {

void clear_binned(Processor& cpu, Binned* sums, int64_t count) {
  cpu.for_ranges(count, 2, [&](int64_t begin, int64_t end) { std::fill(sums + begin, sums + end, Binned()); });
}

Kernel exact_weight_grad(Processor& cpu, const LinearWeightGrad& op, Operands io, BinnedResult result) {
  const AnyGemm all = gemm_of(op, io);
  const int64_t samples = io.shape(0)[0], depth = all.k / std::max<int64_t>(1, samples);
  const std::function gemm_at = [all, depth, unneeded = io.call.unneeded](int64_t sample) {
    AnyGemm gemm{all.m, all.n, depth, all.a.from(0, sample * depth), all.b.from(sample * depth, 0)};
    if (unneeded.roles == nullptr) return gemm;
    // Tokens at the end that are not needed would add zeros.
    int64_t end = unneeded.seq;
    while (end > 0 && unneeded.contains(sample, end - 1)) --end;
    gemm.k = std::min(unneeded.seq, round_up(end, 32)) * (depth / unneeded.seq);
    return gemm;
  };
  return workspace_kernel<float>(BinnedResult::workspace_floats(all.m, all.n), [=, &cpu](float* workspace) {
    result.add_products(cpu, 0, all.m, all.n, samples, gemm_at, workspace);
  });
}

/// A sample's term has only the rows of its own ids.
Kernel exact_embedding_grad(Processor& cpu, const EmbeddingGrad& op, Operands io, BinnedResult result) {
  using Use = std::pair<int32_t, int32_t>;
  const DeviceTensor& table = io.call.outputs[0];
  const int64_t first_id = table.origin[0], held = table.shape[0], width = table.shape[1];
  const Extent ids = as_matrix(io.shape(0), 1);
  return workspace_kernel<Use>(ids.columns, [=, &cpu, &op, id_of = io.ints(0), dy = io.any_in(1)](Use* uses) {
    result.start(cpu, 0, held * width);
    for (int64_t first = 0; first < ids.rows * ids.columns; first += ids.columns) {
      for (int32_t token = 0; token < ids.columns; ++token) uses[token] = {id_of[first + token], token};
      std::sort(uses, uses + ids.columns);
      cpu.for_rows(ids.columns, width, [&](int64_t index) {
        const int64_t id = uses[index].first, row = id - first_id;
        if (row < 0 || row >= held || id == op.padding_id || (index > 0 && uses[index - 1].first == id)) return;
        int64_t count = 1;
        while (index + count < ids.columns && uses[index + count].first == id) ++count;
        for_pieces(width, [&](int64_t column, int64_t n) {
          alignas(64) FloatPiece term;
          const auto row_of = [&](int64_t use) { return dy + ((first + uses[index + use].second) * width + column); };
          add_rows(cpu.simd, nullptr, count, row_of, term.data(), n);
          cpu.simd.add_binned(term.data(), result.digit_bits, false, result.sums + row * width + column, n);
        });
      });
    }
  });
}

/// Runs the op's own kernel on one sample after another. The results are small, such as a norm's gradient or a loss.
Kernel sample_by_sample(Processor& cpu, const ExactSum& op, Operands io, BinnedResult result,
                        const std::function<Kernel(const KernelCall&)>& bind) {
  const auto term = std::make_shared<std::vector<float>>(io.out_size());
  const size_t first = std::ranges::find(op.by_sample, true) - op.by_sample.begin();
  std::vector<Kernel> kernels;
  size_t workspace_bytes = 0;
  for (int64_t sample = 0; first < op.by_sample.size() && sample < io.shape(first)[0]; ++sample) {
    KernelCall call{op.terms.get(), io.call.inputs, io.call.outputs};
    call.outputs[0].data = reinterpret_cast<std::byte*>(term->data());
    call.outputs[0].dtype = DType::f32;
    for (size_t i = 0; i < call.inputs.size(); ++i) {
      if (!op.by_sample[i]) continue;
      DeviceTensor& input = call.inputs[i];
      input.shape[0] = 1;
      input.origin[0] += sample;
      if (input.data != nullptr) input.data += storage_bytes(input.dtype, sample * input.size());
    }
    workspace_bytes = std::max(workspace_bytes, kernels.emplace_back(bind(call)).workspace_bytes);
  }
  return {workspace_bytes, [=, &cpu](std::byte* workspace) {
            result.start(cpu, 0, std::ssize(*term));
            for (const Kernel& kernel : kernels) {
              kernel.launch(workspace);
              cpu.for_ranges(std::ssize(*term), 2, [&](int64_t at, int64_t end) {
                cpu.simd.add_binned(term->data() + at, result.digit_bits, false, result.sums + at, end - at);
              });
            }
          }};
}

/// Writes the binary digits of Σ total(i) · 2^i, each plus what `before` has, if that is not null.
template <typename Total>
void write_digits(const Total& total, const float* before, float* digits) {
  uint64_t carry = 0;
  for (int64_t i = 0; i < sum_digits; ++i, carry >>= 1) {
    carry += total(i);
    digits[i] = static_cast<float>(carry & 1) + (before != nullptr ? before[i] : 0);
  }
}

}  // namespace

void BinnedResult::start(Processor& cpu, int64_t first, int64_t count) const {
  if (is_new) clear_binned(cpu, sums + first, count);
}

void BinnedResult::add_products(Processor& cpu, int64_t first, int64_t m, int64_t n, int64_t count,
                                const std::function<AnyGemm(int64_t)>& gemm_at, float* workspace) const {
  const int64_t bands = ceil_div(m, band_rows(n));
  for (int64_t band = 0; band < bands; ++band) {
    const int64_t row = split_point(m, bands, band), rows = split_point(m, bands, band + 1) - row;
    Binned* const own = sums + first + row * n;
    bool is_first = is_new;
    const auto add_span = [&](int64_t at, int64_t end) {
      cpu.simd.add_binned(workspace + at, digit_bits, is_first, own + at, end - at);
    };
    // A reference spares std::function its allocation.
    const Epilogue epilogue{{rows * n, 1, std::cref(add_span)}, {}, workspace, own};
    for (int64_t index = 0; index < count; ++index) {
      const AnyGemm gemm = gemm_at(index);
      if (gemm.k == 0) continue;
      matmul(cpu, {rows, n, gemm.k, gemm.a.from(row, 0), gemm.b, nullptr, workspace, n}, {}, &epilogue);
      is_first = false;
    }
    if (is_first) clear_binned(cpu, own, rows * n);
  }
}

Kernel binned_kernel(Processor& cpu, Operands io, const std::function<Kernel(const KernelCall&)>& bind) {
  auto* const out = io.call.outputs[0].as<Binned>();
  if (dynamic_cast<const Fill*>(io.call.op) != nullptr)
    return plain_kernel([&cpu, out, size = io.out_size()] { clear_binned(cpu, out, size); });
  if (dynamic_cast<const Copy*>(io.call.op) != nullptr) {
    return flat_kernel(
        cpu, io.out_size(),
        [out, x = io.call.inputs[0].as<Binned>(), before = reinterpret_cast<const Binned*>(io.accum_input())](
            const Simd&, int64_t at, int64_t n) {
          if (before != nullptr) {
            std::transform(x + at, x + at + n, before + at, out + at, std::plus());
          } else if (x != out) {
            std::copy_n(x + at, n, out + at);
          }
        });
  }
  const auto* op = dynamic_cast<const ExactSum*>(io.call.op);
  if (op == nullptr) fail("{} cannot make binned sums", io.call.op->name());
  const BinnedResult result(*op, io);
  const Op* const terms = op->terms.get();
  if (const auto* own = dynamic_cast<const LinearWeightGrad*>(terms)) return exact_weight_grad(cpu, *own, io, result);
  if (const auto* own = dynamic_cast<const EmbeddingGrad*>(terms)) return exact_embedding_grad(cpu, *own, io, result);
  if (const auto* own = dynamic_cast<const GroupedWeightGrad*>(terms)) return exact_kernel(cpu, *own, io, result);
  if (const auto* own = dynamic_cast<const Combine*>(terms)) return exact_kernel(cpu, *own, io, result);
  return sample_by_sample(cpu, *op, io, result, bind);
}

Kernel cpu_kernel(Processor& cpu, const RoundSum& op, Operands io) {
  return flat_kernel(
      cpu, io.out_size(),
      [&op, sums = io.call.inputs[0].as<Binned>(), out = io.any_out()](const Simd& simd, int64_t at, int64_t n) {
        simd.round_binned(sums + at, op.digit_bits, out + at, n);
      });
}

// Squares that have one exponent add up as integers. Those below the normal range count as 0, and those that are not
// finite as 2^128 or more.
Kernel cpu_kernel(Processor& cpu, const SquareDigits& op, Operands io) {
  // Neighbours use different tables, so that they do not wait for each other's sums.
  constexpr int64_t exponents = 256, ways = 4, task_size = Processor::task_floats;
  const int64_t size = io.size(1), tables = ways * cpu.pool.size();
  return workspace_kernel<uint64_t>(tables * exponents, [=, &cpu, &op, sums = io.call.inputs[1].as<Binned>(),
                                                         before = io.in(0), digits = io.out()](uint64_t* totals) {
    std::fill_n(totals, tables * exponents, 0);
    cpu.pool.for_each(ceil_div(size, task_size), [&](int64_t task, int thread) {
      for_pieces(std::min(task_size, size - task * task_size), [&](int64_t at, int64_t n) {
        alignas(64) FloatPiece piece;
        float* const x = piece.data();
        uint64_t* const own = totals + thread * ways * exponents;
        cpu.simd.round_binned(sums + task * task_size + at, op.digit_bits, x, n);
        std::fill(x + n, x + round_up(n, ways), 0.0F);
        for (int64_t i = 0; i < n; i += ways) {
#pragma GCC unroll 4
          for (int64_t way = 0; way < ways; ++way) {
            const auto square = std::bit_cast<uint32_t>(x[i + way] * x[i + way]);
            own[way * exponents + (square >> 23 & 0xff)] += (square & 0x7fffff) | 0x800000;
          }
        }
      });
    });
    const auto total = [&](int64_t exponent) {
      uint64_t sum = 0;
      for (int64_t table = 0; exponent > 0 && exponent < exponents && table < tables; ++table)
        sum += totals[table * exponents + exponent];
      return sum;
    };
    write_digits(total, before, digits);
  });
}

Kernel cpu_kernel(Processor& /*cpu*/, const FromDigits& /*op*/, Operands io) {
  return plain_kernel([totals = io.in(0), out = io.out()] {
    // Carrying first makes the digits the same however the terms were grouped.
    std::array<float, sum_digits> digits;
    write_digits([&](int64_t i) { return static_cast<uint64_t>(totals[i]); }, nullptr, digits.data());
    double sum = 0;
    for (int i = 0; i < sum_digits; ++i) sum += std::ldexp(double{digits[i]}, i - 127 - 23);
    *out = static_cast<float>(sum);
  });
}

}  // namespace weft

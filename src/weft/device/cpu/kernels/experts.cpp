#include "weft/ops/experts.h"

#include <utility>

#include "weft/device/cpu/kernels/exact.h"
#include "weft/device/cpu/kernels/kernel.h"
#include "weft/device/cpu/matmul.h"

namespace weft {
namespace {

/// The choices that a rank sees, k for each token, and the experts that it holds.
struct Choices {
  Choices(const DeviceTensor& ids, const DeviceTensor& routed)
      : ids(ids.as<int32_t>()),
        count(ids.size()),
        per_token(ids.shape.back()),
        first_expert(routed.origin[0]),
        experts(routed.shape[0]) {}

  /// Among this rank's experts, or -1.
  int64_t expert_of(int64_t choice) const {
    const int64_t expert = ids[choice] - first_expert;
    return expert >= 0 && expert < experts ? expert : -1;
  }

  const int32_t* ids;
  int64_t count, per_token, first_expert, experts;
};

/// Where each choice's row lies in a routed tensor. This counting sort costs little beside the work on the rows, so
/// each kernel makes its own. Each thread counts, and then places, one part of the choices.
class RoutedRows {
 public:
  static int64_t workspace_size(const Processor& cpu, const Choices& choices) {
    return parts(cpu, choices) * part_stride(choices) + 2 * choices.count;
  }

  RoutedRows(Processor& cpu, const Choices& choices, int64_t* workspace) : choices_(choices) {
    const int64_t count = parts(cpu, choices), stride = part_stride(choices);
    ends_ = workspace + (count - 1) * stride;
    row_of_ = ends_ + stride;
    choice_of_ = row_of_ + choices.count;
    const auto first_choice = [&](int64_t part) { return split_point(choices.count, count, part); };
    cpu.pool.for_each(count, [&](int64_t part, int) {
      int64_t* const counts = workspace + part * stride;
      std::fill_n(counts, choices.experts, 0);
      for (int64_t choice = first_choice(part), end = first_choice(part + 1); choice < end; ++choice) {
        if (const int64_t expert = choices.expert_of(choice); expert >= 0) ++counts[expert];
      }
    });
    // Each count becomes the part's first row, and moves on as rows are placed. The last part's then end the experts.
    for (int64_t expert = 0, row = 0; expert < choices.experts; ++expert) {
      for (int64_t part = 0; part < count; ++part) row += std::exchange(workspace[part * stride + expert], row);
    }
    cpu.pool.for_each(count, [&](int64_t part, int) {
      int64_t* const next_rows = workspace + part * stride;
      for (int64_t choice = first_choice(part), end = first_choice(part + 1); choice < end; ++choice) {
        const int64_t expert = choices.expert_of(choice);
        row_of_[choice] = expert < 0 ? -1 : next_rows[expert]++;
        if (expert >= 0) choice_of_[row_of_[choice]] = choice;
      }
    });
  }

  int64_t size() const { return first_row(choices_.experts); }
  int64_t first_row(int64_t expert) const { return expert == 0 ? 0 : ends_[expert - 1]; }
  /// The expert's first row from this token on.
  int64_t first_row(int64_t expert, int64_t token) const {
    return std::lower_bound(choice_of_ + first_row(expert), choice_of_ + ends_[expert], token * choices_.per_token) -
           choice_of_;
  }
  int64_t choice_of(int64_t row) const { return choice_of_[row]; }
  int64_t token_of(int64_t row) const { return choice_of_[row] / choices_.per_token; }
  /// -1 stands for an expert on another rank.
  std::span<const int64_t> of_token(int64_t token) const {
    return {row_of_ + token * choices_.per_token, static_cast<size_t>(choices_.per_token)};
  }

 private:
  /// One thread adds up all the parts' counts, which must stay few beside a part's choices.
  static int64_t parts(const Processor& cpu, const Choices& choices) {
    int64_t count = 1;
    while (count < cpu.pool.size() && (count + 1) * (count + 1) * part_stride(choices) <= choices.count) ++count;
    return count;
  }
  /// Whole cache lines.
  static int64_t part_stride(const Choices& choices) { return round_up(std::max<int64_t>(1, choices.experts), 8); }

  const Choices& choices_;
  int64_t *ends_, *row_of_, *choice_of_;
};

/// A kernel that calls `body(rows)`.
template <typename Body>
Kernel routed_kernel(Processor& cpu, const Choices& choices, Body body) {
  return workspace_kernel<int64_t>(RoutedRows::workspace_size(cpu, choices), [&cpu, choices, body](int64_t* workspace) {
    body(RoutedRows(cpu, choices, workspace));
  });
}

/// A kernel that multiplies `gemm_of(expert, first row, rows)` for each expert. A matmul's `c` says where in the
/// result it goes, and so which part of the accumulation input it takes.
template <typename GemmOf>
Kernel grouped_kernel(Processor& cpu, Operands io, GemmOf gemm_of) {
  const Choices choices(io.call.inputs[2], io.call.inputs[0]);
  const Quantization quantization = static_cast<const MatmulOp*>(io.call.op)->quantization;
  return routed_kernel(cpu, choices,
                       [=, &cpu, accum_input = io.any_accum_input(), out = io.any_out()](const RoutedRows& rows) {
                         const auto gemm_at = [&](int64_t expert) {
                           const int64_t first = rows.first_row(expert);
                           AnyGemm gemm = gemm_of(expert, first, rows.first_row(expert + 1) - first);
                           gemm.accum_input = advance_optional(accum_input, gemm.c - out);
                           return gemm;
                         };
                         // A reference spares std::function its allocation.
                         matmul_each(cpu, choices.experts, std::cref(gemm_at), quantization);
                       });
}

}  // namespace

Kernel cpu_kernel(Processor& cpu, const Dispatch& /*op*/, Operands io) {
  const int64_t n = io.shape(0).back();
  const Choices choices(io.call.inputs[1], io.call.outputs[0]);
  return routed_kernel(cpu, choices, [&cpu, n, x = io.any_in(0), out = io.any_out()](const RoutedRows& rows) {
    cpu.for_rows(rows.size(), n, [&](int64_t row) { convert(cpu.simd, x + rows.token_of(row) * n, out + row * n, n); });
  });
}

Kernel cpu_kernel(Processor& cpu, const Combine& /*op*/, Operands io) {
  const Extent extent = as_matrix(io.call.outputs[0].shape);
  const int64_t n = extent.columns;
  const Choices choices(io.call.inputs[1], io.call.inputs[0]);
  return routed_kernel(
      cpu, choices,
      [=, &cpu, x = io.any_in(0), accum_input = io.any_accum_input(), out = io.any_out()](const RoutedRows& rows) {
        cpu.for_rows(extent.rows, n, [&](int64_t token) {
          const std::span<const int64_t> own = rows.of_token(token);
          const auto row_of = [&](int64_t choice) { return own[choice] < 0 ? nullptr : x + own[choice] * n; };
          add_rows(cpu.simd, advance_optional(accum_input, token * n), std::ssize(own), row_of, out + token * n, n);
        });
      });
}

Kernel cpu_kernel(Processor& cpu, const GroupedLinear& op, Operands io) {
  const int64_t k = io.shape(0).back(), n = io.call.outputs[0].shape.back();
  const FloatsIn x = io.any_in(0), weights = io.any_in(1);
  return grouped_kernel(cpu, io, [=, &op, out = io.any_out()](int64_t expert, int64_t first, int64_t rows) {
    const FloatsIn own = weights + expert * k * n;
    const AnyMatrix weight = op.order == WeightOrder::out_in ? AnyMatrix{own, k}.transposed() : AnyMatrix{own, n};
    return AnyGemm{rows, n, k, {x + first * k, k}, weight, nullptr, out + first * n, n};
  });
}

Kernel cpu_kernel(Processor& cpu, const GroupedWeightGrad& /*op*/, Operands io) {
  const int64_t m = io.shape(0).back(), n = io.shape(1).back();
  const FloatsIn a = io.any_in(0), b = io.any_in(1);
  return grouped_kernel(cpu, io, [=, out = io.any_out()](int64_t expert, int64_t first, int64_t rows) {
    const AnyMatrix columns = AnyMatrix{a + first * m, m}.transposed();
    return AnyGemm{m, n, rows, columns, {b + first * n, n}, nullptr, out + expert * m * n, n};
  });
}

Kernel exact_kernel(Processor& cpu, const Combine& /*op*/, Operands io, BinnedResult result) {
  const Extent extent = as_matrix(io.call.outputs[0].shape);
  const int64_t n = extent.columns;
  return routed_kernel(cpu, {io.call.inputs[1], io.call.inputs[0]},
                       [=, &cpu, x = io.any_in(0)](const RoutedRows& rows) {
                         cpu.for_rows(extent.rows, n, [&](int64_t token) {
                           Binned* const sums = result.sums + token * n;
                           if (result.is_new) std::fill_n(sums, n, Binned());
                           for (const int64_t row : rows.of_token(token)) {
                             if (row >= 0) cpu.simd.add_binned(x + row * n, result.digit_bits, false, sums, n);
                           }
                         });
                       });
}

Kernel exact_kernel(Processor& cpu, const GroupedWeightGrad& /*op*/, Operands io, BinnedResult result) {
  const int64_t m = io.shape(0).back(), n = io.shape(1).back(), samples = io.shape(2)[0], seq = io.shape(2)[1];
  const Choices choices(io.call.inputs[2], io.call.inputs[0]);
  const int64_t sort_size = round_up(RoutedRows::workspace_size(cpu, choices), 8);
  const int64_t size = sort_size + ceil_div(BinnedResult::workspace_floats(m, n), 2);
  return workspace_kernel<int64_t>(size, [=, &cpu, a = io.any_in(0), b = io.any_in(1)](int64_t* workspace) {
    const RoutedRows rows(cpu, choices, workspace);
    for (int64_t expert = 0; expert < choices.experts; ++expert) {
      const auto gemm_at = [&](int64_t sample) {
        const int64_t first = rows.first_row(expert, sample * seq), end = rows.first_row(expert, (sample + 1) * seq);
        return AnyGemm{m, n, end - first, AnyMatrix{a + first * m, m}.transposed(), {b + first * n, n}};
      };
      result.add_products(cpu, expert * m * n, m, n, samples, std::cref(gemm_at),
                          reinterpret_cast<float*>(workspace + sort_size));
    }
  });
}

Kernel cpu_kernel(Processor& cpu, const RoutedGated& op, Operands io) {
  const int64_t n = io.shape(0).back();
  const FloatsIn gate = io.any_in(0), up = io.any_in(1);
  const float* const weights = io.in(2);
  return routed_kernel(cpu, {io.call.inputs[3], io.call.inputs[0]},
                       [=, &cpu, &op, out = io.any_out()](const RoutedRows& rows) {
                         cpu.for_rows(rows.size(), n, [&](int64_t row) {
                           for_pieces(n, [&](int64_t column, int64_t count) {
                             const int64_t at = row * n + column;
                             alignas(64) FloatPiece unweighted;
                             cpu.simd.activate(op.function, gate + at, up + at, unweighted.data(), count);
                             cpu.simd.scale(unweighted.data(), weights[rows.choice_of(row)], out + at, count);
                           });
                         });
                       });
}

Kernel cpu_kernel(Processor& cpu, const RoutedGatedGrad& op, Operands io) {
  const int64_t n = io.shape(0).back();
  const FloatsIn gate = io.any_in(0), up = io.any_in(1), dy = io.any_in(4);
  const FloatsOut dgate = io.any_out(0), dup = io.any_out(1);
  const float* const weights = io.in(2);
  float* const dweights = io.out(2);
  const Choices choices(io.call.inputs[3], io.call.inputs[0]);
  return routed_kernel(cpu, choices, [=, &cpu, &op](const RoutedRows& rows) {
    std::fill_n(dweights, choices.count, 0.0f);
    cpu.for_rows(rows.size(), n, [&](int64_t row) {
      const int64_t choice = rows.choice_of(row);
      double dweight = 0;
      for_pieces(n, [&](int64_t column, int64_t count) {
        const int64_t at = row * n + column;
        alignas(64) FloatPiece of_gate, of_up;
        cpu.simd.activate_grad(op.function, gate + at, up + at, dy + at, of_gate.data(), of_up.data(), count);
        dweight += cpu.simd.dot(of_up.data(), up + at, count);
        cpu.simd.scale(of_gate.data(), weights[choice], dgate + at, count);
        cpu.simd.scale(of_up.data(), weights[choice], dup + at, count);
      });
      dweights[choice] = static_cast<float>(dweight);
    });
  });
}

}  // namespace weft

#include "weft/ops/adamw.h"

#include <algorithm>
#include <cmath>

#include "weft/device/cpu/kernels/kernel.h"

namespace weft {
namespace {

AdamWFactors adamw_factors(const AdamWSettings& settings, const AdamWStep& step, double squared_norm) {
  const double shrink = settings.clip / (std::sqrt(squared_norm) + 1e-6);
  const auto narrow = [](double value) { return static_cast<float>(value); };
  return {.gradient_scale = settings.clip == 0 || shrink >= 1 ? 1 : narrow(shrink),
          .beta1 = narrow(settings.beta1),
          .one_minus_beta1 = narrow(1 - settings.beta1),
          .beta2 = narrow(settings.beta2),
          .one_minus_beta2 = narrow(1 - settings.beta2),
          .decay = narrow(1 - step.learning_rate * settings.weight_decay),
          .step_size = step.learning_rate / step.first_correction,
          .second_scale = 1 / std::sqrt(step.second_correction),
          .epsilon = narrow(settings.epsilon)};
}

void keep_values(const AdamWArrays& arrays, int64_t size) {
  const auto keep = [size](const float* from, float* to) {
    if (from != to) std::copy_n(from, size, to);
  };
  keep(arrays.weight, arrays.new_weight);
  keep(arrays.first, arrays.new_first);
  keep(arrays.second, arrays.new_second);
}

}  // namespace

Kernel cpu_kernel(Processor& cpu, const AdamW& op, Operands io) {
  const AdamWArrays arrays{io.in(0), io.in(1), io.in(2), io.in(3), io.out(0), io.out(1), io.out(2)};
  const AdamWStep* step = io.call.inputs[4].as<AdamWStep>();
  return plain_kernel([&cpu, &op, arrays, step, squared_norm = io.in(5), size = io.size(0)] {
    if (!std::isfinite(*squared_norm)) return keep_values(arrays, size);
    const AdamWFactors factors = adamw_factors(op.settings, *step, *squared_norm);
    cpu.for_ranges(size, 1, [&](int64_t begin, int64_t end) { cpu.simd.adamw(factors, arrays, begin, end); });
  });
}

}  // namespace weft

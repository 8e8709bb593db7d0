#include "weft/ops/activation.h"

#include "weft/device/cpu/kernels/kernel.h"

namespace weft {
namespace {

Kernel activation_kernel(Processor& cpu, Activation f, Operands io, const float* up) {
  return flat_kernel(cpu, io.size(0), [f, up, x = io.in(0), y = io.out()](const Simd& simd, int64_t at, int64_t n) {
    simd.activate(f, x + at, advance_optional(up, at), y + at, n);
  });
}

Kernel activation_grad_kernel(Processor& cpu, Activation f, Operands io, const float* x, const float* up,
                              const float* dy) {
  float* const dx = io.out(0);
  float* const dup = up ? io.out(1) : nullptr;
  return flat_kernel(cpu, io.size(0), [=](const Simd& simd, int64_t at, int64_t n) {
    simd.activate_grad(f, x + at, advance_optional(up, at), dy + at, dx + at, advance_optional(dup, at), n);
  });
}

}  // namespace

Kernel cpu_kernel(Processor& cpu, const Activate& op, Operands io) {
  return activation_kernel(cpu, op.function, io, nullptr);
}

Kernel cpu_kernel(Processor& cpu, const Gated& op, Operands io) {
  return activation_kernel(cpu, op.function, io, io.in(1));
}

Kernel cpu_kernel(Processor& cpu, const ActivateGrad& op, Operands io) {
  return activation_grad_kernel(cpu, op.function, io, io.in(1), nullptr, io.in(0));
}

Kernel cpu_kernel(Processor& cpu, const GatedGrad& op, Operands io) {
  return activation_grad_kernel(cpu, op.function, io, io.in(0), io.in(1), io.in(2));
}

}  // namespace weft

#include "weft/ops/activation.h"

#include "weft/device/cpu/kernels/kernel.h"

namespace weft {
namespace {

SpanKernel activation_kernel(const Simd& simd, Activation f, Operands io, FloatsIn up) {
  return {io.size(0), 1, [&simd, f, up, x = io.any_in(0), y = io.any_out()](int64_t at, int64_t end) {
            simd.activate(f, x + at, advance_optional(up, at), y + at, end - at);
          }};
}

SpanKernel activation_grad_kernel(const Simd& simd, Activation f, Operands io, FloatsIn x, FloatsIn up, FloatsIn dy) {
  const FloatsOut dx = io.any_out(0);
  const FloatsOut dup = up ? io.any_out(1) : nullptr;
  return {io.size(0), 1, [=, &simd](int64_t at, int64_t end) {
            simd.activate_grad(f, x + at, advance_optional(up, at), dy + at, dx + at, advance_optional(dup, at),
                               end - at);
          }};
}

}  // namespace

SpanKernel span_kernel(const Simd& simd, const Activate& op, Operands io) {
  return activation_kernel(simd, op.function, io, nullptr);
}

SpanKernel span_kernel(const Simd& simd, const Gated& op, Operands io) {
  return activation_kernel(simd, op.function, io, io.any_in(1));
}

SpanKernel span_kernel(const Simd& simd, const ActivateGrad& op, Operands io) {
  return activation_grad_kernel(simd, op.function, io, io.any_in(1), nullptr, io.any_in(0));
}

SpanKernel span_kernel(const Simd& simd, const GatedGrad& op, Operands io) {
  return activation_grad_kernel(simd, op.function, io, io.any_in(0), io.any_in(1), io.any_in(2));
}

}  // namespace weft

#include "weft/ops/attention.h"

#include <algorithm>
#include <limits>

#include "cuda/attention/cudnn_attention.h"
#include "cuda/attention/kernels.h"
#include "cuda/binders.h"
#include "cuda/kernels/operands.h"
#include "weft/base/error.h"

namespace weft::cuda {
namespace {

AttentionSizes attention_sizes(const Shape& q, int64_t keys) {
  const auto narrow = [](int64_t size) { return static_cast<int>(size); };
  return {narrow(q[0]), narrow(q[1]), narrow(keys), narrow(q[2]), narrow(q[3]), narrow(q[4])};
}

TiledAttention describe_attention(const AttentionSettings& settings, const KernelCall& call) {
  namespace input = attention_input;
  const AttentionSizes sizes = attention_sizes(call.inputs[input::q].shape, call.inputs[input::k].shape[1]);
  const bool is_bf16 = call.inputs[input::q].dtype == DType::bf16;
  if (sizes.dim > widest_head(is_bf16)) {
    refuse(
        "--device cuda: attends with heads of up to {} features in fp32 and {} in bf16, but the model's have {}; use "
        "--device cpu",
        widest_head(false), widest_head(true), sizes.dim);
  }
  const std::vector<DeviceTensor>& in = call.inputs;
  const DeviceTensor& q = in[input::q];
  constexpr int64_t unlimited = std::numeric_limits<int32_t>::max();
  TiledAttention a{sizes};
  a.is_bf16 = is_bf16;
  a.cap = settings.cap;
  a.scale = settings.scale;
  a.reach = static_cast<int32_t>(settings.window > 0 ? std::min(settings.window - 1, unlimited) : unlimited);
  a.dropout = dropout_rule(settings.dropout.probability);
  a.dropout_salt = settings.dropout.salt;
  a.global_group = static_cast<int>(q.global_shape[3]);
  a.first_global_head = static_cast<int>(q.origin[2] * a.global_group + q.origin[3]);
  a.ordinals = in[input::ordinals].as<int32_t>();
  a.positions = in[input::positions].as<int32_t>();
  a.token_keys = in[input::keys].as<int32_t>();
  a.key_ordinals = in[input::key_ordinals].as<int32_t>();
  a.q = q.data;
  a.k = in[input::k].data;
  a.v = in[input::v].data;
  if (in.size() > input::out) {
    a.given_out = in[input::out].data;
    a.given_lse = in[input::lse].as<float>();
  }
  if (in.size() > input::dout) {
    a.dout = in[input::dout].data;
    a.dlse = settings.has_dlse ? in[input::dlse].as<float>() : nullptr;
    a.dq_accum_input = call.accum_inputs.empty() ? nullptr : call.accum_inputs[0];
    a.dq = call.outputs[0].data;
    a.dk = call.outputs[1].data;
    a.dv = call.outputs[2].data;
  } else {
    a.out = call.outputs[0].data;
    a.lse = call.outputs[1].as<float>();
  }
  return a;
}

Kernel bind_cached_attention(Context& context, const CachedAttention& op, const KernelCall& call) {
  CacheAttention a{attention_sizes(call.inputs[0].shape, call.inputs[3].shape[2])};
  const CallOperands io{call};
  a.scale = op.settings.scale;
  a.cap = op.settings.cap;
  a.lse = call.outputs[3].as<float>();
  a.window = static_cast<int>(std::min<int64_t>(op.settings.window, a.keys));
  a.q = io.in(0);
  a.k = io.in(1);
  a.v = io.in(2);
  a.positions = io.ints(5);
  a.places = io.ints(6);
  a.shared_places = io.ints(7);
  a.shared_counts = io.ints(8);
  a.out = io.out(0);
  a.key_cache = io.out(1);
  a.value_cache = io.out(2);
  return {io.size(0) * sizeof(float), [&context, a, call](std::byte* workspace) {
            for (const size_t cache : {1, 2}) {
              const DeviceTensor &before = call.inputs[cache + 2], &after = call.outputs[cache];
              if (before.data == after.data || after.size() == 0) continue;
              check(cudaMemcpyAsync(after.data, before.data, after.size() * byte_size(after.dtype),
                                    cudaMemcpyDeviceToDevice, context.stream),
                    "copying a cache");
            }
            run(a, reinterpret_cast<float*>(workspace), context.stream);
          }};
}

}  // namespace

std::optional<Kernel> bind_attention(Context& context, const KernelCall& call) {
  if (const auto* cached = dynamic_cast<const CachedAttention*>(call.op))
    return bind_cached_attention(context, *cached, call);
  const auto* op = dynamic_cast<const AttentionOp*>(call.op);
  if (op == nullptr) return std::nullopt;
  const TiledAttention a = describe_attention(op->settings, call);
  if (std::optional<Kernel> fused = bind_cudnn_attention(context, *op, call, a)) return fused;
  const bool backward = call.inputs.size() > attention_input::dout;
  return Kernel{tiled_workspace_bytes(a), [&context, a, backward](std::byte* workspace) {
                  (backward ? run_backward : run_forward)(a, workspace, context.stream);
                }};
}

}  // namespace weft::cuda

#pragma once

#include <optional>

#include "cuda/attention/kernels.h"
#include "cuda/context.h"
#include "weft/device/device.h"
#include "weft/ops/attention.h"

namespace weft::cuda {

/// Nothing unless the call is in bf16, has a known mask and no dropout, and cuDNN has a deterministic engine for it.
std::optional<Kernel> bind_cudnn_attention(Context& context, const AttentionOp& op, const KernelCall& call,
                                           const AttentionSizes& sizes);

}  // namespace weft::cuda

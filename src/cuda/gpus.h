// What the driver says about the GPUs.
#pragma once

#include <vector>

#include "cuda/context.h"
#include "weft/device/cuda/module.h"

namespace weft::cuda {

std::vector<GpuInfo> list_gpus();
GpuInfo gpu_info(int index);
Gpu gpu_limits(int index);

}  // namespace weft::cuda

#pragma once

#include <memory>

#include "weft/device/device.h"

namespace weft::cuda {

std::unique_ptr<Device> open_gpu(int index, DType products);

}  // namespace weft::cuda

#pragma once

#include "weft/device/cpu/processor.h"

namespace weft {

/// Any sizes, 0 included. The bits of the result depend on the shapes and the instruction set alone.
void matmul(Processor& cpu, const Product& product);

}  // namespace weft

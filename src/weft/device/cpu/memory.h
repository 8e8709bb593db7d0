#pragma once

#include "weft/device/device.h"

namespace weft {

/// Zeroed memory that the kernel is asked to back with huge pages. A page is not resident until it is touched.
DeviceMemory allocate_huge_pages(size_t bytes);

}  // namespace weft

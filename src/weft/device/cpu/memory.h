#pragma once

#include "weft/device/device.h"

namespace weft {

inline constexpr size_t huge_page_bytes = 2 << 20;

/// Zeroed memory that the kernel is asked to back with huge pages. A page is not resident until it is touched.
DeviceMemory allocate_huge_pages(size_t bytes);

}  // namespace weft

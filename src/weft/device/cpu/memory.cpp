#include "weft/device/cpu/memory.h"

#include <sys/mman.h>

#include "weft/base/error.h"
#include "weft/base/text.h"

namespace weft {

DeviceMemory allocate_huge_pages(size_t bytes) {
  const size_t mapped = bytes + huge_page_bytes;
  void* const mapping = mmap(nullptr, mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) fail("cannot allocate {}: {}", format_bytes(bytes), system_reason());
  void* start = mapping;
  size_t space = mapped;
  std::align(huge_page_bytes, bytes, start, space);
  // Only speed depends on this, so a kernel without huge pages is no error.
  madvise(start, bytes, MADV_HUGEPAGE);
  return {static_cast<std::byte*>(start), [mapping, mapped](std::byte*) { munmap(mapping, mapped); }};
}

}  // namespace weft

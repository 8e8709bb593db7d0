#include "weft/transfer/shm/copy.h"

#include <algorithm>
#include <cstdint>
#include <cstring>

#if defined(__x86_64__)
#include <emmintrin.h>
#endif

namespace weft {

void copy_block(std::byte* to, const std::byte* from, size_t bytes, [[maybe_unused]] size_t total_bytes) {
  size_t done = 0;
#if defined(__x86_64__)
  if (total_bytes >= uncached_bytes) {
    done = std::min(bytes, -reinterpret_cast<uintptr_t>(to) % 64);
    std::memcpy(to, from, done);
    for (; done + 64 <= bytes; done += 64) {
#pragma GCC unroll 4
      for (int quarter = 0; quarter < 4; ++quarter) {
        _mm_stream_si128(reinterpret_cast<__m128i*>(to + done) + quarter,
                         _mm_loadu_si128(reinterpret_cast<const __m128i*>(from + done) + quarter));
      }
    }
    _mm_sfence();
  }
#endif
  if (done < bytes) std::memcpy(to + done, from + done, bytes - done);
}

}  // namespace weft

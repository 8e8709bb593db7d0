#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>

namespace weft {

/// Wakes threads that wait for news. It works between processes too, and zeroed memory is a valid one.
class alignas(64) Doorbell {
 public:
  /// Read this before looking for work, and pass it to `sleep` if there is none.
  uint32_t rings() const { return rings_.load(); }
  /// Makes a system call only if somebody sleeps.
  void ring();
  /// Returns at once if the bell has rung since `seen`, and may return early for no reason.
  void sleep(uint32_t seen, std::chrono::nanoseconds at_most);

 private:
  std::atomic<uint32_t> rings_ = 0;
  std::atomic<uint32_t> sleepers_ = 0;
};

}  // namespace weft

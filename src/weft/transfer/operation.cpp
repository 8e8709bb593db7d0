#include "weft/transfer/operation.h"

#include <exception>

#include "weft/transfer/engine.h"

namespace weft {

void Operation::wait() {
  if (running_.load(std::memory_order_acquire)) engine_.wait(*this);
}

bool Operation::test() {
  if (running_.load(std::memory_order_acquire)) engine_.poll();
  return !running_.load(std::memory_order_acquire);
}

void Operation::settle() noexcept {
  if (!running_.load(std::memory_order_acquire)) return;
  if (std::uncaught_exceptions() > 0) return engine_.abandon();
  try {
    wait();
  } catch (const std::exception&) {
    // The engine keeps the error for its next call.
  }
}

void Operation::check_idle() const {
  if (!running_.load(std::memory_order_acquire)) return;
  engine_.poll();  // throws if the job has failed
  fail("a transfer was started again before it was waited for");
}

}  // namespace weft

#pragma once

#include <boost/context/fiber.hpp>
#include <cstddef>

namespace weft::cuda::emulation {

/// A function on a stack of its own, which can be left and entered again. AddressSanitizer is told of each switch.
class Fiber {
 public:
  /// `body` never returns, so a fiber is never destroyed. `index` tells fibers that take turns apart.
  Fiber(void (*body)(), size_t index);

  /// Runs the body until it calls `leave`.
  void enter();
  void leave();

 private:
  struct Stack {
    const void* bottom = nullptr;
    size_t bytes = 0;
  };

  Stack own_, outer_;
  /// Whichever side is not running.
  boost::context::fiber other_;
};

}  // namespace weft::cuda::emulation

#include "cuda/emulation/fiber.h"

#include <boost/context/protected_fixedsize_stack.hpp>

// Null unless the program has AddressSanitizer.
extern "C" [[gnu::weak]] void __sanitizer_start_switch_fiber(void** saved, const void* bottom, size_t bytes);
extern "C" [[gnu::weak]] void __sanitizer_finish_switch_fiber(void* saved, const void** bottom, size_t* bytes);

namespace weft::cuda::emulation {

Fiber::Fiber(void (*body)(), size_t index) {
  boost::context::protected_fixedsize_stack allocator(size_t{256} << 10);
  const boost::context::stack_context stack = allocator.allocate();
  own_ = {static_cast<char*>(stack.sp) - stack.size, stack.size};
  // Stacks that all began at a page's end would compete for a few sets of the cache.
  const size_t skipped = index % 16 * 256;
  const boost::context::preallocated place(static_cast<char*>(stack.sp) - skipped, stack.size - skipped, stack);
  other_ = {std::allocator_arg, place, allocator, [this, body](boost::context::fiber&& outer) {
              if (__sanitizer_finish_switch_fiber)
                __sanitizer_finish_switch_fiber(nullptr, &outer_.bottom, &outer_.bytes);
              other_ = std::move(outer);
              body();
              return std::move(other_);
            }};
}

void Fiber::enter() {
  void* saved = nullptr;
  if (__sanitizer_start_switch_fiber) __sanitizer_start_switch_fiber(&saved, own_.bottom, own_.bytes);
  other_ = std::move(other_).resume();
  if (__sanitizer_finish_switch_fiber) __sanitizer_finish_switch_fiber(saved, nullptr, nullptr);
}

void Fiber::leave() {
  void* saved = nullptr;
  if (__sanitizer_start_switch_fiber) __sanitizer_start_switch_fiber(&saved, outer_.bottom, outer_.bytes);
  other_ = std::move(other_).resume();
  if (__sanitizer_finish_switch_fiber) __sanitizer_finish_switch_fiber(saved, &outer_.bottom, &outer_.bytes);
}

}  // namespace weft::cuda::emulation

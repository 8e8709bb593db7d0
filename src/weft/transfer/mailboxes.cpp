#include "weft/transfer/mailboxes.h"

#include <sys/mman.h>

#include "weft/base/error.h"
#include "weft/base/shape.h"
#include "weft/transfer/futex.h"

namespace weft {
namespace {

/// The tag has a cache line of its own, before the content.
constexpr int64_t tag_bytes = 64;

}  // namespace

// A message comes once in a stage's whole call, so spinning before the sleep would gain nothing.
void Mailbox::await(uint32_t tag) const {
  for (uint32_t seen = tag_->load(); seen != tag; seen = tag_->load()) sleep_while(*tag_, seen);
}

void Mailbox::announce(uint32_t tag) const {
  tag_->store(tag);
  wake_sleepers(*tag_);
}

Mailboxes::Mailboxes(std::span<const size_t> sizes, int sets) : sizes_(sizes.begin(), sizes.end()) {
  for (const size_t size : sizes) {
    starts_.push_back(starts_.back() + tag_bytes + round_up(static_cast<int64_t>(size), tag_bytes));
  }
  mapped_bytes_ = starts_.back() * sets;
  if (mapped_bytes_ == 0) return;
  void* mapping = mmap(nullptr, mapped_bytes_, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED)
    fail("cannot map {} bytes of mailboxes: {}; lower --micro-batch", mapped_bytes_, system_reason());
  memory_ = static_cast<std::byte*>(mapping);
}

Mailboxes::~Mailboxes() {
  if (memory_ != nullptr) munmap(memory_, mapped_bytes_);
}

Mailbox Mailboxes::at(int set, int index) const {
  std::byte* start = memory_ + set * starts_.back() + starts_[index];
  return {reinterpret_cast<std::atomic<uint32_t>*>(start), {start + tag_bytes, sizes_[index]}};
}

}  // namespace weft

#include "weft/checkpoint/bulk_writer.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <utility>

namespace weft {
namespace {

/// What direct writes need of addresses, offsets and lengths, on disks with sectors of up to this size.
constexpr size_t direct_alignment = 4096;

}  // namespace

BulkWriter::BulkWriter(File& file, uint64_t total, size_t largest, IsUrgent is_urgent)
    : file_(file),
      is_urgent_(std::move(is_urgent)),
      storage_(std::min<uint64_t>(total, largest) + 2 * direct_alignment),
      buffer_(std::span(storage_).subspan(-reinterpret_cast<uintptr_t>(storage_.data()) % direct_alignment)),
      begin_(file.size() % direct_alignment),
      end_(begin_) {
  // Only speed depends on this. If there is no room, a write will say so.
  if (total > largest) ::fallocate(file.descriptor(), 0, 0, static_cast<off_t>(file.size() + total));
}

std::span<std::byte> BulkWriter::next(size_t bytes) {
  if (end_ + bytes > buffer_.size()) {
    const size_t whole_pages = end_ - end_ % direct_alignment;
    write_up_to(whole_pages);
    end_ -= whole_pages;
    std::memmove(buffer_.data(), buffer_.data() + whole_pages, end_);
  }
  return buffer_.subspan(std::exchange(end_, end_ + bytes), bytes);
}

void BulkWriter::finish() { write_up_to(end_); }

void BulkWriter::write_up_to(size_t end) {
  size_t at = std::exchange(begin_, 0);
  if (at == 0 && end % direct_alignment == 0 && is_urgent_ && !is_urgent_() && bypass_cache(true)) {
    const ssize_t written = ::write(file_.descriptor(), buffer_.data(), end);
    at = std::max<ssize_t>(0, written);
    if (at == end) return;
    // The ordinary way either works, or says what is wrong.
    is_urgent_ = nullptr;
  }
  bypass_cache(false);
  file_.write(buffer_.data() + at, end - at);
}

/// Some file systems have no direct writes.
bool BulkWriter::bypass_cache(bool bypass) {
  if (bypass == bypasses_cache_) return true;
  const int flags = ::fcntl(file_.descriptor(), F_GETFL) & ~O_DIRECT;
  if (::fcntl(file_.descriptor(), F_SETFL, bypass ? flags | O_DIRECT : flags) != 0) return false;
  bypasses_cache_ = bypass;
  return true;
}

}  // namespace weft

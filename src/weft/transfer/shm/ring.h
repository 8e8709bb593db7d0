// One direction between two ranks of a host: a ring of cells, each a cache line, and a ring of bytes for what does not
// fit in a cell. The reader watches the next cell itself, so a small message costs it one cache miss.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>

namespace weft {

struct Note {
  enum class Kind : uint32_t {
    whole,    ///< A message, with its content. Its label lies in `ticket` and `place`.
    offer,    ///< A message that stays with the sender, at `place` if the receiver can reach it. Its content is its
              ///< label.
    taken,    ///< The receiver has read the offer `ticket` in place.
    grant,    ///< The sender is to deliver `ticket` to the receive `tag`: at `place`, or else in pieces.
    piece,    ///< The next bytes for the receive `ticket`.
    written,  ///< The receive `ticket` has its data in place.
  };

  Kind kind;
  uint64_t tag = 0;
  uint64_t bytes = 0;
  uint64_t ticket = 0;
  uint64_t place = 0;
};

/// A long copy between registered buffers, of which both ends take blocks. Only the receiver starts one.
struct JointCopy {
  alignas(64) std::atomic<uint64_t> unclaimed;
  std::atomic<uint64_t> unfinished;
  uint64_t from;
  uint64_t to;
  uint64_t bytes;
  uint64_t block_bytes;
};

/// Rings shrink as peers multiply, so that a rank's rings stay about the size of a second-level cache.
constexpr size_t ring_capacity(size_t members) { return members <= 3 ? 128 << 10 : 32 << 10; }

/// One end of a ring.
class Ring {
 public:
  /// Content up to this size lies in the cell.
  static constexpr size_t inline_bytes = 16;

  static constexpr size_t memory_bytes(size_t capacity) { return sizeof(Shared) + capacity; }

  /// `capacity` is a power of two.
  Ring(std::byte* memory, size_t capacity)
      : shared_(reinterpret_cast<Shared*>(memory)), bytes_(memory + sizeof(Shared)), capacity_(capacity) {}

  size_t largest_content() const { return capacity_ / 4; }
  JointCopy& joint_copy() const { return shared_->joint_copy; }

  /// Fails if the ring is full.
  bool try_write(const Note& note, const void* content = nullptr, size_t length = 0) {
    const uint64_t start = start_of(length);
    const uint64_t end = start + stored_bytes(length);
    if (cells_ - freed_cells_ >= cell_count || end - freed_bytes_ > capacity_) {
      freed_cells_ = shared_->freed_cells.load(std::memory_order_acquire);
      freed_bytes_ = shared_->freed_bytes.load(std::memory_order_acquire);
      if (cells_ - freed_cells_ >= cell_count || end - freed_bytes_ > capacity_) return false;
    }
    if (length > inline_bytes) std::memcpy(bytes_ + (start & (capacity_ - 1)), content, length);
    Cell& cell = shared_->cells[cells_ % cell_count];
    cell.note = note;
    if (length > 0 && length <= inline_bytes) std::memcpy(cell.content.data(), content, length);
    position_ = end;
    cell.number.store(++cells_, std::memory_order_release);
    return true;
  }

  /// The oldest note, which stays until `pop`, or null.
  const Note* peek() const {
    const Cell& cell = shared_->cells[cells_ % cell_count];
    return cell.number.load(std::memory_order_acquire) == cells_ + 1 ? &cell.note : nullptr;
  }

  const std::byte* content(size_t length) const {
    if (length <= inline_bytes) return shared_->cells[cells_ % cell_count].content.data();
    return bytes_ + (start_of(length) & (capacity_ - 1));
  }

  /// Room is handed back a quarter of a ring at a time. Says whether that happened, and so the writer should be woken.
  bool pop(size_t length) {
    position_ = start_of(length) + stored_bytes(length);
    if (++cells_ - freed_cells_ < cell_count / 4 && position_ - freed_bytes_ < capacity_ / 4) return false;
    shared_->freed_cells.store(freed_cells_ = cells_, std::memory_order_release);
    shared_->freed_bytes.store(freed_bytes_ = position_, std::memory_order_release);
    return true;
  }

 private:
  static constexpr size_t cell_count = 256;

  struct alignas(64) Cell {
    std::atomic<uint64_t> number;
    Note note;
    std::array<std::byte, inline_bytes> content;
  };
  static_assert(sizeof(Cell) == 64);

  struct Shared {
    alignas(64) std::atomic<uint64_t> freed_cells;
    std::atomic<uint64_t> freed_bytes;
    JointCopy joint_copy;
    std::array<Cell, cell_count> cells;
  };

  static size_t stored_bytes(size_t length) { return length <= inline_bytes ? 0 : (length + 63) / 64 * 64; }

  /// Content never wraps around.
  uint64_t start_of(size_t length) const {
    const size_t left = capacity_ - (position_ & (capacity_ - 1));
    return stored_bytes(length) <= left ? position_ : position_ + left;
  }

  Shared* shared_;
  std::byte* bytes_;
  size_t capacity_;
  uint64_t cells_ = 0;
  uint64_t position_ = 0;
  uint64_t freed_cells_ = 0;
  uint64_t freed_bytes_ = 0;
};

}  // namespace weft

// The memory that the ranks of one host share: one sparse file in memory, which each maps whole. It holds a seat for
// each rank, a ring for each ordered pair, and a heap for each rank. Its zero pages are a valid initial state.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <string_view>
#include <vector>

#include "weft/transfer/doorbell.h"

namespace weft {

/// Has no name, so it needs no room in /dev/shm and vanishes with the last rank.
class SharedFile {
 public:
  SharedFile();
  /// Opens the one that another process holds.
  SharedFile(int process, int descriptor);
  SharedFile(const SharedFile&) = delete;
  SharedFile& operator=(const SharedFile&) = delete;
  ~SharedFile();

  int descriptor() const { return descriptor_; }

 private:
  int descriptor_;
};

enum class Presence : uint32_t { coming, here, finished, failed };

struct Seat {
  Doorbell news;
  Doorbell summons;
  alignas(64) std::atomic<Presence> presence;
  /// Where the rank last waited, counting from 1.
  std::atomic<int> core;
  /// The rank has operations under way, and is busy with something else.
  alignas(64) std::atomic<bool> unattended;
  std::atomic<uint64_t> beats;
  std::array<char, 256> last_words;
};

class Segment {
 public:
  static constexpr size_t huge_page_bytes = 2 << 20;
  static constexpr size_t most_visited_pages(int members) { return std::clamp(2 * (members - 1), 4, 16); }

  /// Members count from 0 within the host.
  Segment(std::shared_ptr<const SharedFile> file, int members, int member, size_t ring_bytes);
  Segment(const Segment&) = delete;
  Segment& operator=(const Segment&) = delete;
  ~Segment();

  Seat& seat(int member) const { return reinterpret_cast<Seat*>(memory_)[member]; }
  Seat& own() const { return seat(member_); }
  std::byte* ring(int from, int to) const { return memory_ + rings_start_ + (from * members_ + to) * ring_bytes_; }

  /// Names an address for the other members. It is 0 for memory that they cannot reach.
  uint64_t place_of(const std::byte* address) const {
    const uintptr_t place = reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(memory_);
    return place < bytes_ ? place : 0;
  }
  std::byte* at(uint64_t place) const { return memory_ + place; }

  /// Zeroed memory from this member's heap, or null if that is full.
  std::byte* take(size_t bytes, bool huge);
  void give_back(std::byte* start, size_t bytes);

  /// Call after using a peer's memory. Only the last few pages stay mapped, so that the resident set, which `top` and
  /// batch systems charge this rank for, does not grow by its peers' arenas.
  void note_visit(const std::byte* start, size_t bytes);

  /// Whether a member that has come still has its process.
  bool lives(int member) const;
  /// Whether spinning would keep no peer from running.
  bool has_own_core() const;
  void announce(Presence presence) const;
  void announce_failure(std::string_view reason) const;

 private:
  struct Extent {
    size_t start;
    size_t end;
  };

  size_t heap_start() const { return heaps_start_ + member_ * heap_bytes_; }
  void free_extent(Extent extent);

  std::shared_ptr<const SharedFile> file_;
  int members_;
  int member_;
  size_t ring_bytes_;
  size_t rings_start_;
  size_t heaps_start_;
  size_t heap_bytes_;
  size_t bytes_;
  void* mapping_;
  std::byte* memory_;

  std::mutex heap_mutex_;
  /// In order, and apart from each other.
  std::vector<Extent> free_;
  /// Huge pages' numbers, the latest first.
  std::vector<size_t> visited_;
};

/// Whether shared memory gets huge pages wherever private memory does. That takes Linux 6.1, or `shmem_enabled`.
bool shared_pages_are_as_fast();

}  // namespace weft

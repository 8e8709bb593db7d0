#include "weft/transfer/shm/segment.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <string>

#include "weft/base/error.h"
#include "weft/base/shape.h"
#include "weft/base/text.h"

namespace weft {
namespace {

static_assert(std::atomic<uint64_t>::is_always_lock_free, "atomics with locks do not work between processes");

/// MADV_COLLAPSE, which older headers lack. It makes huge pages even where shared memory gets none by itself.
constexpr int advise_collapse = 25;

/// The largest base page of any Linux, and the window that it maps around a fault.
constexpr int64_t heap_unit_bytes = 64 << 10;

size_t in_units(size_t bytes, int64_t unit) { return round_up(static_cast<int64_t>(bytes), unit); }

/// Untouched pages are free, so a heap could hold all of the machine's memory, unless a limit forbids it.
size_t choose_heap_bytes(int members, size_t heaps_start) {
  size_t room = size_t{1} << 44;
  rlimit limit{};
  if (getrlimit(RLIMIT_FSIZE, &limit) == 0) room = std::min<size_t>(room, limit.rlim_cur);
  if (getrlimit(RLIMIT_AS, &limit) == 0) room = std::min<size_t>(room, limit.rlim_cur / 4);
  if (room < heaps_start) {
    fail("the ranks need {} of shared memory, which `ulimit -f` or `ulimit -v` forbids; raise the limit",
         format_bytes(heaps_start));
  }
  const auto machine = static_cast<size_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
  return std::min(machine, (room - heaps_start) / members) / Segment::huge_page_bytes * Segment::huge_page_bytes;
}

/// A huge page of a file can be mapped only at an address that is aligned alike. Returns the start, or null.
std::byte* map_aligned(int descriptor, size_t bytes, void*& mapping) {
  mapping = mmap(nullptr, bytes + Segment::huge_page_bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) return nullptr;
  std::byte* start =
      static_cast<std::byte*>(mapping) + -reinterpret_cast<uintptr_t>(mapping) % Segment::huge_page_bytes;
  if (ftruncate(descriptor, static_cast<off_t>(bytes)) == 0 &&
      mmap(start, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, descriptor, 0) != MAP_FAILED) {
    return start;
  }
  munmap(mapping, bytes + Segment::huge_page_bytes);
  return nullptr;
}

/// Only speed depends on it, so a refusal is no error. The pages join the resident set when they are used.
void make_huge_pages(std::byte* start, size_t bytes) {
  if (madvise(start, bytes, MADV_HUGEPAGE) != 0) return;
  for (size_t at = 0; at < bytes; at += Segment::huge_page_bytes) {
    // A huge page goes to the NUMA node of its one small page. Where nodes take turns, a page's place decides which.
    constexpr size_t small_page_bytes = 4096;
    start[at + at / Segment::huge_page_bytes * small_page_bytes % Segment::huge_page_bytes] = std::byte{0};
    madvise(start + at, Segment::huge_page_bytes, advise_collapse);
    madvise(start + at, Segment::huge_page_bytes, MADV_DONTNEED);
  }
}

/// A member holds a lock on its byte of the file, which the kernel drops when its process ends.
struct flock seat_lock(int member) {
  return {.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = member, .l_len = 1};
}

bool huge_page_setting_is(const char* file, std::string_view choice) {
  std::string choices;
  std::getline(std::ifstream(std::string("/sys/kernel/mm/transparent_hugepage/") + file), choices);
  return choices.empty() || choices.find(choice) != std::string::npos;
}

}  // namespace

SharedFile::SharedFile() : descriptor_(memfd_create("weft", MFD_CLOEXEC)) {
  if (descriptor_ < 0) fail("cannot make shared memory: {}; use --transport net", system_reason());
}

SharedFile::SharedFile(int process, int descriptor)
    : descriptor_(open(fmt::format("/proc/{}/fd/{}", process, descriptor).c_str(), O_RDWR | O_CLOEXEC)) {
  if (descriptor_ >= 0) return;
  fail("cannot open the shared memory of process {}: {}; use --transport net", process, system_reason());
}

SharedFile::~SharedFile() { close(descriptor_); }

Segment::Segment(std::shared_ptr<const SharedFile> file, int members, int member, size_t ring_bytes)
    : file_(std::move(file)),
      members_(members),
      member_(member),
      ring_bytes_(in_units(ring_bytes, heap_unit_bytes)),
      rings_start_(in_units(members * sizeof(Seat), heap_unit_bytes)),
      heaps_start_(in_units(rings_start_ + ring_bytes_ * members * members, huge_page_bytes)),
      heap_bytes_(choose_heap_bytes(members, heaps_start_)),
      bytes_(heaps_start_ + members * heap_bytes_),
      memory_(map_aligned(file_->descriptor(), bytes_, mapping_)),
      visited_(most_visited_pages(members)) {
  if (memory_ == nullptr) fail("cannot map shared memory for {} ranks: {}; use fewer ranks", members, system_reason());
  madvise(memory_, bytes_, MADV_DONTDUMP);
  free_.reserve(1024);
  free_.push_back({heap_start(), heap_start() + heap_bytes_});
  struct flock lock = seat_lock(member);
  fcntl(file_->descriptor(), F_SETLK, &lock);
  announce(Presence::here);
}

Segment::~Segment() { munmap(mapping_, bytes_ + huge_page_bytes); }

std::byte* Segment::take(size_t bytes, bool huge) {
  const size_t huge_bytes = huge ? bytes / huge_page_bytes * huge_page_bytes : 0;
  std::unique_lock lock(heap_mutex_);
  for (auto extent = free_.begin(); bytes <= heap_bytes_ && extent != free_.end(); ++extent) {
    const size_t start = in_units(extent->start, huge_bytes > 0 ? huge_page_bytes : heap_unit_bytes);
    const size_t end = start + in_units(std::max<size_t>(1, bytes), heap_unit_bytes);
    if (end > extent->end) continue;
    const Extent whole = *extent;
    free_.erase(extent);
    free_extent({whole.start, start});
    free_extent({end, whole.end});
    lock.unlock();
    if (huge_bytes > 0) make_huge_pages(at(start), huge_bytes);
    return at(start);
  }
  return nullptr;
}

void Segment::give_back(std::byte* start, size_t bytes) {
  const size_t length = in_units(std::max<size_t>(1, bytes), heap_unit_bytes);
  if (madvise(start, length, MADV_REMOVE) != 0) std::fill_n(start, length, std::byte{0});
  const std::lock_guard lock(heap_mutex_);
  free_extent({place_of(start), place_of(start) + length});
}

void Segment::free_extent(Extent extent) {
  if (extent.start == extent.end) return;
  auto next = std::ranges::lower_bound(free_, extent.start, {}, &Extent::start);
  if (next != free_.end() && next->start == extent.end) {
    extent.end = next->end;
    next = free_.erase(next);
  }
  if (next != free_.begin() && std::prev(next)->end == extent.start) {
    std::prev(next)->end = extent.end;
  } else {
    free_.insert(next, extent);
  }
}

void Segment::note_visit(const std::byte* start, size_t bytes) {
  const size_t place = place_of(start);
  if (place - heap_start() < heap_bytes_) return;
  for (size_t page = place / huge_page_bytes; page * huge_page_bytes < place + bytes; ++page) {
    // No heap is in page 0, so that marks a free entry.
    const auto entry = std::find(visited_.begin(), visited_.end() - 1, page);
    if (*entry != page && *entry != 0) madvise(at(*entry * huge_page_bytes), huge_page_bytes, MADV_DONTNEED);
    *entry = page;
    std::rotate(visited_.begin(), entry, entry + 1);
  }
}

bool Segment::lives(int member) const {
  struct flock lock = seat_lock(member);
  return fcntl(file_->descriptor(), F_GETLK, &lock) != 0 || lock.l_type != F_UNLCK;
}

bool Segment::has_own_core() const {
  const int core = sched_getcpu() + 1;
  if (own().core.load() != core) own().core.store(core);
  for (int member = 0; member < members_; ++member) {
    if (member != member_ && seat(member).core.load() == core) return false;
  }
  return true;
}

void Segment::announce(Presence presence) const {
  own().presence.store(presence);
  for (int member = 0; member < members_; ++member) seat(member).news.ring();
}

void Segment::announce_failure(std::string_view reason) const {
  if (own().presence.load() != Presence::here) return;
  reason.copy(own().last_words.data(), own().last_words.size() - 1);
  announce(Presence::failed);
}

bool shared_pages_are_as_fast() {
  if (huge_page_setting_is("enabled", "[never]")) return true;
  if (huge_page_setting_is("shmem_enabled", "[deny]")) return false;
  // Advice that the kernel knows succeeds on no bytes.
  return !huge_page_setting_is("shmem_enabled", "[never]") || madvise(nullptr, 0, advise_collapse) == 0;
}

}  // namespace weft

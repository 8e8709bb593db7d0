#include "weft/base/file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <utility>

#include "weft/base/error.h"
#include "weft/base/limits.h"

namespace weft {
namespace {

[[noreturn]] void fail_writing(const fs::path& path) {
  const char* cure = errno == ENOSPC || errno == EDQUOT ? "free some disk space" : "check the path and its permissions";
  fail("{}: cannot write: {}; {}", path.string(), system_reason(), cure);
}

int open_for_writing(const fs::path& path, int flags) {
  const int descriptor = ::open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | flags, 0666);
  if (descriptor < 0) fail_writing(path);
  return descriptor;
}

}  // namespace

File File::open(const fs::path& path) {
  const int descriptor = ::open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) refuse("{}: cannot open: {}; check the path and its permissions", path.string(), system_reason());
  File file(path, descriptor);
  if (fs::is_directory(path)) refuse("{}: is a folder; name a file", path.string());
  return file;
}

File File::create(const fs::path& path) { return {path, open_for_writing(path, O_TRUNC)}; }

File File::append_to(const fs::path& path) { return {path, open_for_writing(path, O_APPEND)}; }

File File::update(const fs::path& path) { return {path, open_for_writing(path, 0)}; }

File::File(File&& other) noexcept : path_(std::move(other.path_)), descriptor_(std::exchange(other.descriptor_, -1)) {}

File& File::operator=(File&& other) noexcept {
  std::swap(path_, other.path_);
  std::swap(descriptor_, other.descriptor_);
  return *this;
}

File::~File() {
  if (descriptor_ >= 0) ::close(descriptor_);
}

uint64_t File::size() const {
  struct stat status {};
  if (::fstat(descriptor_, &status) != 0) fail("{}: cannot read its size: {}", path_.string(), system_reason());
  return status.st_size;
}

size_t File::read(void* into, size_t bytes) {
  size_t done = 0;
  while (done < bytes) {
    const ssize_t count = ::read(descriptor_, static_cast<char*>(into) + done, bytes - done);
    if (count == 0) break;
    if (count < 0 && errno != EINTR) refuse("{}: cannot read: {}; check the disk", path_.string(), system_reason());
    if (count > 0) done += count;
  }
  return done;
}

void File::read_at(uint64_t offset, void* into, size_t bytes) const {
  for (size_t done = 0; done < bytes;) {
    const ssize_t count =
        ::pread(descriptor_, static_cast<char*>(into) + done, bytes - done, static_cast<off_t>(offset + done));
    if (count == 0) refuse("{}: cut off at byte {}; fetch or write it again", path_.string(), offset + done);
    if (count < 0 && errno != EINTR) refuse("{}: cannot read: {}; check the disk", path_.string(), system_reason());
    if (count > 0) done += count;
  }
}

void File::write(const void* from, size_t bytes) {
  for (size_t done = 0; done < bytes;) {
    const ssize_t count = ::write(descriptor_, static_cast<const char*>(from) + done, bytes - done);
    if (count < 0 && errno != EINTR) fail_writing(path_);
    if (count > 0) done += count;
  }
}

void File::write_at(uint64_t offset, const void* from, size_t bytes) {
  if (::lseek(descriptor_, static_cast<off_t>(offset), SEEK_SET) < 0) fail_writing(path_);
  write(from, bytes);
}

void File::sync() {
  if (::fsync(descriptor_) != 0) fail_writing(path_);
}

MappedFile::MappedFile(const File& file) {
  const size_t size = file.size();
  if (size == 0) return;
  void* start = ::mmap(nullptr, size, PROT_READ, MAP_SHARED, file.descriptor(), 0);
  if (start == MAP_FAILED) refuse("{}: cannot map: {}; use a regular file", file.path().string(), system_reason());
  bytes_ = {static_cast<const char*>(start), size};
}

MappedFile::MappedFile(MappedFile&& other) noexcept : bytes_(std::exchange(other.bytes_, {})) {}

MappedFile& MappedFile::operator=(MappedFile&& other) noexcept {
  std::swap(bytes_, other.bytes_);
  return *this;
}

MappedFile::~MappedFile() {
  if (!bytes_.empty()) ::munmap(const_cast<char*>(bytes_.data()), bytes_.size());
}

void MappedFile::release(size_t start, size_t count) const {
  // A fault may map the page cache's neighbouring pages too, up to a huge page.
  constexpr size_t window = 2 << 20;
  const size_t first = start < window ? 0 : (start / window - 1) * window;
  const size_t end = std::min(bytes_.size(), start + count + window);
  ::madvise(const_cast<char*>(bytes_.data()) + first, end - first, MADV_DONTNEED);
}

void MappedFile::prefetch(size_t offset, size_t bytes) const {
  const size_t start = offset - offset % static_cast<size_t>(::sysconf(_SC_PAGESIZE));
  const size_t end = std::min(offset + bytes, bytes_.size());
  if (start < end) ::madvise(const_cast<char*>(bytes_.data()) + start, end - start, MADV_WILLNEED);
}

std::string read_file(const fs::path& path) {
  File file = File::open(path);
  const auto check_size = [&](uint64_t bytes) {
    if (bytes <= largest_whole_file) return;
    refuse("{}: is over {} GiB, too large for what it should hold; check that it is the right file", path.string(),
           largest_whole_file >> 30);
  };
  check_size(file.size());
  // Pipes and files of /proc report no size.
  std::string content(file.size() + 4096, '\0');
  size_t filled = file.read(content.data(), content.size());
  while (filled == content.size()) {
    check_size(filled);
    content.resize(std::min(2 * filled, largest_whole_file + 1));
    filled += file.read(content.data() + filled, content.size() - filled);
  }
  content.resize(filled);
  return content;
}

void write_file(const fs::path& path, std::string_view content) {
  const fs::path draft = path.string() + ".partial";
  File file = File::create(draft);
  file.write(content);
  file.sync();
  if (::rename(draft.c_str(), path.c_str()) != 0) fail_writing(path);
}

void sync_folder(const fs::path& folder) {
  const int descriptor = ::open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (descriptor < 0) fail_writing(folder);
  // Some network file systems cannot sync a folder.
  const bool synced = ::fsync(descriptor) == 0 || errno == EINVAL;
  ::close(descriptor);
  if (!synced) fail_writing(folder);
}

}  // namespace weft

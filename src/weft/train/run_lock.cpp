#include "weft/train/run_lock.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <thread>

#include "weft/base/error.h"
#include "weft/checkpoint/checkpoint.h"
#include "weft/train/metrics_log.h"

namespace weft {
namespace {

int open_writable_folder(const fs::path& out) {
  std::error_code error;
  fs::create_directories(out, error);
  const bool usable = !error && ::access(out.c_str(), W_OK) == 0;
  const int descriptor = usable ? ::open(out.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;
  if (descriptor >= 0) return descriptor;
  refuse("--out {}: cannot write there: {}; name another folder", out.string(),
         error ? error.message() : system_reason());
}

/// The ranks of a job that was killed hold its lock until they are gone, which takes a moment. A file system without
/// locks fails otherwise, and then the run goes on without one.
bool stays_locked(int descriptor) {
  for (int attempt = 0; attempt < 100; ++attempt) {
    if (::flock(descriptor, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
  return true;
}

}  // namespace

void check_writable(const fs::path& folder) {
  if (!fs::exists(folder) || ::access(folder.c_str(), W_OK) == 0) return;
  refuse("{}: cannot write there: {}; change its permissions, or copy the run to another --out", folder.string(),
         system_reason());
}

RunLock::RunLock(const fs::path& out, bool resume) : descriptor_(open_writable_folder(out)) {
  const bool taken = stays_locked(descriptor_);
  const bool holds_run = fs::exists(metrics_path(out)) || !checkpoint_steps(out).empty();
  if (!taken && (resume || !holds_run)) return;
  ::close(descriptor_);
  if (taken) refuse("--out {}: another job is writing there; stop it, or name another folder", out.string());
  refuse("--out {}: already holds a run; add --resume to go on with it, or name another folder", out.string());
}

RunLock::~RunLock() { ::close(descriptor_); }

}  // namespace weft

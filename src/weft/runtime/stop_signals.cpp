#include "weft/runtime/stop_signals.h"

#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <chrono>
#include <optional>
#include <string_view>

#include "weft/base/environment.h"
#include "weft/runtime/shared_array.h"

namespace weft {
namespace {

/// Batch systems give notice with several of these. The last is ignored: Ctrl-C also ends a `tee` that reads the log,
/// which must not end the save.
constexpr std::array handled_signals = {SIGINT, SIGTERM, SIGHUP, SIGUSR1, SIGUSR2, SIGXCPU, SIGPIPE};

/// Wrappers such as `timeout` signal both the process and its group, and mean it once.
constexpr std::chrono::milliseconds echo_time(50);

// A handler can reach nothing but globals.
std::optional<SharedArray<std::atomic<bool>>> job_was_signalled;
std::atomic<std::chrono::steady_clock::duration> first_own_signal;
std::string_view stop_note;
/// When Slurm ends a job, both the node's daemon and srun send SIGTERM. SIGKILL follows if that does not do.
bool is_under_slurm = false;

void on_stop_signal(int signal) {
  const int earlier_errno = errno;
  const auto now = std::chrono::steady_clock::now().time_since_epoch();
  auto first = std::chrono::steady_clock::duration::zero();
  // The others come again by themselves, as SIGXCPU does each second.
  const bool may_insist = signal == SIGINT || (signal == SIGTERM && !is_under_slurm);
  if (may_insist && !first_own_signal.compare_exchange_strong(first, now) && now - first > echo_time) {
    std::signal(signal, SIG_DFL);
    std::raise(signal);
  }
  if (!(*job_was_signalled)[0].exchange(true)) {
    [[maybe_unused]] const ssize_t written = write(STDERR_FILENO, stop_note.data(), stop_note.size());
  }
  errno = earlier_errno;
}

}  // namespace

StopSignals::StopSignals(std::string_view note) {
  stop_note = note;
  is_under_slurm = !environment_variable("SLURM_STEP_ID").empty();
  job_was_signalled.emplace(1);
  first_own_signal = std::chrono::steady_clock::duration::zero();
  for (size_t i = 0; i < handled_signals.size(); ++i) {
    sigaction(handled_signals[i], nullptr, &earlier_[i]);
    // A shell starts its background jobs deaf to Ctrl-C, and nohup to hang-ups, and they should stay so.
    if (earlier_[i].sa_handler == SIG_IGN) continue;
    struct sigaction action {};
    action.sa_handler = handled_signals[i] == SIGPIPE ? SIG_IGN : on_stop_signal;
    action.sa_flags = SA_RESTART;
    sigaction(handled_signals[i], &action, nullptr);
  }
}

StopSignals::~StopSignals() {
  for (size_t i = 0; i < handled_signals.size(); ++i) sigaction(handled_signals[i], &earlier_[i], nullptr);
}

bool StopSignals::received() const { return (*job_was_signalled)[0]; }

}  // namespace weft

#include "weft/runtime/launcher.h"

#include <fcntl.h>
#include <fmt/ranges.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <new>
#include <numeric>
#include <string>
#include <vector>

#include "weft/base/error.h"
#include "weft/runtime/watchdog.h"

namespace weft {
namespace {

using RankBody = std::function<void(Communicator&)>;

// A rank's last act is to write a report into a pipe: one of these letters, and then any message. The pipe's end also
// tells the launcher of a rank that died without a word.
constexpr char reported_done = 'D';
constexpr char reported_refusal = 'R';
constexpr char reported_failure = 'F';
constexpr char reported_loss = 'L';

/// A rank that has lost a peer is seldom the cause, so the others get this long to report theirs.
constexpr int milliseconds_for_the_cause = 1000;
/// The first to report a loss may only have heard of it from the rank that knows why.
constexpr size_t most_losses_shown = 4;

void flush_output() {
  std::cout.flush();
  std::fflush(nullptr);
}

std::string run_and_report(const LocalWiring& wiring, int rank, const RankBody& body) {
  try {
    Communicator communicator = wiring.connect(rank);
    body(communicator);
    flush_output();
    communicator.close();
    return {reported_done};
  } catch (const InputError& error) {
    return reported_refusal + std::string(error.what());
  } catch (const PeerError& error) {
    return reported_loss + std::string(error.what());
  } catch (const std::bad_alloc&) {
    return reported_failure + std::string("out of memory; use a smaller model, micro-batch or number of ranks");
  } catch (const std::exception& error) {
    return reported_failure + std::string(error.what());
  } catch (...) {
    return reported_failure + std::string("threw an unknown exception");
  }
}

std::string describe_silent_end(int status) {
  if (!WIFSIGNALED(status)) return fmt::format("exited with status {} before its work was done", WEXITSTATUS(status));
  const int signal = WTERMSIG(status);
  const char* hint = signal == SIGKILL ? "; if nobody killed it, the machine probably ran out of memory" : "";
  return fmt::format("died of signal {} ({}){}", signal, strsignal(signal), hint);
}

/// A forked rank, which is killed with the object unless it has ended.
class RankProcess {
 public:
  RankProcess(const LocalWiring& wiring, int rank, const RankBody& body) : rank_(rank) {
    std::array<int, 2> ends{};
    if (pipe2(ends.data(), O_CLOEXEC) != 0) fail("cannot start rank {}: {}; use fewer ranks", rank, system_reason());
    const pid_t launcher = getpid();
    pid_ = fork();
    if (pid_ == 0) live_as_rank(launcher, ends[1], wiring, body);
    const std::string reason = system_reason();
    close(ends[1]);
    pipe_ = ends[0];
    if (pid_ < 0) {
      close(pipe_);
      fail("cannot start rank {}: {}; use fewer ranks", rank, reason);
    }
  }
  RankProcess(const RankProcess&) = delete;
  RankProcess& operator=(const RankProcess&) = delete;
  ~RankProcess() {
    if (!running()) return;
    kill(pid_, SIGKILL);
    reap();
  }

  bool running() const { return pipe_ >= 0; }
  pollfd watch() const { return {pipe_, POLLIN, 0}; }

  /// Takes in what the pipe has. At its end, throws unless the rank did its work or lost a peer.
  void listen(const Watchdog& watchdog, std::vector<std::string>& losses) {
    std::array<char, 4096> buffer{};
    const ssize_t count = read(pipe_, buffer.data(), buffer.size());
    if (count > 0) report_.append(buffer.data(), count);
    if (count > 0 || (count < 0 && errno == EINTR)) return;
    const int status = reap();
    if (report_.empty()) {
      throw PeerError(fmt::format("rank {} {}{}", rank_, describe_silent_end(status), watchdog.describe({rank_})));
    }
    if (report_[0] == reported_refusal) refuse("rank {}: {}", rank_, report_.substr(1));
    if (report_[0] == reported_failure) fail("rank {}: {}", rank_, report_.substr(1));
    if (report_[0] == reported_loss && losses.size() < most_losses_shown) {
      losses.push_back(fmt::format("rank {}: {}", rank_, report_.substr(1)));
    }
  }

 private:
  [[noreturn]] void live_as_rank(pid_t launcher, int pipe, const LocalWiring& wiring,
                                 const RankBody& body) const noexcept {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != launcher) _exit(1);  // It died before the line above.
    const std::string report = run_and_report(wiring, rank_, body);
    flush_output();
    const ssize_t written = TEMP_FAILURE_RETRY(write(pipe, report.data(), report.size()));
    // Static destructors and exit handlers are the launcher's to run.
    _exit(written > 0 && report[0] == reported_done ? 0 : 1);
  }

  int reap() {
    close(pipe_);
    pipe_ = -1;
    int status = 0;
    TEMP_FAILURE_RETRY(waitpid(pid_, &status, 0));
    return status;
  }

  int rank_;
  pid_t pid_ = -1;
  int pipe_ = -1;
  std::string report_;
};

void supervise(std::deque<RankProcess>& processes, Watchdog& watchdog) {
  std::vector<std::string> losses;
  std::vector<int> running(processes.size());
  std::iota(running.begin(), running.end(), 0);
  while (!running.empty()) {
    std::vector<pollfd> watches;
    watches.reserve(processes.size());
    for (const RankProcess& process : processes) watches.push_back(process.watch());
    const int patience = losses.empty() ? static_cast<int>(watchdog.interval().count()) : milliseconds_for_the_cause;
    const auto ready = TEMP_FAILURE_RETRY(poll(watches.data(), watches.size(), patience));
    if (ready < 0) fail("cannot watch the ranks: {}", system_reason());
    if (ready == 0 && !losses.empty()) break;
    for (const int rank : running) {
      if (watches[rank].revents != 0) processes[rank].listen(watchdog, losses);
    }
    std::erase_if(running, [&](int rank) { return !processes[rank].running(); });
    if (const std::string stuck = watchdog.look(); !stuck.empty() && losses.empty()) throw PeerError(stuck);
  }
  if (!losses.empty()) throw PeerError(fmt::format("{}{}", fmt::join(losses, "\n"), watchdog.describe(running)));
}

}  // namespace

void fork_ranks(const LocalJob& job, Watchdog& watchdog, const RankBody& body) {
  const LocalWiring wiring(job);
  flush_output();  // Or each rank would print its copy of what is buffered.
  std::deque<RankProcess> processes;
  for (int rank = 0; rank < job.ranks; ++rank) processes.emplace_back(wiring, rank, body);
  supervise(processes, watchdog);
}

void run_ranks(const LocalJob& job, const RankBody& body) {
  if (job.ranks < 1) refuse("cannot run {} ranks; ask for at least 1", job.ranks);
  if (job.ranks == 1) {
    Communicator alone;
    body(alone);
    return;
  }
  Watchdog endlessly_patient(0, job.ranks);
  fork_ranks(job, endlessly_patient, body);
}

void restart_under_mpirun_if_needed(int ranks, const TransferOptions& options) {
  if (ranks == 1 || options.route != Route::mpi) return;
  constexpr const char* restarted = "WEFT_RESTARTED_UNDER_MPIRUN";
  if (std::getenv(restarted) != nullptr) refuse("--transport mpi: the mpirun on the PATH is not Open MPI's; use that");
  setenv(restarted, "1", 1);
  // Weft places its own threads, and ranks may outnumber the cores.
  std::vector<std::string> words = {"mpirun",
                                    "--quiet",
                                    "--allow-run-as-root",
                                    "--oversubscribe",
                                    "--bind-to",
                                    "none",
                                    "-n",
                                    std::to_string(ranks),
                                    std::filesystem::read_symlink("/proc/self/exe")};
  std::ifstream command_line("/proc/self/cmdline");
  std::string word;
  std::getline(command_line, word, '\0');
  while (std::getline(command_line, word, '\0')) words.push_back(word);
  std::vector<char*> arguments;
  for (std::string& own : words) arguments.push_back(own.data());
  arguments.push_back(nullptr);
  flush_output();
  execvp(arguments[0], arguments.data());
  refuse("--transport mpi: cannot run mpirun: {}; install openmpi-bin, or choose another transport", system_reason());
}

}  // namespace weft

#include "weft/base/child_process.h"

#include <poll.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>
#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <utility>

#include "weft/base/error.h"

namespace weft {

ChildProcess::ChildProcess(const std::vector<std::string>& command, std::string_view cure) {
  std::vector<const char*> words;
  for (const std::string& word : command) words.push_back(word.c_str());
  words.push_back(nullptr);
  // Unlike a pipe, a socket can be shut while forked ranks hold it, and written without SIGPIPE.
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
    fail("cannot start {}: {}", command[0], system_reason());
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO}) posix_spawn_file_actions_adddup2(&actions, ends[1], stream);
  const int error =
      posix_spawnp(&process_, words[0], &actions, nullptr, const_cast<char* const*>(words.data()), environ);
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);
  socket_ = ends[0];
  if (error == 0) return;
  close(socket_);
  refuse("{}: cannot be run: {}; {}", command[0], std::strerror(error), cure);
}

ChildProcess::~ChildProcess() {
  if (process_ < 0) return;
  kill(process_, SIGKILL);
  succeeds();
}

void ChildProcess::send(std::string_view bytes) const {
  for (ssize_t count = 0; count >= 0 && !bytes.empty(); bytes.remove_prefix(std::max<ssize_t>(0, count)))
    count = TEMP_FAILURE_RETRY(::send(socket_, bytes.data(), bytes.size(), MSG_NOSIGNAL));
}

void ChildProcess::end_input() const { shutdown(socket_, SHUT_WR); }

bool ChildProcess::has_output_within(double seconds) const {
  pollfd watched{socket_, POLLIN};
  return TEMP_FAILURE_RETRY(poll(&watched, 1, static_cast<int>(std::clamp(seconds * 1000, 0.0, 2e9)))) != 0;
}

std::string ChildProcess::receive() const {
  if (socket_ < 0) return {};
  std::string block(size_t{64} << 10, '\0');
  const auto count = TEMP_FAILURE_RETRY(read(socket_, block.data(), block.size()));
  // That is how it ends if it left input unread.
  if (count < 0 && errno == ECONNRESET) return {};
  if (count < 0) fail("cannot read from a child process: {}", system_reason());
  block.resize(count);
  return block;
}

bool ChildProcess::succeeds() {
  if (process_ < 0) return status_ == 0;
  close(std::exchange(socket_, -1));
  TEMP_FAILURE_RETRY(waitpid(process_, &status_, 0));
  process_ = -1;
  return status_ == 0;
}

}  // namespace weft

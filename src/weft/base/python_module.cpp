#include "weft/base/python_module.h"

#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <utility>

#include "weft/base/environment.h"
#include "weft/base/error.h"

namespace weft {

bool has_python() { return !environment_variable("WEFT_PYTHON").empty(); }

PythonModule::PythonModule(Task task) : place_(std::move(task.place)) {
  if (!has_python()) {
    refuse("{}: {}; install Weft's Python package with its `{}` extra, and use the `weft` command that comes with it",
           place_, task.need, task.extra);
  }
  const std::string python = environment_variable("WEFT_PYTHON"), module = "weft." + task.module;
  // -P keeps a folder named weft in the working directory from hiding the package.
  std::vector<const char*> words = {python.c_str(), "-P", "-m", module.c_str()};
  for (const std::string& argument : task.arguments) words.push_back(argument.c_str());
  words.push_back(nullptr);
  // Unlike a pipe, a socket can be shut while forked ranks hold it, and written without SIGPIPE.
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
    fail("{}: cannot start Python: {}", place_, system_reason());
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO}) posix_spawn_file_actions_adddup2(&actions, ends[1], stream);
  const int error =
      posix_spawnp(&process_, python.c_str(), &actions, nullptr, const_cast<char* const*>(words.data()), environ);
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);
  socket_ = ends[0];
  if (error == 0) return;
  close(socket_);
  refuse("WEFT_PYTHON={}: cannot be run: {}; name a Python that has Weft's package", python, std::strerror(error));
}

PythonModule::~PythonModule() {
  if (socket_ < 0) return;
  kill(process_, SIGKILL);
  reap();
}

std::string PythonModule::receive() const {
  std::string block(size_t{64} << 10, '\0');
  const auto count = TEMP_FAILURE_RETRY(read(socket_, block.data(), block.size()));
  // That is how it ends if the module left input unread.
  if (count < 0 && errno == ECONNRESET) return {};
  if (count < 0) fail("{}: cannot read from Python: {}", place_, system_reason());
  block.resize(count);
  return block;
}

std::string PythonModule::next_block() {
  if (socket_ < 0) return {};
  std::string block = receive();
  // Its output has no zero byte, so one stands before what went wrong, in one short write.
  if (const size_t mark = block.find('\0'); mark != std::string::npos)
    refuse("{}: {}", place_, block.substr(mark + 1) + receive());
  if (block.empty() && reap() != 0)
    refuse("{}: Python ended before it was done; check that WEFT_PYTHON names one that has Weft's package", place_);
  return block;
}

std::string PythonModule::finish(std::string_view input) {
  // If it is gone, reading says so.
  TEMP_FAILURE_RETRY(send(socket_, input.data(), input.size(), MSG_NOSIGNAL));
  shutdown(socket_, SHUT_WR);
  std::string output;
  for (std::string block; !(block = next_block()).empty();) output += block;
  return output;
}

int PythonModule::reap() {
  close(std::exchange(socket_, -1));
  int status = 0;
  TEMP_FAILURE_RETRY(waitpid(process_, &status, 0));
  return status;
}

}  // namespace weft

#pragma once

#include <sys/types.h>
#include <string>
#include <string_view>
#include <vector>

namespace weft {

/// Another program, whose stdin and stdout are a socket to this one.
class ChildProcess {
 public:
  /// Searches PATH. If it cannot be run, refuses with `cure`.
  ChildProcess(const std::vector<std::string>& command, std::string_view cure);
  /// Only the socket, which was inherited and stays open.
  explicit ChildProcess(int socket) : socket_(socket) {}
  ChildProcess(const ChildProcess&) = delete;
  ChildProcess& operator=(const ChildProcess&) = delete;
  /// Kills it, if it still runs.
  ~ChildProcess();

  /// If it is gone, receiving says so.
  void send(std::string_view bytes) const;
  void end_input() const;
  bool has_output_within(double seconds) const;
  /// Empty only at the end.
  std::string receive() const;
  /// Waits for its end, and says whether it did well.
  bool succeeds();

 private:
  pid_t process_ = -1;
  int socket_ = -1;
  int status_ = 0;
};

}  // namespace weft

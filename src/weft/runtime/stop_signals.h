#pragma once

#include <array>
#include <csignal>

namespace weft {

/// While one lives, the first SIGINT or SIGTERM to this process, or to one that it has forked since, only asks them all
/// to stop. A second one ends the process that gets it, as if there were no handler. One may live at a time.
class StopSignals {
 public:
  StopSignals();
  StopSignals(const StopSignals&) = delete;
  StopSignals& operator=(const StopSignals&) = delete;
  /// Puts the earlier handlers back.
  ~StopSignals();

  bool received() const;

 private:
  std::array<struct sigaction, 4> earlier_{};
};

}  // namespace weft

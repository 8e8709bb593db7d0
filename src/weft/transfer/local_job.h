#pragma once

#include <memory>
#include <string>
#include <vector>

#include "weft/transfer/communicator.h"

namespace weft {

class SharedFile;
namespace net {
class ReservedPort;
}

/// A job whose ranks one process forks.
struct LocalJob {
  int ranks = 1;
  /// MPI cannot serve such a job.
  TransferOptions options;
  /// Deals the ranks into this many runs that share no memory, and so meet over loopback as if on several hosts.
  int hosts = 1;
};

/// What the ranks of a local job inherit. Make it before forking them.
class LocalWiring {
 public:
  explicit LocalWiring(const LocalJob& job);

  /// Each rank calls it once, in its own process.
  Communicator connect(int rank) const;

 private:
  TransferOptions options_;
  std::vector<int> hosts_;
  /// By rank.
  std::vector<std::shared_ptr<const SharedFile>> files_;
  std::shared_ptr<const net::ReservedPort> port_;
  std::string token_;
};

}  // namespace weft

#pragma once

#include <array>
#include <vector>

#include "weft/transfer/communicator.h"
#include "weft/transfer/post.h"

namespace weft {

/// Counts and times what goes over each link.
class Monitor {
 public:
  explicit Monitor(int ranks) : links_(ranks) {}

  void sending(Post& post);
  void done(const Post& post);

  uint64_t sent_bytes() const { return sent_bytes_; }
  /// Without the route and its repairs.
  LinkReport report(int peer) const;

 private:
  /// Four buckets for each power of two of nanoseconds, up to 18 minutes.
  using Histogram = std::array<uint64_t, 160>;

  struct Link {
    std::array<uint64_t, 3> sent_bytes_by_policy{};
    uint64_t received_bytes = 0;
    uint64_t sent_messages = 0;
    uint64_t small_sends = 0;
    uint64_t large_bytes = 0;
    int large_under_way = 0;
    int64_t busy_since = 0;
    int64_t busy_nanoseconds = 0;
    Histogram latencies{};
  };

  static double percentile(const Histogram& histogram, double share);

  std::vector<Link> links_;
  uint64_t sent_bytes_ = 0;
};

}  // namespace weft

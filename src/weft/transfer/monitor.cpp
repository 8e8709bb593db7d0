#include "weft/transfer/monitor.h"

#include <algorithm>
#include <bit>
#include <chrono>
#include <cmath>
#include <numeric>

namespace weft {
namespace {

/// Reading the clock twice would add a fifth to a small send, so only a sample of them is timed.
constexpr uint64_t small_send_bytes = 4096;
constexpr uint64_t small_sends_per_sample = 16;

int64_t nanoseconds_now() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

}  // namespace

void Monitor::sending(Post& post) {
  Link& link = links_[post.peer];
  link.sent_bytes_by_policy[static_cast<size_t>(post.policy)] += post.bytes;
  ++link.sent_messages;
  sent_bytes_ += post.bytes;
  const bool large = post.bytes > small_send_bytes;
  post.timed_since = large || link.small_sends++ % small_sends_per_sample == 0 ? nanoseconds_now() : 0;
  if (large && link.large_under_way++ == 0) link.busy_since = post.timed_since;
}

void Monitor::done(const Post& post) {
  Link& link = links_[post.peer];
  if (!post.is_send) link.received_bytes += post.bytes;
  if (!post.is_send || post.timed_since == 0) return;
  const int64_t now = nanoseconds_now();
  const bool large = post.bytes > small_send_bytes;
  const auto taken = static_cast<uint64_t>(std::max<int64_t>(4, now - post.timed_since));
  const int power = static_cast<int>(std::bit_width(taken)) - 1;
  const size_t bucket = 4 * power + (taken >> (power - 2) & 3);
  link.latencies[std::min(bucket, link.latencies.size() - 1)] += large ? 1 : small_sends_per_sample;
  if (!large) return;
  link.large_bytes += post.bytes;
  link.busy_nanoseconds += now - link.busy_since;
  link.busy_since = now;
  --link.large_under_way;
}

double Monitor::percentile(const Histogram& histogram, double share) {
  double left = share * static_cast<double>(std::accumulate(histogram.begin(), histogram.end(), uint64_t{0}));
  for (int bucket = 0; left > 0; ++bucket) {
    left -= static_cast<double>(histogram[bucket]);
    if (left <= 0) return std::ldexp(1.125 + bucket % 4 * 0.25, bucket / 4) * 1e-9;
  }
  return 0;
}

LinkReport Monitor::report(int peer) const {
  const Link& link = links_[peer];
  const double busy_s = static_cast<double>(link.busy_nanoseconds) * 1e-9;
  return {.peer = peer,
          .sent_bytes = std::reduce(link.sent_bytes_by_policy.begin(), link.sent_bytes_by_policy.end()),
          .received_bytes = link.received_bytes,
          .sent_messages = link.sent_messages,
          .sent_bytes_by_policy = link.sent_bytes_by_policy,
          .bytes_per_s = busy_s > 0 ? static_cast<double>(link.large_bytes) / busy_s : 0,
          .latency_p50_s = percentile(link.latencies, 0.5),
          .latency_p99_s = percentile(link.latencies, 0.99)};
}

}  // namespace weft

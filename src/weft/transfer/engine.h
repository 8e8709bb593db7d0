// The engine owns a rank's routes and drives its operations: on the caller's thread while that waits, and otherwise on
// a thread of its own, which also shows the peers that this rank lives.
#pragma once

#include <array>
#include <atomic>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <thread>

#include "weft/transfer/communicator.h"
#include "weft/transfer/doorbell.h"
#include "weft/transfer/monitor.h"
#include "weft/transfer/operation.h"
#include "weft/transfer/post.h"
#include "weft/transfer/shm/shm_route.h"

namespace weft {

/// What joining a job, or starting one, gives a rank.
struct Wiring {
  int rank = 0;
  Topology topology;
  TransferOptions options;
  /// The file that the ranks of this host share, if there are several.
  std::shared_ptr<const SharedFile> shared_file;
  /// For peers on other hosts, if there are any.
  Route far_route = Route::net;
  std::function<std::unique_ptr<Transport>(const std::vector<int>& peers, Doorbell& doorbell)> open_far_route;
  /// Called ten times a second or more while the caller waits in vain. If it throws, the rank gives the job up.
  std::function<void()> while_waiting;
};

/// Counts the collectives of one group that take turns at staging memory.
struct StagingQueue {
  uint64_t begun = 0;
  uint64_t finished = 0;
};

class Engine {
 public:
  explicit Engine(Wiring wiring);
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;
  ~Engine();

  int rank() const { return rank_; }
  int size() const { return static_cast<int>(topology_.hosts.size()); }
  const Topology& topology() const { return topology_; }
  /// The job's, if it has one for all transfers.
  std::optional<Policy> policy() const { return options_.policy; }
  void set_phase(TransferPhase phase) { phase_.store(phase, std::memory_order_relaxed); }
  Route route_to(int peer) const { return is_near(peer) ? Route::shm : far_route_; }
  /// Null if the rank has its host to itself.
  Segment* segment() { return near_ ? &near_->segment() : nullptr; }
  void check_peer(int peer) const;

  Memory allocate(size_t bytes);
  /// Null for a group within this host, which reads its terms where they lie.
  StagingQueue* staging_queue(const std::vector<int>& group);

  // These take the lock.
  void start(Operation& operation);
  /// Starts and waits, and so never wakes the engine's thread.
  void run(Operation& operation);
  void wait(Operation& operation);
  void poll();
  std::vector<LinkReport> links();
  uint64_t sent_bytes();
  /// Why the job has failed, if this rank knows. Any thread may ask, and none waits: it says nothing during a call.
  std::string failure();
  void close();
  /// Ends all operations and routes without waiting. The peers take it for a failure.
  void abandon() noexcept;

  // These are for operations, which the engine calls under its lock.
  void send(Post& post);
  void receive(Post& post);
  /// Whether the post is done. Once it says so, ask no more.
  bool collect(Post& post) {
    if (!post.done.load(std::memory_order_acquire)) return false;
    if (!post.bundled) monitor_.done(post);
    return true;
  }
  void give_back(Post& post);
  /// Numbers the collectives that this rank shares with a peer.
  uint64_t next_serial(int peer) { return ++serials_[peer]; }
  /// Of the collective that has last taken the peer's next serial.
  uint64_t collective_tag(int peer, uint32_t channel) const {
    return make_tag(TagSpace::collective, serials_[peer], channel);
  }
  std::byte* take_staging(size_t bytes);
  void return_staging(std::byte* staging, size_t bytes);

 private:
  class Call;

  bool is_near(int peer) const { return topology_.hosts[peer] == topology_.hosts[rank_]; }
  Memory allocate_pages(size_t bytes, bool huge);
  Policy policy_for(const Post& post) const;
  void enlist(Operation& operation);
  void await(const Operation& operation);
  bool progress();
  void give_up(const std::string& reason);
  std::chrono::nanoseconds nap_after(std::chrono::nanoseconds idle) const;
  void serve();
  bool attend(std::chrono::steady_clock::time_point& busy_at, std::chrono::nanoseconds longest_nap);
  void stop_thread();

  int rank_;
  Topology topology_;
  TransferOptions options_;
  Route far_route_;
  std::function<void()> while_waiting_;
  /// `news_` rings when a route has work, and `summons_` calls the engine's thread. They lie in shared memory if any.
  std::array<Doorbell, 2> own_bells_;
  Doorbell* news_ = &own_bells_[0];
  Doorbell* summons_ = &own_bells_[1];
  std::unique_ptr<ShmRoute> near_;
  std::unique_ptr<Transport> far_;

  std::mutex mutex_;
  std::atomic<bool> caller_inside_ = false;
  std::atomic<TransferPhase> phase_ = TransferPhase::other;
  Operation* first_ = nullptr;
  /// The one that the caller waits for, and the one that is posting.
  const Operation* awaited_ = nullptr;
  const Operation* advancing_ = nullptr;
  std::string failure_;
  bool closed_ = false;
  Monitor monitor_;
  std::vector<uint64_t> serials_;
  std::vector<Memory> staging_;
  std::map<std::vector<int>, StagingQueue> staging_queues_;
  /// By the logarithm of the size. A free block starts with the address of the next.
  std::array<std::byte*, 64> free_staging_{};

  std::atomic<bool> stopping_ = false;
  std::thread thread_;
};

}  // namespace weft

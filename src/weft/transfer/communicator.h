// A rank's end of a job: its memory, its messages and its links. docs/transfers.md is the guide.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "weft/base/error.h"
#include "weft/transfer/options.h"

namespace weft {

class Engine;
class Exchange;
class Operation;

/// A peer died, froze, left early or broke the protocol. From then on every call throws it.
class PeerError : public Error {
 public:
  using Error::Error;
};

using Memory = std::unique_ptr<std::byte, std::function<void(std::byte*)>>;

/// A transfer that has started. Its buffers are the library's until it is done, and so dropping it waits too. If
/// an exception drops it, the rank gives the job up instead.
class [[nodiscard]] Request {
 public:
  explicit Request(std::shared_ptr<Operation> operation) : operation_(std::move(operation)) {}
  Request(Request&&) = default;
  Request& operator=(Request&&) = delete;
  ~Request();

  /// Never blocks.
  bool done();
  /// Returns how many bytes arrived, for a receive.
  uint64_t wait();

 private:
  std::shared_ptr<Operation> operation_;
};

/// What went over the link to one peer so far.
struct LinkReport {
  int peer = 0;
  Route route = Route::shm;
  uint64_t sent_bytes = 0;
  uint64_t received_bytes = 0;
  uint64_t sent_messages = 0;
  /// Indexed by Policy.
  std::array<uint64_t, 3> sent_bytes_by_policy{};
  /// Of sends above 4 KiB, over the time in which any was under way.
  double bytes_per_s = 0;
  /// From the start of a send until its buffer was free again, which may include waiting for the receiver.
  double latency_p50_s = 0;
  double latency_p99_s = 0;
  uint64_t retransmissions = 0;
  uint64_t reconnections = 0;
};

struct Topology {
  /// By rank.
  std::vector<std::string> host_names;
  /// By rank: the lowest rank that it shares memory with.
  std::vector<int> hosts;
  /// The ranks that may run on the same cores as this one, and its place among them.
  int core_sharers = 1;
  int core_place = 0;

  /// Whether some ranks share no memory.
  bool spans_hosts() const;
};

/// For one thread at a time. It must outlive the memory, requests, groups and windows that are made from it.
class Communicator {
 public:
  /// A job of one rank.
  Communicator();
  /// Joins the job that mpirun, srun or torchrun's variables describe. Without any, this rank is alone.
  static Communicator join(const TransferOptions& options = {});
  explicit Communicator(std::unique_ptr<Engine> engine);
  Communicator(Communicator&&) noexcept;
  /// Closes, unless an exception is under way: then the peers learn that this rank has failed.
  ~Communicator();

  int rank() const;
  int size() const;
  const Topology& topology() const;

  /// Zeroed memory that is registered: ranks of this host read and write it in place. Any other memory works too.
  Memory allocate(size_t bytes);

  /// The sends and receives of one peer and tag match in order. A send may wait for its receive, but then holds up no
  /// other tag. An urgent one goes ahead of other tags' data.
  Request send(int peer, uint32_t tag, std::span<const std::byte> data, bool urgent = false);
  Request receive(int peer, uint32_t tag, std::span<std::byte> room);

  /// Returns once every rank of the job has called it.
  void barrier();

  /// Holds for this rank from now on. Ranks need not agree on it.
  void set_phase(TransferPhase phase);

  /// The links that have carried anything.
  std::vector<LinkReport> links();
  uint64_t sent_bytes();

  /// Tells the peers that this rank has finished, and waits until they need it no longer.
  void close();

  /// The inside, for Weft's own use.
  Engine& engine() { return *engine_; }

 private:
  std::unique_ptr<Engine> engine_;
  std::unique_ptr<Exchange> barrier_;
};

}  // namespace weft

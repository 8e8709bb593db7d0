#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace weft {

/// How two ranks reach each other: shared memory, an MPI library, or Weft's own protocol over IP.
enum class Route : uint8_t { shm, mpi, net };

constexpr std::string_view to_string(Route route) {
  constexpr std::string_view names[] = {"shm", "mpi", "net"};
  return names[static_cast<int>(route)];
}

/// What a link favours when messages compete: `latency` cuts them small, so that others can pass, and `bandwidth`
/// large.
enum class Policy : uint8_t { latency, balanced, bandwidth };

constexpr std::string_view to_string(Policy policy) {
  constexpr std::string_view names[] = {"latency", "balanced", "bandwidth"};
  return names[static_cast<int>(policy)];
}

/// What a rank is busy with. It sets the policy of the rank's transfers, unless the job has one for all.
enum class TransferPhase : uint8_t {
  other,    ///< `balanced`.
  weights,  ///< Loading or saving them: `bandwidth`.
  step,     ///< `latency`, but `balanced` for a collective while the rank is not waiting for it.
};

/// All ranks of a job give the same.
struct TransferOptions {
  /// One route for all pairs. Without it, ranks of one host use shm, and others mpi if MPI started the job, or net.
  std::optional<Route> route;
  /// Without it, each transfer's follows from the TransferPhase.
  std::optional<Policy> policy;
  /// A peer whose process shows no life for this long is lost. One that is merely busy never is.
  std::chrono::milliseconds timeout = std::chrono::seconds(60);
  /// A folder that all ranks share, for the job's secret, where neither MPI nor WEFT_TOKEN gives one. By default, weft
  /// in the user's cache folder.
  std::string secret_folder;
};

}  // namespace weft

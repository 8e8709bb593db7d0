// Joining a job that another program has started: the ranks swap cards, through MPI or at a Rendezvous, and each then
// works out the same topology.
#include "weft/transfer/join.h"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "weft/base/environment.h"
#include "weft/transfer/engine.h"
#include "weft/transfer/mpi/mpi_route.h"
#include "weft/transfer/net_wiring.h"

namespace weft {
namespace {

/// Changes with anything that ranks say to each other.
constexpr uint32_t transfer_protocol_version = 2;

struct JoiningCard {
  uint32_t version;
  int32_t route;
  int32_t policy;
  int32_t process;
  int32_t descriptor;
  uint32_t port;
  int64_t timeout_ms;
  uint64_t memory_domain;
  uint64_t core_domain;
  std::array<char, 72> host;
  /// Filled only where the card travels through MPI.
  std::array<char, 40> secret;
};

JoiningCard make_card(const TransferOptions& options, const SharedFile* file) {
  JoiningCard card{.version = transfer_protocol_version,
                   .route = options.route ? static_cast<int32_t>(*options.route) : -1,
                   .policy = options.policy ? static_cast<int32_t>(*options.policy) : -1,
                   .process = getpid(),
                   .descriptor = file == nullptr ? -1 : file->descriptor(),
                   .timeout_ms = options.timeout.count(),
                   .memory_domain = memory_domain(),
                   .core_domain = core_domain()};
  host_name().copy(card.host.data(), card.host.size() - 1);
  return card;
}

void check_cards(const std::vector<JoiningCard>& cards, const TransferOptions& options) {
  const JoiningCard& first = cards[0];
  for (size_t rank = 1; rank < cards.size(); ++rank) {
    const JoiningCard& card = cards[rank];
    if (card.version != first.version) refuse("ranks 0 and {} run different versions of Weft; use one", rank);
    const char* option = card.route != first.route             ? "--transport"
                         : card.policy != first.policy         ? "--transfer-policy"
                         : card.timeout_ms != first.timeout_ms ? "--peer-timeout"
                                                               : nullptr;
    if (option != nullptr) refuse("{}: differs between ranks 0 and {}; give all ranks the same", option, rank);
    if (options.route == Route::shm && card.memory_domain != first.memory_domain) {
      refuse("--transport shm: rank 0 on {} and rank {} on {} cannot share memory; use --transport auto",
             first.host.data(), rank, card.host.data());
    }
  }
}

Wiring wire_from_cards(const std::vector<JoiningCard>& cards, int rank, const TransferOptions& options,
                       std::shared_ptr<const SharedFile> own_file) {
  check_cards(cards, options);
  Wiring wiring{.rank = rank, .topology = {.core_sharers = 0}, .options = options};
  Topology& topology = wiring.topology;
  for (int other = 0; other < cards.size(); ++other) {
    const auto leader = std::ranges::find(cards, cards[other].memory_domain, &JoiningCard::memory_domain);
    topology.hosts.push_back(own_file ? static_cast<int>(leader - cards.begin()) : other);
    topology.host_names.emplace_back(cards[other].host.data());
    if (other == rank) topology.core_place = topology.core_sharers;
    if (cards[other].core_domain == cards[rank].core_domain) ++topology.core_sharers;
  }
  const int leader = topology.hosts[rank];
  wiring.shared_file = leader == rank ? std::move(own_file)
                                      : std::make_shared<SharedFile>(cards[leader].process, cards[leader].descriptor);
  return wiring;
}

Wiring join_through_mpi(const Launch& launch, const TransferOptions& options, std::shared_ptr<const SharedFile> file) {
  const std::shared_ptr<MpiLibrary> mpi = start_mpi();
  if (mpi->size() != launch.size) {
    refuse("{} started {} ranks, but MPI sees {}; use the launcher of the MPI that Weft was built with",
           launch.launcher, launch.size, mpi->size());
  }
  JoiningCard own = make_card(options, file.get());
  std::optional<net::ReservedPort> port;
  if (options.route == Route::net && mpi->rank() == 0) {
    own.port = launch.port != 0 ? launch.port : port.emplace().number();
    make_secret().copy(own.secret.data(), own.secret.size() - 1);
  }
  std::vector<JoiningCard> cards(launch.size);
  mpi->all_gather(&own, sizeof own, cards.data());
  Wiring wiring = wire_from_cards(cards, mpi->rank(), options, std::move(file));

  if (options.route == Route::net) {
    const auto is_here = [&](const JoiningCard& card) { return card.memory_domain == own.memory_domain; };
    const net::RendezvousOptions rendezvous{.host = launch.host.empty() ? cards[0].host.data() : launch.host,
                                            .port = static_cast<uint16_t>(cards[0].port),
                                            .one_host = std::ranges::all_of(cards, is_here),
                                            .rank = wiring.rank,
                                            .size = launch.size,
                                            .token = cards[0].secret.data()};
    use_net_route(wiring, std::make_shared<net::Rendezvous>(rendezvous));
  } else if (wiring.topology.spans_hosts()) {
    wiring.far_route = Route::mpi;
    wiring.open_far_route = [mpi, options](const std::vector<int>& peers, Doorbell& /*doorbell*/) {
      return open_mpi_route(mpi, peers, options);
    };
    return wiring;
  }
  mpi->finish();
  return wiring;
}

Wiring join_at_rendezvous(const Launch& launch, const TransferOptions& options, std::shared_ptr<const SharedFile> file,
                          const std::function<void()>& while_waiting) {
  if (options.route == Route::mpi) {
    refuse("--transport mpi: {} started this job without MPI; use mpirun or `srun --mpi=pmix`, or --transport auto",
           launch.launcher);
  }
  const JoiningCard own = make_card(options, file.get());
  std::string token = environment_variable("WEFT_TOKEN"), cure = "give every rank the same WEFT_TOKEN";
  if (token.empty()) {
    const fs::path folder =
        options.secret_folder.empty() ? user_cache_folder() / "weft" : fs::path(options.secret_folder);
    token = shared_secret(folder) + launch.name;
    cure = fmt::format("all ranks must share the folder {}, or else have one secret in WEFT_TOKEN", folder.string());
  }
  const auto rendezvous = std::make_shared<net::Rendezvous>(
      net::RendezvousOptions{.host = launch.host,
                             .port = launch.port,
                             .one_host = launch.on_one_host,
                             .rank = launch.rank,
                             .size = launch.size,
                             .token = token,
                             .token_cure = cure,
                             .card = std::string(reinterpret_cast<const char*>(&own), sizeof own),
                             .while_waiting = while_waiting});
  std::vector<JoiningCard> cards(launch.size);
  for (int rank = 0; rank < launch.size; ++rank) {
    const std::string& bytes = rendezvous->cards()[rank];
    if (bytes.size() != sizeof own)
      refuse("ranks {} and {} run different versions of Weft; use one", launch.rank, rank);
    std::memcpy(&cards[rank], bytes.data(), sizeof own);
    cards[rank].host.back() = '\0';
  }
  Wiring wiring = wire_from_cards(cards, launch.rank, options, std::move(file));
  use_net_route(wiring, rendezvous);
  return wiring;
}

}  // namespace

Communicator join_launch(const Launch& launch, const TransferOptions& options,
                         const std::function<void()>& while_waiting) {
  if (launch.size == 1) return {};
  // Each rank brings a file, since none knows yet whether it is its host's first.
  const bool shares = options.route.value_or(Route::shm) == Route::shm;
  const auto file = shares ? std::make_shared<const SharedFile>() : nullptr;
  Wiring wiring = launch.has_mpi ? join_through_mpi(launch, options, file)
                                 : join_at_rendezvous(launch, options, file, while_waiting);
  wiring.while_waiting = while_waiting;
  Communicator communicator(std::make_unique<Engine>(std::move(wiring)));
  // A host's first rank must not end before the others have opened its file.
  communicator.barrier();
  return communicator;
}

Communicator Communicator::join(const TransferOptions& options) {
  return join_launch(find_launch().value_or(Launch{}), options);
}

}  // namespace weft

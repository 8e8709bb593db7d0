#include "weft/config/transfer_config.h"

#include <cmath>

namespace weft {

Options TransferConfig::rows() {
  return {{.name = "transport",
           .placeholder = "NAME",
           .target = &transport,
           .help = "The route between all ranks. auto is shm within a host, and between hosts mpi if MPI started the "
                   "job, else net.",
           .choices = {"auto", "shm", "mpi", "net"}},
          {.name = "transfer-policy",
           .placeholder = "NAME",
           .target = &policy,
           .help = "Whether transfers are cut small, so that others can pass, or large. auto is bandwidth while "
                   "weights are loaded or saved, latency for what a step waits on, and else balanced.",
           .choices = {"auto", "latency", "balanced", "bandwidth"}},
          {"peer-timeout", "SECONDS", &peer_timeout,
           "End the job when a rank's process shows no life for this long. A slow rank still shows life.", 0.1, 1e6}};
}

TransferOptions TransferConfig::options() const {
  TransferOptions options{.timeout = std::chrono::milliseconds(std::llround(peer_timeout * 1000))};
  for (const Route route : {Route::shm, Route::mpi, Route::net}) {
    if (transport == to_string(route)) options.route = route;
  }
  for (const Policy fixed : {Policy::latency, Policy::balanced, Policy::bandwidth}) {
    if (policy == to_string(fixed)) options.policy = fixed;
  }
  return options;
}

}  // namespace weft

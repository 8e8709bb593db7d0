#pragma once

#include "weft/transfer/engine.h"
#include "weft/transfer/net/net.h"

namespace weft {

/// Reaches the other hosts through the ranks that have met.
inline void use_net_route(Wiring& wiring, const std::shared_ptr<net::Rendezvous>& rendezvous) {
  wiring.far_route = Route::net;
  wiring.open_far_route = [rendezvous, options = wiring.options](const std::vector<int>& peers, Doorbell& doorbell) {
    return rendezvous->open_route({.peers = peers, .timeout = options.timeout}, doorbell);
  };
}

}  // namespace weft

#pragma once

#include <memory>

#include "weft/transfer/net/net.h"

namespace weft::net {

std::unique_ptr<Transport> start_route(std::unique_ptr<Roster> roster, const RouteOptions& options, Doorbell& doorbell);

}  // namespace weft::net

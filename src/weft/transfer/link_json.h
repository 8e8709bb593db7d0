#pragma once

#include "weft/base/json.h"
#include "weft/transfer/communicator.h"

namespace weft {

/// Communicator::links, by the names of their fields.
Json own_links(Communicator& communicator);

/// For each rank of the job, its `host` and its `links`. All ranks call it, but only rank 0 gets the links.
Json gather_links(Communicator& communicator);

}  // namespace weft

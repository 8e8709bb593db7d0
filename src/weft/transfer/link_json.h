#pragma once

#include "weft/base/json.h"
#include "weft/transfer/communicator.h"

namespace weft {

/// For each rank of the job, its `host` and its `links`. All ranks call it.
Json gather_links(Communicator& communicator);

}  // namespace weft

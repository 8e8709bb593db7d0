#pragma once

#include "device/staged_call.h"

namespace weft {

/// The results of a call on whole tensors, from plain float64 loops. Most gradient ops have no such version: finite
/// differences of their forward op judge them.
HostTensors run_reference(const HostCall& call);

}  // namespace weft

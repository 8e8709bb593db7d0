#pragma once

#include <nccl.h>

#include "weft/base/error.h"

namespace weft::cuda {

inline void check_nccl(ncclResult_t status, const char* what) {
  if (status == ncclSuccess) return;
  fail("NCCL failed in {}: {}; run again with NCCL_DEBUG=WARN to see why", what, ncclGetErrorString(status));
}

/// The NCCL calls that `calls` makes go on side by side, as one.
template <typename Calls>
void as_one_nccl_call(const Calls& calls) {
  check_nccl(ncclGroupStart(), "ncclGroupStart");
  try {
    calls();
  } catch (...) {
    ncclGroupEnd();
    throw;
  }
  check_nccl(ncclGroupEnd(), "ncclGroupEnd");
}

/// This rank's end of a group. One that has no other member has no communicator.
struct NcclGroup {
  ncclComm_t communicator = nullptr;
  int place = 0;
};

}  // namespace weft::cuda

#pragma once

#include <memory>
#include <vector>

#include "weft/transfer/mpi/library.h"
#include "weft/transfer/transport.h"

namespace weft {

/// The route over an MPI library, which only moves bytes. Closing it finishes the library.
std::unique_ptr<Transport> open_mpi_route(std::shared_ptr<MpiLibrary> mpi, const std::vector<int>& peers,
                                          const TransferOptions& options);

}  // namespace weft

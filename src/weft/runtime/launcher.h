#pragma once

#include <functional>

#include "weft/transfer/local_job.h"

namespace weft {

class Watchdog;

/// Runs `body` once for each rank. A single rank runs in this process. Several are forked, and this process only
/// supervises them, so call it before starting threads, and pass results back through files.
///
/// If a forked rank throws, is killed or exits early, the others are killed at once, and one error names the rank and
/// the cause. An InputError stays an InputError, and a rank that dies or freezes gives a PeerError. No rank outlives
/// this process.
void run_ranks(const LocalJob& job, const std::function<void(Communicator&)>& body);
inline void run_ranks(int ranks, const std::function<void(Communicator&)>& body) { run_ranks(LocalJob{ranks}, body); }

/// Likewise, but even a single rank is forked. Errors say where the ranks were, and a stuck job gives a PeerError.
void fork_ranks(const LocalJob& job, Watchdog& watchdog, const std::function<void(Communicator&)>& body);

/// Only mpirun can start ranks for the MPI route, so for that it replaces this process, and runs the same command line.
void restart_under_mpirun_if_needed(int ranks, const TransferOptions& options);

}  // namespace weft

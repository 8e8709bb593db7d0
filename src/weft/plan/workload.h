// A step of a job, cut down to what decides its time. All ranks of a mesh do alike, so the first one, which has a
// largest part of everything, stands for them: a job has one rank here for each rank of its pipeline.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "weft/plan/kernel_work.h"
#include "weft/plan/transfer_work.h"

namespace weft {

/// What is left of an instruction.
struct Activity {
  /// A `sync` is a transfer among ranks of the pipeline, which get there at different times.
  enum class Kind : uint8_t { kernel, collective, sync, await, send, receive, host_copy };

  Kind kind = Kind::kernel;
  /// Whether a collective or a sync only starts.
  bool is_awaited = false;
  /// The index of its kernel or collective in the Workload. For an await, that of the activity that it waits for.
  int32_t index = 0;
  /// A group's collectives run one after another. For a copy, which counts among the kernels, it is the direction.
  int32_t group = 0;
  bool is_of_update = false;
  /// The activity whose counts a GPU's host must have before it can launch this one, or -1.
  int32_t counted_by = -1;
};

/// One end of a message, or one rank's part in a sync.
struct Contact {
  /// The same for all that take part.
  int32_t id = 0;
  /// The index of the transfer, and its group. A receive has none.
  int32_t transfer = 0;
  int32_t group = 0;
};

struct RankWorkload {
  /// Each graph's, once.
  std::vector<Activity> activities;
  /// The ranges of them that the step runs.
  std::vector<std::pair<int32_t, int32_t>> calls;
  /// One for each send, receive and sync that the step runs, in order.
  std::vector<Contact> contacts;
  int32_t groups = 0;
};

struct Workload {
  /// Those that are alike stand once.
  std::vector<std::vector<KernelWork>> kernels;
  std::vector<TransferWork> transfers;
  std::vector<RankWorkload> ranks;
  int32_t contact_ids = 0;
  int64_t job_ranks = 1;
  size_t largest_arena_bytes = 0;
  bool pipeline_crosses_hosts = false;
};

/// `programs` are those of first_programs.
Workload step_workload(std::span<const Program> programs, int64_t ranks_per_host, std::string_view sequence = "step");

}  // namespace weft

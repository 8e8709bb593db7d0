// What the planner is asked, what it may choose, and what it predicts for one choice.
#pragma once

#include <algorithm>
#include <functional>
#include <vector>

#include "weft/compile/training.h"
#include "weft/plan/memory_use.h"
#include "weft/plan/simulator.h"

namespace weft {

struct Candidate {
  LayoutOptions layout;
  int64_t micro_batch = 1;
  /// An index into recompute_modes.
  size_t recompute = 0;
};

/// What the user has left to the planner.
struct OpenChoices {
  bool dp = true, tp = true, pp = true, cp = true, ep = true, expert_tp = true;
  bool sequence_parallel = true, cp_mode = true, zero = true;
  bool pipeline = true, vpp = true;
  bool micro_batch = true, recompute = true;
};

/// The memory of each of first_programs.
using MemoryModel = std::function<std::vector<MemoryUse>(const Pipeline&, std::span<const Program>)>;

struct PlanRequest {
  Model model;
  Machine machine;
  int64_t ranks = 1;
  /// Without the micro-batch.
  TrainingSettings settings;
  /// Has the choices that are not open.
  Candidate given;
  OpenChoices open;
  /// For each rank.
  uint64_t memory_limit = 0;
  MemoryModel memory_model;

  /// What each rank may offload.
  uint64_t host_limit() const;
  /// By how much a rank is over each limit, or 0.
  uint64_t excess_bytes(const MemoryUse& use) const { return use.total() - std::min(use.total(), memory_limit); }
  uint64_t excess_host_bytes(const MemoryUse& use) const { return use.host - std::min(use.host, host_limit()); }
};

struct CompiledCandidate {
  CompiledTraining training;
  std::vector<Program> programs;
};

CompiledCandidate compile_candidate(const Model& model, TrainingSettings settings, const Candidate& candidate);

struct Prediction {
  Candidate candidate;
  SimulatedStep step;
  /// Over all ranks, as MFU counts them.
  double step_flops = 0;
  /// Of the fullest rank, but `host` is the most of any.
  MemoryUse memory;
  bool fits = false;
};

/// Compiles and simulates the very Programs that would run. The memory is what a run would count, to the byte.
Prediction predict(const PlanRequest& request, const Candidate& candidate);

}  // namespace weft

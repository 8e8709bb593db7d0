// Cheap stand-ins for `predict`, which only decide what is worth predicting. They err towards fast and small.
//
// A bound rests on one rule: a sample's passes cost no fewer rank-seconds if they are split further, if the micro-batch
// is smaller, or if more is recomputed. So each probe is a bound for many candidates that have none of their own.
#pragma once

#include <map>
#include <tuple>

#include "weft/plan/stage_model.h"

namespace weft {

class Estimator {
 public:
  /// Both must outlive this.
  Estimator(const PlanRequest& request, const LayerKinds& kinds);

  /// From the probes so far, so it may rise. These take microseconds.
  Estimate bound_for_any_schedule(const Candidate& candidate);
  Estimate bound(const Candidate& candidate);
  /// The mean over the ranks of what they offload.
  double least_host_bytes(const Candidate& candidate);
  bool has_probe(const Candidate& candidate) const { return probes_.contains(key_of(candidate)); }
  /// Takes one more probe: of those that bound this candidate, the one that bounds most others, and at last its own.
  void sharpen(const Candidate& candidate);
  /// From the candidate's own probe.
  Estimate estimate(const Candidate& candidate);
  size_t probes() const { return probes_.size(); }

 private:
  /// What decides a micro-batch's pass, unless ZeRO adds to it.
  struct Pass {
    int tp = 1, cp = 1, ep = 1;
    ContextMode cp_mode = ContextMode::ring;
    int64_t micro_batch = 1;
    size_t recompute = 0;
    bool is_piped = false;
    /// As in LayoutOptions.
    int spare_tp = 1;

    auto operator<=>(const Pass&) const = default;
  };
  struct ProbeKey {
    Pass pass;
    int dp = 1, zero = 0;

    auto operator<=>(const ProbeKey&) const = default;
  };
  /// The least that a pass costs, by the first so many of `plain_`.
  struct Floor {
    Probe probe;
    size_t plain_seen = 0;
  };

  ProbeKey key_of(const Candidate& candidate) const;
  int64_t samples_at_an_expert(const Pass& pass) const;
  bool is_bounded_by(const Pass& pass, const Pass& other) const;
  const Probe& probe(const ProbeKey& key);
  const Probe& floor_of(const Pass& pass);
  Probe least_costs(const Candidate& candidate);

  const PlanRequest& request_;
  const LayerKinds& kinds_;
  StageModel stages_;
  std::map<ProbeKey, Probe> probes_;
  /// Each pass's first probe to which ZeRO adds nothing.
  std::vector<std::pair<Pass, const Probe*>> plain_;
  std::map<Pass, Floor> floors_;
};

}  // namespace weft

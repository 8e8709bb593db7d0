// Two cheap stand-ins for `predict`, which only decide what is worth predicting. Both scale up what one layer costs.
#pragma once

#include <map>
#include <tuple>

#include "weft/plan/candidate.h"

namespace weft {

struct Estimate {
  double step_s = 0;
  double bytes = 0;
};

/// A cost that grows in a straight line with the layers. `ends` is that of the embedding and the head.
struct PerLayer {
  double layer = 0, ends = 0;
};

class Estimator {
 public:
  /// The request must outlive this.
  explicit Estimator(const PlanRequest& request);

  int64_t layers() const { return layers_; }

  /// From FLOPs and bytes, and from what estimates have shown so far. It errs towards fast and small, holds for any
  /// schedule, and takes a microsecond.
  Estimate bound(const Candidate& candidate);
  /// From the Programs of the model's first layer, and of its first two, on the candidate's mesh.
  Estimate estimate(const Candidate& candidate);
  /// How many such pairs it has compiled.
  size_t probes() const { return probes_.size(); }

 private:
  /// Of one rank, without a pipeline.
  struct Probe {
    /// Of one micro-batch, and of what follows the last.
    PerLayer pass_s, update_s;
    PerLayer step_flops;
    PerLayer weights, gradients, optimizer, buffers;
    /// What a micro-batch keeps for its backward pass, and what it needs beyond that while it runs.
    PerLayer saved;
    double transient = 0;
  };

  /// With stages that are all alike. Both figures count micro-batches of one rank's share of the model.
  struct ScheduleShape {
    double idle = 0, activations = 0;
    std::vector<int> rank_of_stage;
  };

  /// What decides a micro-batch's pass, unless ZeRO adds to it.
  using PassKey = std::tuple<int, int, int, ContextMode, int64_t, size_t, bool>;
  PassKey pass_key(const Candidate& candidate) const;

  const Probe& probe(const Candidate& candidate);
  Probe measure(const Candidate& candidate, bool pipeline_crosses_hosts) const;
  const ScheduleShape& shape_of(const LayoutOptions& layout, int64_t micro_batches);
  std::vector<double> layers_of_ranks(const LayoutOptions& layout, const ScheduleShape& shape, PerLayer pass) const;
  double micro_batches(const Candidate& candidate) const;
  double hidden_bytes(const Candidate& candidate) const;
  LinkTime time_over(TransferPattern pattern, double bytes, int64_t members, int64_t stride) const;

  const PlanRequest& request_;
  int64_t layers_ = 0, embed_ = 1;
  /// Also by --dp and --zero.
  std::map<std::tuple<PassKey, int, int>, Probe> probes_;
  std::map<PassKey, const Probe*> plain_passes_;
  std::map<std::tuple<std::string, int, std::optional<int>, int64_t>, ScheduleShape> shapes_;
};

}  // namespace weft

// The candidates that a request allows. They branch in steps, so that a search need not list them all.
#pragma once

#include <optional>
#include <vector>

#include "weft/plan/candidate.h"

namespace weft {

/// How many choices must be doubled, halved or switched to get from one to the other. `--dp` takes up the difference,
/// and the schedule and recompute do not count.
int steps_between(const Candidate& one, const Candidate& other);

class Choices {
 public:
  /// The request must outlive this.
  Choices(const PlanRequest& request, int64_t layers);

  /// Each way to deal the ranks to the roles. Refuses if there is none.
  std::vector<Candidate> meshes() const;
  /// A mesh with each micro-batch, and with each stage of ZeRO.
  std::vector<Candidate> starts(const Candidate& mesh) const;
  std::vector<Candidate> schedules(const Candidate& start) const;

  /// With the next mode of recompute, which is of use only if the candidate lacks memory.
  std::optional<Candidate> leaner(Candidate candidate) const;
  Candidate leanest(Candidate mesh) const;

 private:
  /// 0 for a sensible mesh, 1 if some ranks get no samples, 2 if they get next to no tokens or no layers, or if the
  /// given recompute does not suit it.
  int strain_of(const LayoutOptions& layout) const;
  std::vector<LayoutOptions> with_attention_and_experts(LayoutOptions layout) const;
  std::vector<LayoutOptions> with_experts(LayoutOptions layout) const;
  bool chooses_zero(const LayoutOptions& layout) const { return open_.zero && layout.dp * layout.cp > 1; }

  const PlanRequest& request_;
  const OpenChoices& open_;
  int64_t layers_;
};

}  // namespace weft

// What each kind of layer costs on a mesh, from simulated steps of models that have only a few layers.
#pragma once

#include <vector>

#include "weft/plan/candidate.h"
#include "weft/plan/layer_kinds.h"

namespace weft {

/// Of some part of the model, on one rank.
struct PartCosts {
  /// Of one micro-batch: its forward pass, and both passes.
  double forward_s = 0, pass_s = 0;
  /// Of the update: what it adds to the step, and how long it holds the outermost link.
  double update_s = 0, update_link_s = 0;
  double weights = 0, gradients = 0, optimizer = 0, buffers = 0;
  /// What a micro-batch keeps for its backward pass, and what its weight gradients read of that and of the rest.
  double saved = 0, late = 0;
  /// What it offloads.
  double host = 0;

  void add(const PartCosts& other, double times = 1);
  double state() const { return weights + gradients + optimizer + buffers; }
};

struct Probe {
  /// By their kind.
  std::vector<PartCosts> layers;
  /// What comes before the first layer and after the last. A tied matrix is in both.
  PartCosts embedding, head;
  /// What a micro-batch needs while it runs, beyond what it keeps: on the rank with the head, and on the others.
  double head_transient = 0, layer_transient = 0;
  /// What every rank needs, whatever it holds.
  double program = 0;
};

/// The candidate has no pipeline. `is_piped` says whether it stands for the stages of one.
Probe take_probe(const PlanRequest& request, const LayerKinds& kinds, const Candidate& candidate, bool is_piped);

}  // namespace weft

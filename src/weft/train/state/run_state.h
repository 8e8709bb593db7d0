#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "weft/train/state/recent_norms.h"

namespace weft {

/// How far a run has come. None of it follows from the step, since steps are skipped and a resume may change the batch.
struct RunCounts {
  /// The place in the order of the samples.
  int64_t samples = 0;
  int64_t tokens = 0;
  int64_t skipped_steps = 0;
  /// Up to the last step, and only for a gradient that was not finite.
  int64_t skipped_in_a_row = 0;
  RecentNorms norms;
};

struct BestCheckpoint {
  int64_t step = 0;
  double val_loss = 0;
  /// Validations since then.
  int64_t misses = 0;
};

/// The checkpoint that a branch began with.
struct BranchOrigin {
  std::string folder;
  /// Of its manifest, which tells it from others wherever it lies.
  std::string hash;
};

/// Where a source of the data stood when the blend last changed.
struct SourcePlace {
  uint64_t fingerprint = 0;
  /// Selects its order, with the seed.
  int64_t shuffle = 0;
  int64_t start = 0;
  /// 0 for one that the run no longer takes from.
  double weight = 1;
};

/// Tells a run that has diverged from one that is merely noisy.
struct LossHistory {
  /// A running mean of the loss, and the lowest that it has been. Absent before the first step.
  std::optional<double> recent;
  double lowest = 0;
  /// The last checkpoint whose weights gave a loss near that, or 0.
  int64_t sound_step = 0;
  /// From a loss far above the lowest until the next new low. A collapsed model may well come back near it.
  bool has_spiked = false;

  void add(double loss) {
    const bool is_first = !recent;
    has_spiked = !is_sound(loss);
    recent = is_first ? loss : *recent + (loss - *recent) / 10;
    if (*recent < 0.98 * lowest) has_spiked = false;
    if (has_spiked) return;
    lowest = is_first ? loss : std::min(lowest, *recent);
  }
  bool is_sound(double loss) const { return !recent || (!has_spiked && loss <= 1.5 * lowest + 0.5); }
};

/// What a run needs to go on, other than tensors.
struct RunState {
  int64_t step = 0;
  RunCounts counts;
  std::optional<BestCheckpoint> best;
  /// Those of the present blend come first, in its order.
  std::vector<SourcePlace> sources;
  LossHistory losses;
  std::optional<BranchOrigin> origin;

  bool is_out_of(int64_t patience) const { return patience > 0 && best && best->misses >= patience; }
};

}  // namespace weft

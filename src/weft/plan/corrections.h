// Estimates of like candidates err alike. That proves nothing, but says where a search best spends its budget.
#pragma once

#include <vector>

#include "weft/plan/stage_model.h"

namespace weft {

class Corrections {
 public:
  void learn(const Estimate& estimate, const Prediction& truth);
  /// The estimate, with the errors of the nearest candidates that were simulated.
  Estimate expected(const Candidate& candidate, Estimate estimate) const;

 private:
  struct Error {
    Candidate candidate;
    double time_factor = 1, missed_bytes = 0;
  };
  std::vector<Error> errors_;
};

}  // namespace weft

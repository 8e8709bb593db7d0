#pragma once

#include <string>
#include <vector>

#include "weft/data/samples.h"

namespace weft {

/// All of --data, or one source of a blend.
struct Ingredient {
  Samples training, held_out;
  int64_t tokens = 0;
  uint64_t fingerprint = 0;
  /// Of chat, and their trained tokens.
  int64_t examples = 0, targets = 0;
  double weight = 1;
};

/// The paths of a run, as they are read together.
struct DataPaths {
  std::vector<std::vector<std::string>> training, validation;
  /// Of each for training.
  std::vector<double> weights;
  int64_t threads = 1;
};

struct Ingredients {
  std::vector<Ingredient> training;
  /// Of each --val-data.
  std::vector<Samples> validation;
};

}  // namespace weft

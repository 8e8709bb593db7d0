#pragma once

#include <optional>
#include <string>
#include <vector>

#include "weft/config/option.h"

namespace weft {

/// As --val-data, it stands for the validation splits of --data, wherever that lies when the run is resumed.
inline constexpr const char* own_validation_splits = "@splits";

/// How the data is blended and packed, and what is validated on.
struct DataConfig {
  std::vector<double> weights;
  bool no_packing = false;
  bool eod_mask_loss = false;
  std::vector<std::string> val_data;
  double val_fraction = 0.01;
  double test_fraction = 0;
  int64_t eval_every = 100;
  std::optional<int64_t> eval_batches;

  bool validates() const { return eval_every > 0 && (val_fraction > 0 || !val_data.empty()); }
  /// The share of --data that is not trained on.
  double held_out_fraction() const { return (validates() ? val_fraction : 0) + test_fraction; }
};

Options data_rows(DataConfig& config);

}  // namespace weft

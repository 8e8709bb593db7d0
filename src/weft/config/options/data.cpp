#include "weft/config/options/data.h"

namespace weft {

Options data_rows(DataConfig& config) {
  return {
      {"weights", "W...", &config.weights, "Blend --data: for each path, its share of the samples, in any unit.", 0,
       any_float},
      {"no-packing", "", &config.no_packing, "Give each chat example a sample of its own, so --batch counts examples."},
      {"eod-mask-loss", "", &config.eod_mask_loss,
       "Leave the token after each end of text out of the loss, in validation too."},
      {"val-data", "PATH...", &config.val_data,
       "Data to validate on, in place of a part of --data. Default: `@splits`, the validation splits of --data, if it "
       "has some."},
      {"val-fraction", "X", &config.val_fraction,
       "The share of --data, at its end, to validate on. 0 for none. Few chats get more.", 0, 0.99},
      {"test-fraction", "X", &config.test_fraction, "A further share, at the very end, that nothing reads.", 0, 0.99},
      {"eval-every", "N", &config.eval_every,
       "Validate every N steps, or each shorter epoch, and after the last. 0 for never."},
      {"eval-batches", "N", &config.eval_batches, "Validate on at most N batches. Default: 400 samples.", 1},
  };
}

}  // namespace weft

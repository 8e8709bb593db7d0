#include "weft/config/options/batch.h"

#include "weft/config/options/input.h"

namespace weft {

Options batch_rows(BatchConfig& config) {
  return {
      {"steps", "N", &config.steps, "Optimizer steps. Unless it is given, chats and short texts get a few epochs.", 1},
      {"epochs", "X", &config.epochs, "In place of --steps: how often to go through the data.", 1e-6, 1e6},
      per_launch(
          {"tokens", "X", &config.tokens, "In place of --steps: how many tokens to train on, such as 15e12.", 1, 1e18}),
      {"batch", "N", &config.batch, "Samples in a step, over all ranks. Little data gets fewer.", 1, most_samples},
      {"batch-ramp", "STEPS BATCH...", &config.batch_ramp,
       "Start with so many steps of each smaller batch. The learning rate's lengths then count whole batches.", 1},
      per_launch(
          {"micro-batch", "N", &config.micro_batch, "Samples that a rank takes at once. Default: chosen to fit.", 1}),
      {"seed", "N", &config.seed, "Selects initial weights, sample order and dropout.", 0, 9e18},
      {"no-shuffle", "", &config.no_shuffle, "Take the samples in the order of the data."},
      {"skip-data", "FIRST LAST...", &config.skip_data,
       "At step FIRST, pass over the samples that the steps FIRST to LAST would take. The run keeps its length.", 1},
  };
}

}  // namespace weft

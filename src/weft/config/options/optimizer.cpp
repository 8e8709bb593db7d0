#include "weft/config/options/optimizer.h"

namespace weft {

Options optimizer_rows(OptimizerConfig& config) {
  return {
      choice_option("optimizer", config.optimizer,
                    "muon is for the projections, and leaves the other weights to AdamW.", {"adamw", "muon"}),
      choice_option("optimizer-dtype", config.optimizer_dtype, "How the moments of matrices are held.",
                    {"fp32", "int8"}),
      {"lr", "X", &config.lr,
       "The peak learning rate. Default: 3e-4 for random weights, 2e-5 for pretrained ones, 2e-4 with LoRA.", 0,
       any_float},
      {"min-lr", "X", &config.min_lr, "The learning rate of the last step. Default: a tenth of --lr.", 0, any_float},
      {"warmup", "N|SHARE", &config.warmup,
       "Steps in which the learning rate rises, or below 1 their share of the run. Default: a twentieth of --steps."},
      choice_option("schedule", config.schedule,
                    "How the learning rate falls. wsd holds it, then falls in the last fifth.",
                    {"constant", "linear", "cosine", "wsd", "inverse-sqrt"}),
      {"decay-steps", "N", &config.decay_steps, "The step from which the rate is --min-lr. Default: the last.", 1},
      {"wsd-steps", "N", &config.wsd_steps, "Steps in which wsd falls, in place of a fifth.", 1},
      choice_option("wsd-shape", config.wsd_shape, "How wsd falls. minus-sqrt is 1 - sqrt(t).",
                    {"linear", "cosine", "minus-sqrt"}),
      {"embedding-lr", "X", &config.embedding_lr, "A peak rate of their own for the embeddings and the head.", 0,
       any_float},
      {"embedding-min-lr", "X", &config.embedding_min_lr, "Their --min-lr. Default: a tenth of --embedding-lr.", 0,
       any_float},
      {"betas", "B1 B2", &config.betas, "AdamW's decay rates.", 0, 0.9999999},
      {"eps", "X", &config.eps, "AdamW's epsilon.", 1e-30, any_float},
      {"weight-decay", "X", &config.weight_decay, "Decoupled, as in AdamW. Norms and biases have none.", 0, any_float},
      {"clip", "X", &config.clip, "The largest global norm of the gradient. 0 for no limit.", 0, any_float},
      {"skip-outliers", "X", &config.skip_outliers,
       "Skip a step whose gradient norm is at least X times the median of the last 32. 0 for never.", 0, 1e9},
  };
}

}  // namespace weft

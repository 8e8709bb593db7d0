#include "weft/config/options/objective.h"

namespace weft {

Options objective_rows(ObjectiveConfig& config) {
  return {
      choice_option(
          "objective", config.objective,
          "What to train for: the data's next token, a --teacher's, preferences between two answers, or a --reward.",
          {"next-token", "distill", "dpo", "grpo"}),
      {"teacher", "MODEL", &config.teacher, "For distill: a folder or hub name of a model with the same vocabulary."},
      {"distill-temperature", "X", &config.distill_temperature, "Divides both models' logits.", 1e-2, 1e2},
      {"beta", "X", &config.beta,
       "How close to stay to the starting model. For dpo it scales the margin, and is 0.1 unless given. For grpo it "
       "weighs a KL term, and is 0.",
       0, any_float},
      {"reward", "FUNCTION...", &config.reward,
       "For grpo: Python functions as FILE.py:NAME, which are summed. `exact` is built in, and compares final "
       "answers."},
      {"reward-timeout", "SECONDS", &config.reward_timeout, "The longest that one call of those may take.", 1e-3, 1e6},
      {"generations", "N", &config.generations, "For grpo: completions of each prompt.", 2, 1 << 16},
      {"completion-tokens", "N", &config.completion_tokens, "The most tokens of a completion, also for --val-prompts.",
       1, 1 << 24},
      {"val-prompts", "TEXT...", &config.val_prompts, "Print the model's answers to these at each validation."},
      {"dropout", "X", &config.dropout,
       "Replaces each dropout probability of config.json. Default for dpo and grpo: 0.", 0, 0.99},
      {"aux-loss", "X", &config.aux_loss,
       "The weight of the experts' balance loss. Default: config.json's or 0.01 (1e-4 beside a selection bias) for "
       "random weights; for pretrained "
       "ones 0, unless it has output_router_logits.",
       0, any_float},
      {"router-bias-rate", "X", &config.router_bias_rate,
       "How far a step moves the routers' selection bias towards even load. Default: 1e-3 for random weights, else 0.",
       0, 1},
      {"mtp-loss", "W", &config.mtp_loss,
       "The weight of multi-token prediction. At 0 its layers go into the export unchanged.", 0, any_float},
      {"z-loss", "W", &config.z_loss,
       "The weight of the logits' squared log-sum-exp, which keeps them from drifting. PaLM has 1e-4.", 0, any_float},
      {"router-z-loss", "W", &config.router_z_loss,
       "The same for the logits of the experts' routers, averaged over layers. ST-MoE has 1e-3.", 0, any_float},
  };
}

}  // namespace weft

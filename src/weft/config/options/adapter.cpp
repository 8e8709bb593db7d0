#include "weft/config/options/adapter.h"

namespace weft {

Options adapter_rows(AdapterConfig& config) {
  return {
      {"lora", "RANK", &config.lora, "Freeze the model, and train adapters of this rank.", 1, 1 << 16},
      {"lora-alpha", "X", &config.lora_alpha, "Adapters are scaled by X / RANK. Default: twice the rank.", 1e-6, 1e6},
      {"lora-targets", "NAME...", &config.lora_targets,
       "The projections to adapt, such as q_proj. Default: `all-linear`, which is all in attention and, without "
       "experts, in the MLP."},
      {"lora-tokens", "ID...", &config.lora_tokens,
       "Tokens whose rows of the embedding and the head are trained too, or `none`. Default: the chat template's, if "
       "the model never learned to stop at its end of turn."},
      {"lora-dropout", "P", &config.lora_dropout,
       "Dropout on what the adapters read. Default: that of --adapter, or 0.", 0, 0.99},
      {"lora-rank-pattern", "NAME=RANK...", &config.lora_rank_pattern,
       "Other ranks for some projections, as in q_proj=4."},
      {"lora-alpha-pattern", "NAME=X...", &config.lora_alpha_pattern, "Other alphas for some projections."},
      {"dora", "", &config.dora, "With --lora, also train the length of each output's weights."},
      {"modules-to-save", "NAME...", &config.modules_to_save,
       "With --lora, modules to train whole, such as lm_head or norm."},
      {"add-tokens", "TOKEN...", &config.add_tokens,
       "New tokens for the tokenizer. Their rows start at the mean of the others, and are trained under LoRA too."},
      choice_option("base-dtype", config.base_dtype,
                    "How the projections that LoRA freezes are held. Default: as --precision has them.",
                    {"bf16", "int8", "int4"}),
  };
}

}  // namespace weft

#include "weft/config/options/adapter.h"

namespace weft {

Options adapter_rows(AdapterConfig& config) {
  return {
      {"lora", "RANK", &config.lora, "Freeze the model, and train adapters of this rank.", 1, 1 << 16},
      {"lora-alpha", "X", &config.lora_alpha, "Adapters are scaled by X / RANK. Default: twice the rank.", 1e-6, 1e6},
      {"lora-targets", "NAME...", &config.lora_targets,
       "The projections to adapt, such as q_proj. Default: all in attention and, without experts, in the MLP."},
      {"lora-tokens", "ID...", &config.lora_tokens,
       "Tokens whose rows of the embedding and the head are trained too, or `none`. Default: the chat template's, if "
       "the model never learned to stop at its end of turn."},
      choice_option("base-dtype", config.base_dtype,
                    "How the projections that LoRA freezes are held. Default: as --precision has them.",
                    {"bf16", "int8", "int4"}),
  };
}

}  // namespace weft

// Sampling the next token, on the device, so that the logits stay there.
#pragma once

#include "weft/graph/einsum_op.h"

namespace weft {

/// The steps apply in this order, as in transformers.
struct Sampling {
  /// Divides the positive logits of the tokens that were seen, and multiplies the others.
  float repetition_penalty = 1;
  /// 0 takes the likeliest token.
  float temperature = 1;
  /// 0 for no limit. Both limits also keep the tokens that tie with the last.
  int64_t top_k = 0;
  float top_p = 1;
};

/// (logits, keys, tokens that were seen) -> (log-probability, token)
///
/// By the Gumbel-max trick, with noise that depends on the key and the token's id alone. Rounding in the logits then
/// changes a draw only at a near tie, whereas with a cumulative sum it would shift all rare tokens. The log-probability
/// is from before the limits, and NaN if a logit is not finite. A seen token of -1 is none.
struct Draw final : EinsumOp {
  explicit Draw(Sampling sampling) : sampling(sampling) {}
  std::string_view name() const override { return "draw"; }
  OpTraits traits() const override { return {"f##", "f#"}; }
  Signature signature() const override { return {"Rv,#R,#Rn->R,#R", "vn"}; }

  Sampling sampling;
};

}  // namespace weft

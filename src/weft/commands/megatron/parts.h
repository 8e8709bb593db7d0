// The parts of a translation. Each reads its own flags, and adds train's options to `run`, by name.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "weft/base/json.h"
#include "weft/commands/megatron/flags.h"

namespace weft::megatron {

struct Vocabulary {
  int64_t size = 0;
  std::optional<int64_t> end_of_text;
};

Vocabulary translate_tokenizer(Flags& flags, Json& run);
/// Returns the model's config.json.
Json translate_model(Flags& flags, const Vocabulary& vocabulary, Json& run);
// The parts of that, which add to a config of the family megatron_gpt.
void describe_attention(Flags& flags, Json& config);
void describe_experts(Flags& flags, Json& config, Json& run);
/// The same model in a family that transformers loads, if Weft has one that fits. Else the config as it is.
Json in_known_family(const Json& config);

void translate_data(Flags& flags, Json& run);
/// `ranks` is the size of the job, if that is known.
void translate_layout(Flags& flags, std::optional<int64_t> ranks, Json& run);
/// Comes after the layout.
void translate_schedule(Flags& flags, Json& run);
/// Also sets the model: the config, unless the flags name weights to start from.
void translate_saving(Flags& flags, const Json& config, Json& run);

/// One of M, *, - and E for each layer of a hybrid. Else empty.
std::string hybrid_pattern(Flags& flags);
/// As the script counts them, with MindSpeed's --noop-layers.
int64_t nominal_layer_count(Flags& flags);
int64_t layer_count(Flags& flags);
/// The layers that a flag marks, or leaves unmarked. It is Python's expression for a list of 0 and 1, or else a period,
/// by which `marks` decides.
std::vector<int64_t> layers_where(Flags& flags, const std::string& name, bool marked,
                                  const std::function<bool(int64_t layer, int64_t period)>& marks);
int64_t sequence_length(Flags& flags);
/// learned_absolute, rope, yarn or none.
std::string position_type(Flags& flags);

}  // namespace weft::megatron

// The model with caches, on the layout and the weights that it trains with. runtime/generator.h runs it.
#pragma once

#include <string_view>

#include "weft/compile/layout/layout.h"
#include "weft/compile/staging.h"
#include "weft/models/model.h"
#include "weft/ops/draw.h"

namespace weft {

namespace sequences {
/// Once after the weights have changed. It gathers what ZeRO has split, and computes what depends on weights alone.
inline constexpr std::string_view begin_generation = "begin_generation";
/// Puts a chunk of one prompt for each data rank into the caches.
inline constexpr std::string_view prefill = "prefill";
/// Puts a token of each row into the caches, and draws the next.
inline constexpr std::string_view decode = "decode";
}  // namespace sequences

/// Of a graph's buffers, after its name and a dot. Each is [data ranks, tokens], and the history has a third dimension.
namespace generation_buffer {
inline constexpr const char *place = "place", *shared = "shared", *shared_count = "shared_count", *key = "draw_key",
                            *history = "history", *drawn = "drawn", *log_prob = "log_prob";
}  // namespace generation_buffer

struct GenerationSettings {
  /// What each data rank decodes at once, and how many prompts those rows may have between them.
  int64_t rows = 1, prompts = 1;
  /// The most of each.
  int64_t prompt_tokens = 1, new_tokens = 1;
  /// The length that the model is told, on which LongRoPE depends.
  int64_t context = 0;
  Sampling sampling;
  /// Of each data rank before each step of training, if any.
  int64_t step_prompts = 0, step_completions = 0;

  /// A KV cache has the prompts, each without its last token, and then each row's own tokens.
  int64_t prompt_place(int64_t prompt) const { return prompt * (prompt_tokens - 1); }
  int64_t row_place(int64_t row) const { return prompt_place(prompts) + row * new_tokens; }
};

struct GenerationGraphs {
  WholeGraph prefill, decode;
  std::map<std::string, int64_t> prelude;
};

GenerationGraphs shard_generation(const Model& model, const Layout& layout, const GenerationSettings& settings,
                                  Quantization quantization = {});

/// Adds the three sequences to a pipeline that has declared the weights.
void add_generation(Pipeline& pipeline, const GenerationGraphs& graphs, const StagePartition& partition,
                    const Schedule& schedule);

/// With the weights and those sequences alone.
Pipeline compile_generation(const Model& model, const Layout& layout, const GenerationSettings& settings,
                            Precision precision);

}  // namespace weft

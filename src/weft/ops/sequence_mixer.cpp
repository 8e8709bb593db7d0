#include "weft/ops/sequence_mixer.h"

#include <fmt/core.h>

namespace weft {

TokenRuns token_runs(const ContextSplit& split, int64_t seq) {
  TokenRuns runs(2 * static_cast<size_t>(split.ranks));
  for (int part = 0; part < split.ranks; ++part) {
    const int64_t begin = split_point(seq, split.ranks, part), end = split_point(seq, split.ranks, part + 1);
    const int64_t middle = split.mode == ContextMode::ulysses ? end : (begin + end) / 2;
    runs[part] = {begin, middle - begin};
    runs[runs.size() - 1 - part] = {middle, end - middle};
  }
  std::erase_if(runs, [](const TokenRun& run) { return run.count == 0; });
  return runs;
}

Tensor MixerCache::open_tokens(std::string_view name, Shape shape) const {
  return places.own.graph->input(fmt::format("{}{}.{}", kv_cache_prefix, index, name), {DType::f32, std::move(shape)});
}

Tensor MixerCache::open_state(Shape shape) const {
  return places.own.graph->input(fmt::format("{}.{}{}", graph, mixer_state_prefix, index),
                                 {DType::f32, std::move(shape)});
}

void MixerCache::store(Tensor opened, Tensor value) { value.graph->output(opened.graph->value(opened.id).name, value); }

}  // namespace weft

#include "weft/objectives/pairs.h"

#include <algorithm>

namespace weft {

bool can_share_prompts(const Model& model, int64_t context) {
  Graph graph;
  ModelBuilder builder(graph, "", 1, 1, false);
  model.forward(builder);
  return std::ranges::all_of(graph.nodes(), [&](const Node& node) {
    const auto* mixer = node.as<SequenceMixer>();
    return mixer == nullptr || mixer->allows_branches(context);
  });
}

Answers::Answers(Batch& batch, const PairSettings& settings) {
  batch.builder().context = settings.context;
  if (settings.shares_prompts) batch.input(std::string(key_ordinals_name), DType::i32);
  for (size_t answer = 0; answer < 2; ++answer) {
    masks[answer] = batch.input(std::string(answer_mask_names[answer]), DType::f32);
    values[answer] = batch.sample_input(answer_value_names[answer]);
  }
}

}  // namespace weft

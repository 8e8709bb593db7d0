#include "weft/compile/passes/context.h"

#include "weft/graph/rewrite.h"
#include "weft/ops/attention.h"

namespace weft {

Graph with_context_forms(const Graph& graph, const ContextSplit& split, bool exact) {
  Graph result;
  rewrite(graph, result, [&](const Node& node, const std::vector<Tensor>& inputs) {
    const auto* mixer = node.as<SequenceMixer>();
    const ContextSplit own =
        exact && node.as<Attention>() == nullptr ? ContextSplit{.whole_samples = split.whole_samples} : split;
    return mixer == nullptr ? std::vector<Tensor>() : mixer->over_context(inputs, own);
  });
  return result;
}

std::vector<int32_t> token_order(const LayoutOptions& options, int64_t seq) {
  std::vector<int32_t> order(seq);
  int32_t next = 0;
  for (const auto [place, count] : token_runs({options.cp, options.cp_mode}, seq)) {
    for (int64_t at = place; at < place + count; ++at) order[at] = next++;
  }
  return order;
}

}  // namespace weft

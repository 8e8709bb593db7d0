// Context parallelism. The layout splits the sequence everywhere, so only sequence mixers need more.
#pragma once

#include <vector>

#include "weft/compile/layout/layout.h"

namespace weft {

/// The graph with each SequenceMixer in its form for this split. Under `exact`, all but attention take their tokens
/// whole.
Graph with_context_forms(const Graph& graph, const ContextSplit& split, bool exact = false);

/// Which of a sample's tokens, counted from 0, stands at each place of a graph's row. Late tokens see more keys, so
/// where ranks keep their queries, each takes a run from the front and one from the back.
std::vector<int32_t> token_order(const LayoutOptions& options, int64_t seq);

}  // namespace weft

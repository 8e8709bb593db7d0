// Mixed precision, as a pass over the types of a finished block. Activations, the weights that products read, and so
// their transfers, are bf16. Statistics, accumulators and all that the optimizer keeps stay f32.
#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "weft/graph/graph.h"

namespace weft {

enum class Precision : uint8_t { fp32, mixed };

/// Under mixed precision, the f32 copy of a weight, which the optimizer updates and then rounds.
std::string master_name(const std::string& weight);

/// `buffer_type` gives the type of each input and output.
void assign_mixed_types(Graph& graph, const std::function<DType(const std::string& buffer)>& buffer_type);

}  // namespace weft

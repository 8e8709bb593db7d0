#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>

namespace weft::cuda {

/// As ops/draw.h has it.
struct Drawing {
  int64_t rows, vocabulary, seen;
  float penalty, temperature, top_p;
  int64_t top_k;
  const float* logits;
  const int32_t *keys, *history;
  float* log_probs;
  int32_t* tokens;
};

size_t workspace_bytes(const Drawing& work);
void run(const Drawing& work, std::byte* workspace, cudaStream_t stream);

}  // namespace weft::cuda

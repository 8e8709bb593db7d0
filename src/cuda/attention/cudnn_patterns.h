// Attention as the graphs that cuDNN's fused engines recognise. They match a pattern, so an equivalent graph with
// another order of operations may find no engine: tests/cuda/real_libraries/ asks the library itself.
#pragma once

#include <compare>

#include "cuda/attention/cudnn_graph.h"

namespace weft::cuda {

/// One call of cuDNN. It may cover only some samples, heads and tokens of its tensors.
struct CudnnProblem {
  int64_t samples = 0, kv_heads = 0, group = 0, queries = 0, keys = 0, dim = 0;
  /// In elements, of the tensors that are shaped like q and of those shaped like k. Heads lie side by side.
  int64_t query_sample_stride = 0, query_stride = 0, key_sample_stride = 0, key_stride = 0;
  /// Otherwise each query sees all keys.
  bool causal = false;
  bool backward = false;

  auto operator<=>(const CudnnProblem&) const = default;
};

/// The tensors' ids. The first three are floats on the host: the scores' scale, −inf and 1. Log-sum-exps and deltas are
/// dense f32 [samples, heads, queries], of which the deltas are scratch. The rest are bf16.
namespace cudnn_id {
enum : int64_t { scale = 1, hidden, one, q, k, v, out, log_sums, dout, deltas, dq, dk, dv };
}  // namespace cudnn_id

CudnnGraph attention_graph(const CudnnProblem& problem);
/// Those that the problem's graph has.
std::vector<int64_t> attention_ids(const CudnnProblem& problem);

}  // namespace weft::cuda

// Softmax and cross-entropy along rows of logits.
#pragma once

#include <cuda_runtime_api.h>

#include "cuda/kernels/floats.h"

namespace weft::cuda {

/// Rows `stride` apart, of the range of the vocabulary that starts at `first_id`.
struct LogitRows {
  /// They may be the same memory if they have one type. Past the width, the gradient's rows become 0.
  Floats logits, gradient;
  int64_t rows, width, stride, first_id;
  const int32_t* targets;
};

/// The scores of ops/loss.h. Each of the last three is optional, and needs those before it: a mask, each row's weighted
/// loss, and that loss's gradient.
struct ScoreRows {
  LogitRows in;
  float *lse, *logit, *peak;
  float peak_scale, z_weight = 0;
  const float* weights = nullptr;
  float* losses = nullptr;
  const float* dloss = nullptr;
};

struct ScoreRowsGrad {
  LogitRows in;
  const float *lse, *dlse, *dlogit;
};

/// For the ops of ops/divergence.h. It makes the LSEs if there are no `losses`, and the gradient if there is a `dloss`.
struct DivergenceRows {
  LogitRows in;
  /// Laid out as the student's. The teacher knows the first `teacher_width` of a row.
  Floats teacher_logits;
  int64_t teacher_width;
  float inverse_temperature;
  const float* weights;
  /// Beside `losses` they are given, or null.
  float *lse = nullptr, *teacher_lse = nullptr;
  float* losses = nullptr;
  const float* dloss = nullptr;
};

void run(const DivergenceRows& work, cudaStream_t stream);
void run(const ScoreRows& work, cudaStream_t stream);
void run(const ScoreRowsGrad& work, cudaStream_t stream);

}  // namespace weft::cuda

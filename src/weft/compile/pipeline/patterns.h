// The schedules that do not depend on times. Each takes any number of micro-batches.
#pragma once

#include "weft/compile/pipeline/schedule.h"

namespace weft {

// Stage r is on rank r.
Schedule all_forward_all_backward(int pp, int micro_batches);
Schedule one_forward_one_backward(int pp, int micro_batches);
Schedule zero_bubble_h1(int pp, int micro_batches);
Schedule zero_bubble_h2(int pp, int micro_batches);

/// Rank r has the `vpp` stages r, r + pp, r + 2 pp and so on.
Schedule interleaved_chunks(int pp, int micro_batches, int vpp);

// Rank r has stages r and 2 pp - 1 - r, so a micro-batch goes down the ranks and up again.
Schedule zero_bubble_v(int pp, int micro_batches);
Schedule dual_pipe_v(int pp, int micro_batches);

/// Even micro-batches go down the ranks and odd ones up, so stage s is on ranks s and pp - 1 - s. `pp` is even.
Schedule dual_pipe(int pp, int micro_batches);

}  // namespace weft

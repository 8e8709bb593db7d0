#include "weft/compile/pipeline/patterns.h"

#include <algorithm>
#include <deque>
#include <functional>
#include <utility>

namespace weft {
namespace {

/// Writes one rank's list. A chunk is one of the rank's stages, and takes its micro-batches in rising order.
///
/// Calls past the last micro-batch are left out. Taking whole micro-batches out of a schedule adds no wait and no
/// memory, so a pattern that needs many can be written for enough of them and serve for fewer.
class RankList {
 public:
  struct Chunk {
    int stage;
    int next_forward = 0;
    int next_backward = 0;
    int stride = 1;
  };

  RankList(std::vector<Chunk> chunks, int micro_batches) : chunks_(std::move(chunks)), micro_batches_(micro_batches) {}

  void forward(int chunk) { add(next(Work::forward, chunks_[chunk])); }
  void backward(int chunk) { add(next(Work::backward, chunks_[chunk])); }

  void input_gradient(int chunk) {
    const StageCall call = next(Work::input_gradient, chunks_[chunk]);
    add(call);
    put_off_.push_back({Work::weight_gradient, call.stage, call.micro_batch});
  }

  /// The one that has been put off longest.
  void weight_gradient() {
    add(put_off_.front());
    put_off_.pop_front();
  }

  /// Does the work of `backward`, but sends its result sooner.
  void both_gradients(int chunk) {
    input_gradient(chunk);
    weight_gradient();
  }

  std::vector<StageCall> finish() {
    while (!put_off_.empty()) weight_gradient();
    return std::move(calls_);
  }

 private:
  static StageCall next(Work work, Chunk& chunk) {
    int& micro_batch = work == Work::forward ? chunk.next_forward : chunk.next_backward;
    return {work, chunk.stage, std::exchange(micro_batch, micro_batch + chunk.stride)};
  }

  void add(const StageCall& call) {
    if (call.micro_batch < micro_batches_) calls_.push_back(call);
  }

  std::vector<Chunk> chunks_;
  int micro_batches_;
  std::vector<StageCall> calls_;
  std::deque<StageCall> put_off_;
};

Schedule from_lists(int pp, int stages, int micro_batches, const std::function<RankList(int rank)>& list_of) {
  Schedule schedule = {stages, micro_batches};
  for (int rank = 0; rank < pp; ++rank) schedule.ranks.push_back(list_of(rank).finish());
  return schedule;
}

/// `lead` forwards, and then a forward and a backward in turn. With a `lag`, the backward is split, and the weight
/// gradient comes that many micro-batches late.
RankList alternate(int stage, int micro_batches, int lead, std::optional<int> lag = {}) {
  RankList list({{stage}}, micro_batches);
  for (int i = 0; i < std::min(lead, micro_batches); ++i) list.forward(0);
  for (int i = 0; i < micro_batches; ++i) {
    list.forward(0);
    lag ? list.input_gradient(0) : list.backward(0);
    if (lag && i >= *lag) list.weight_gradient();
  }
  return list;
}

/// The chunk of each of a rank's forwards: a group of micro-batches goes through one chunk after another. A group
/// smaller than `pp` cannot keep all ranks busy, so the remainder is spread over the groups, the larger ones first.
std::vector<int> chunk_turns(int pp, int micro_batches, int vpp) {
  const int groups = std::max(1, micro_batches / pp);
  std::vector<int> turns;
  for (int group = 0; group < groups; ++group) {
    const int size = micro_batches / groups + (group < micro_batches % groups ? 1 : 0);
    for (int chunk = 0; chunk < vpp; ++chunk) turns.insert(turns.end(), size, chunk);
  }
  return turns;
}

// The two chunks of a rank in a V or in DualPipe: the stage in the first half of the model, and that in the second.
constexpr int early = 0;
constexpr int late = 1;

RankList v_shaped_list(int rank, int pp, int micro_batches) { return {{{rank}, {2 * pp - 1 - rank}}, micro_batches}; }

/// DualPipe's order, for a rank that has `outer` ranks between it and the end of the pipeline, and `inner` ranks
/// between it and the middle. Each chunk has `turns` micro-batches.
RankList dual_order(RankList list, int outer, int inner, int turns) {
  for (int i = 0; i < 2 * inner; ++i) list.forward(early);
  for (int i = 0; i <= outer; ++i) {
    list.forward(early);
    list.forward(late);
  }
  for (int i = 0; i < inner; ++i) {
    list.both_gradients(late);
    list.forward(late);
  }
  const int steady = std::max(turns - 2 * inner - outer - 1, outer + 1);
  for (int i = 0; i < steady + inner; ++i) {
    if (i < steady) list.forward(early);
    list.backward(late);
    list.forward(late);
    list.backward(early);
  }
  // The second half of these backwards put off their weight gradients, which fill the waits that follow.
  for (int i = 0; i < 2 * (outer + 1); ++i) {
    const int chunk = i % 2 == 0 ? late : early;
    i <= outer ? list.backward(chunk) : list.input_gradient(chunk);
  }
  for (int i = 0; i < inner; ++i) {
    list.weight_gradient();
    list.input_gradient(early);
  }
  return list;
}

}  // namespace

Schedule all_forward_all_backward(int pp, int micro_batches) {
  return from_lists(pp, pp, micro_batches, [&](int rank) { return alternate(rank, micro_batches, micro_batches); });
}

Schedule one_forward_one_backward(int pp, int micro_batches) {
  return from_lists(pp, pp, micro_batches, [&](int rank) { return alternate(rank, micro_batches, pp - 1 - rank); });
}

Schedule zero_bubble_h1(int pp, int micro_batches) {
  return from_lists(pp, pp, micro_batches,
                    [&](int rank) { return alternate(rank, micro_batches, pp - 1 - rank, rank); });
}

Schedule zero_bubble_h2(int pp, int micro_batches) {
  return from_lists(pp, pp, micro_batches,
                    [&](int rank) { return alternate(rank, micro_batches, 2 * (pp - 1 - rank), 2 * rank); });
}

Schedule interleaved_chunks(int pp, int micro_batches, int vpp) {
  const std::vector<int> turns = chunk_turns(pp, micro_batches, vpp);
  const int count = static_cast<int>(turns.size());
  const int before_last_chunk = static_cast<int>(std::ranges::find(turns, vpp - 1) - turns.begin());
  return from_lists(pp, pp * vpp, micro_batches, [&](int rank) {
    std::vector<RankList::Chunk> chunks;
    for (int chunk = 0; chunk < vpp; ++chunk) chunks.push_back({rank + chunk * pp});
    RankList list(std::move(chunks), micro_batches);
    const int lead = std::min(count, before_last_chunk + 2 * (pp - 1 - rank));
    for (int i = 0; i < count + lead; ++i) {
      if (i < count) list.forward(turns[i]);
      if (i >= lead) list.backward(vpp - 1 - turns[i - lead]);
    }
    return list;
  });
}

Schedule zero_bubble_v(int pp, int micro_batches) {
  const int turns = std::max(micro_batches, 2 * pp - 1);
  return from_lists(pp, 2 * pp, micro_batches, [&](int rank) {
    RankList list = v_shaped_list(rank, pp, micro_batches);
    for (int i = 0; i < 2 * (pp - rank) - 1; ++i) list.forward(early);
    // After the first `pp` turns each round is the same: a forward and both gradients of either chunk.
    for (int i = 0; i < turns; ++i) {
      if (i >= pp) {
        list.forward(early);
        list.both_gradients(early);
      }
      list.forward(late);
      i < rank ? list.forward(early) : list.both_gradients(late);
    }
    for (int i = 0; i < pp; ++i) {
      list.input_gradient(early);
      i < rank ? list.input_gradient(late) : list.weight_gradient();
    }
    return list;
  });
}

Schedule dual_pipe_v(int pp, int micro_batches) {
  return from_lists(pp, 2 * pp, micro_batches, [&](int rank) {
    return dual_order(v_shaped_list(rank, pp, micro_batches), rank, pp - 1 - rank, micro_batches);
  });
}

Schedule dual_pipe(int pp, int micro_batches) {
  return from_lists(pp, pp, micro_batches, [&](int rank) {
    const int outer = std::min(rank, pp - 1 - rank);
    const int near = rank == outer ? 0 : 1;  // The first micro-batch to enter at this rank's end of the pipeline.
    const RankList list({{outer, near, near, 2}, {pp - 1 - outer, 1 - near, 1 - near, 2}}, micro_batches);
    return dual_order(list, outer, pp / 2 - 1 - outer, (micro_batches + 1) / 2);
  });
}

}  // namespace weft

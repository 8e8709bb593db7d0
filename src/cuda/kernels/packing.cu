// One kernel numbers the tokens of each set. Then a block for each token moves its row to or from its slots.
#include <algorithm>

#include "cuda/kernels/floats.cuh"
#include "cuda/kernels/packing.h"
#include "cuda/kernels/reduce.cuh"

namespace weft::cuda {
namespace {

constexpr int max_numbering_threads = 1024;
constexpr int max_exchange_threads = 256;

struct TokenPlace {
  __device__ TokenPlace(const TokenBox& box, int32_t row)
      : sample(box.first_sample + row / box.positions), position(box.first_position + row % box.positions) {}

  /// -1 if it is outside.
  __device__ int32_t row_in(const TokenBox& box) const {
    const int32_t down = sample - box.first_sample, across = position - box.first_position;
    return down >= 0 && down < box.samples && across >= 0 && across < box.positions ? down * box.positions + across
                                                                                    : -1;
  }

  int32_t sample, position;
};

/// In the workspace.
struct TokenNumbers {
  WantedTokens* sets;
  /// [sets, most tokens]: for each token of a set's box, its row in the slot, or -1 if it is not wanted.
  int32_t* slot_rows;
};

/// The sets reach the device as parameters, so many at a time.
struct SetBatch {
  static constexpr size_t capacity = 64;

  SetBatch(std::span<const WantedTokens> all, size_t first)
      : first(static_cast<int64_t>(first)), count(static_cast<unsigned>(std::min(all.size() - first, capacity))) {
    std::copy_n(&all[first], count, sets);
  }

  int64_t first;
  unsigned count;
  WantedTokens sets[capacity]{};
};

__global__ void __launch_bounds__(max_numbering_threads)
    number_tokens_kernel(TokenExchange work, const __grid_constant__ SetBatch batch, TokenNumbers numbers,
                         int32_t* counts) {
  const WantedTokens set = batch.sets[blockIdx.x];
  const int64_t index = batch.first + blockIdx.x;
  int32_t count = 0;
  for (int32_t round = 0; round < set.box.size(); round += static_cast<int32_t>(blockDim.x)) {
    const auto token = static_cast<int32_t>(round + threadIdx.x);
    const bool exists = token < set.box.size();
    const int32_t* const ids =
        work.ids + (exists ? TokenPlace(set.box, token).row_in(work.ids_box) * work.per_token : 0);
    bool wanted = false;
    for (int64_t i = 0; exists && i < work.per_token; ++i)
      wanted |= ids[i] >= set.first_expert && ids[i] < set.first_expert + set.experts;
    const Scanned scanned = scan_block(static_cast<int>(wanted));
    if (exists) numbers.slot_rows[index * work.most_tokens + token] = wanted ? count + scanned.before : -1;
    count += scanned.total;
  }
  if (threadIdx.x != 0) return;
  numbers.sets[index] = set;
  if (counts) counts[index] = count;
}

TokenNumbers number_tokens(const TokenExchange& work, std::span<const WantedTokens> sets, int32_t* counts,
                           std::byte* workspace, cudaStream_t stream) {
  const TokenNumbers numbers{reinterpret_cast<WantedTokens*>(workspace),
                             reinterpret_cast<int32_t*>(workspace + sets.size_bytes())};
  for (size_t first = 0; first < sets.size(); first += SetBatch::capacity) {
    const SetBatch batch(sets, first);
    launch(number_tokens_kernel, {batch.count, threads_for(work.most_tokens, 1, max_numbering_threads)}, stream, work,
           batch, numbers, counts);
  }
  return numbers;
}

/// Calls `visit(start)` for each row of the slots that belongs to this block's token, in the order of the ranks. Each
/// lane looks at another rank, so the whole warp must call it.
template <typename Visit>
__device__ void for_slot_rows(const TokenExchange& work, const TokenNumbers& numbers, const Visit& visit) {
  const TokenPlace token(work.rows_box, static_cast<int32_t>(blockIdx.x));
  for (int64_t first = 0; first < work.ranks; first += warp_size) {
    const int64_t rank = first + threadIdx.x % warp_size;
    const int32_t in_box = rank < work.ranks ? token.row_in(numbers.sets[rank].box) : -1;
    const int32_t row = in_box < 0 ? -1 : numbers.slot_rows[rank * work.most_tokens + in_box];
    for (unsigned lanes = __ballot_sync(all_lanes, row >= 0); lanes != 0; lanes &= lanes - 1) {
      const int lane = __ffs(static_cast<int>(lanes)) - 1;
      visit(((first + lane) * work.capacity + __shfl_sync(all_lanes, row, lane)) * work.width);
    }
  }
}

template <int N>
__global__ void __launch_bounds__(max_exchange_threads) pack_tokens_kernel(Packing work, TokenNumbers numbers) {
  for_slot_rows(work, numbers, [&](int64_t start) {
    for (int64_t column = threadIdx.x * N; column < work.width; column += blockDim.x * N)
      store(work.slots, start + column, load<N>(work.rows, blockIdx.x * work.width + column));
  });
}

template <int N>
__global__ void __launch_bounds__(max_exchange_threads) unpack_tokens_kernel(Unpacking work, TokenNumbers numbers) {
  for (int64_t round = 0; round < work.width; round += blockDim.x * N) {
    const int64_t column = round + threadIdx.x * N, at = blockIdx.x * work.width + column;
    const bool exists = column < work.width;
    Pack<N> sum = exists ? load_optional<N>(work.accum_input, at) : Pack<N>{};
    for_slot_rows(work, numbers, [&](int64_t start) {
      if (exists) sum = sum + load<N>(work.slots, start + column);
    });
    if (exists) store(work.rows, at, sum);
  }
}

/// A block for each owner and host. It writes only the ids that it keeps.
__global__ void __launch_bounds__(max_numbering_threads)
    select_round_kernel(RoundSelection work, const __grid_constant__ SetBatch owners,
                        const __grid_constant__ SetBatch hosts) {
  const WantedTokens from = owners.sets[blockIdx.x / hosts.count], to = hosts.sets[blockIdx.x % hosts.count];
  const int64_t owner = owners.first + blockIdx.x / hosts.count, host = hosts.first + blockIdx.x % hosts.count;
  const int64_t first = work.round == nullptr ? 0 : *work.round * work.choices;
  const auto is_hosted = [&](int32_t id) { return id >= to.first_expert && id < to.first_expert + to.experts; };
  int32_t load = 0, rows = 0;
  for (int32_t start = 0; start < from.box.size(); start += static_cast<int32_t>(blockDim.x)) {
    const auto token = static_cast<int32_t>(start + threadIdx.x);
    const bool exists = token < from.box.size();
    const int64_t at = exists ? TokenPlace(from.box, token).row_in(work.ids_box) * work.per_token : 0;
    int count = 0;
    for (int64_t i = 0; exists && i < work.per_token; ++i) count += static_cast<int>(is_hosted(work.ids[at + i]));
    const Scanned choices = scan_block(count);
    int64_t place = load + choices.before - first;
    const bool travels = count > 0 && place + count > 0 && place < work.choices;
    const Scanned tokens = scan_block(static_cast<int>(travels));
    const int64_t in_slot = (owner * work.capacity + rows + tokens.before) * work.per_token;
    for (int64_t i = 0; travels && i < work.per_token; ++i) {
      const int32_t id = work.ids[at + i];
      if (!is_hosted(id)) continue;
      if (place >= 0 && place < work.choices) {
        work.kept[at + i] = id;
        if (to.first_expert == from.first_expert) work.slot_ids[in_slot + i] = id;
      }
      ++place;
    }
    load += choices.total;
    rows += tokens.total;
  }
  if (threadIdx.x == 0) work.loads[owner * work.hosts + host] = load;
}

__global__ void __launch_bounds__(max_exchange_threads) clear_ids_kernel(int32_t* ids, int64_t count) {
  const int64_t at = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (at < count) ids[at] = -1;
}

void clear_ids(int32_t* ids, int64_t count, cudaStream_t stream) {
  const auto blocks = static_cast<unsigned>((count + max_exchange_threads - 1) / max_exchange_threads);
  if (count > 0) launch(clear_ids_kernel, {blocks, max_exchange_threads}, stream, ids, count);
}

LaunchShape exchange_shape(const TokenExchange& work) {
  return {static_cast<unsigned>(work.rows_box.size()), threads_for(work.width, wide, max_exchange_threads)};
}

}  // namespace

size_t workspace_bytes(const TokenExchange& work, std::span<const WantedTokens> sets) {
  return sets.size_bytes() + sets.size() * work.most_tokens * sizeof(int32_t);
}

void run(const Counting& work, std::span<const WantedTokens> sets, std::byte* workspace, cudaStream_t stream) {
  number_tokens(work, sets, work.counts, workspace, stream);
}

void run(const Packing& work, std::span<const WantedTokens> sets, std::byte* workspace, cudaStream_t stream) {
  if (work.rows_box.size() == 0) return;
  launch(work.width % wide == 0 ? pack_tokens_kernel<wide> : pack_tokens_kernel<1>, exchange_shape(work), stream, work,
         number_tokens(work, sets, nullptr, workspace, stream));
}

void run(const Unpacking& work, std::span<const WantedTokens> sets, std::byte* workspace, cudaStream_t stream) {
  if (work.rows_box.size() == 0) return;
  launch(work.width % wide == 0 ? unpack_tokens_kernel<wide> : unpack_tokens_kernel<1>, exchange_shape(work), stream,
         work, number_tokens(work, sets, nullptr, workspace, stream));
}

void run(const RoundSelection& work, std::span<const WantedTokens> owners, std::span<const WantedTokens> hosts,
         cudaStream_t stream) {
  clear_ids(work.kept, work.ids_box.size() * work.per_token, stream);
  clear_ids(work.slot_ids, static_cast<int64_t>(owners.size()) * work.capacity * work.per_token, stream);
  const unsigned threads = threads_for(std::max(1, owners[0].box.size()), 1, max_numbering_threads);
  for (size_t owner = 0; owner < owners.size(); owner += SetBatch::capacity) {
    for (size_t host = 0; host < hosts.size(); host += SetBatch::capacity) {
      const SetBatch from(owners, owner), to(hosts, host);
      launch(select_round_kernel, {from.count * to.count, threads}, stream, work, from, to);
    }
  }
}

}  // namespace weft::cuda

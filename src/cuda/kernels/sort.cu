// A radix sort from the lowest digit up. Experts need one pass, and a vocabulary two or three.
#include <algorithm>
#include <utility>

#include "cuda/kernels/packs.cuh"
#include "cuda/kernels/reduce.cuh"
#include "cuda/kernels/sort.h"

namespace weft::cuda {
namespace {

constexpr int digit_bits = 8;
/// Also the threads of a block, so that each digit has one.
constexpr int digits = 1 << digit_bits;
constexpr int sort_warps = digits / warp_size;
/// Every block reads all the others' counts, which spares a kernel but wants them few.
constexpr unsigned max_sort_tiles = 64;

/// A block takes a tile of `tile_size` places.
struct SortPass {
  HeldIds ids;
  /// Null stands for the uses in their own order.
  const int32_t* from;
  int32_t* to;
  /// [tiles, digits]
  int32_t* counts;
  int64_t tile_size;
  int shift;

  __device__ int32_t use_at(int64_t place) const { return from ? from[place] : static_cast<int32_t>(place); }
  __device__ int digit_of(int32_t use) const { return (ids.key(use) >> shift) % digits; }
  __device__ int64_t begin() const { return blockIdx.x * tile_size; }
  __device__ int64_t end() const { return std::min(begin() + tile_size, ids.count); }
};

__global__ void __launch_bounds__(digits) count_digits_kernel(SortPass pass) {
  int* const counts = static_shared<int[digits]>();
  counts[threadIdx.x] = 0;
  __syncthreads();
  for (int64_t place = pass.begin() + threadIdx.x; place < pass.end(); place += digits)
    atomicAdd(&counts[pass.digit_of(pass.use_at(place))], 1);
  __syncthreads();
  pass.counts[blockIdx.x * digits + threadIdx.x] = counts[threadIdx.x];
}

/// Where this tile's first use with this thread's digit goes: after all lower digits, and after the earlier tiles.
__device__ int first_place_of_digit(const SortPass& pass) {
  int all = 0, earlier = 0;
  for (unsigned tile = 0; tile < gridDim.x; ++tile) {
    const int count = pass.counts[tile * digits + threadIdx.x];
    all += count;
    if (tile < blockIdx.x) earlier += count;
  }
  return scan_block(all).before + earlier;
}

__global__ void __launch_bounds__(digits) place_digits_kernel(SortPass pass) {
  // First how many of a warp's uses have a digit, and then where the first of them goes.
  auto& of_warps = static_shared<int[sort_warps][digits]>();
  const unsigned warp = threadIdx.x / warp_size, lower_lanes = (1u << threadIdx.x % warp_size) - 1;
  int next_place = first_place_of_digit(pass);
  for (int64_t round = pass.begin(); round < pass.end(); round += digits) {
    const bool exists = round + threadIdx.x < pass.end();
    const int32_t use = exists ? pass.use_at(round + threadIdx.x) : 0;
    const int digit = exists ? pass.digit_of(use) : -1;
    const unsigned alike = __match_any_sync(all_lanes, digit);
    const int rank = __popc(alike & lower_lanes);

    for (auto& counts : of_warps) counts[threadIdx.x] = 0;
    __syncthreads();
    if (exists && rank == 0) of_warps[warp][digit] = __popc(alike);
    __syncthreads();
    for (auto& counts : of_warps) next_place += std::exchange(counts[threadIdx.x], next_place);
    __syncthreads();
    if (exists) pass.to[of_warps[warp][digit] + rank] = use;
    __syncthreads();
  }
}

unsigned sort_tiles(const HeldIds& ids) { return std::min(blocks_for(ids.count, digits), max_sort_tiles); }

}  // namespace

struct SortIndexing {
  HeldIds ids;
  const int32_t* uses;
  int32_t *starts, *places;
};

template <int N>
__device__ void work_on(const SortIndexing& work, int64_t index) {
  const HeldIds& ids = work.ids;
  if (index < ids.count) {
    const int32_t use = work.uses[index];
    work.places[use] = ids.key(use) < ids.held ? static_cast<int32_t>(index) : -1;
  }
  if (index > ids.held) return;
  int64_t low = 0;
  for (int64_t high = ids.count; low < high;) {
    const int64_t middle = (low + high) / 2;
    if (ids.key(work.uses[middle]) < index) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  work.starts[index] = static_cast<int32_t>(low);
}

size_t sort_bytes(const HeldIds& ids) {
  const int64_t words = sort_tiles(ids) * digits + ids.held + 1 + 2 * ids.count;
  return (words * sizeof(int32_t) + 255) / 256 * 256;
}

SortedIds sort_ids(const HeldIds& ids, std::byte* workspace, cudaStream_t stream) {
  const unsigned tiles = sort_tiles(ids);
  auto* const counts = reinterpret_cast<int32_t*>(workspace);
  int32_t* const starts = counts + tiles * digits;
  int32_t *sorted = starts + ids.held + 1, *spare = sorted + ids.count;
  for (int shift = 0; shift == 0 || ids.held >> shift > 0; shift += digit_bits) {
    const SortPass pass{ids, shift == 0 ? nullptr : sorted, spare, counts, blocks_for(ids.count, tiles), shift};
    launch(count_digits_kernel, {tiles, digits}, stream, pass);
    launch(place_digits_kernel, {tiles, digits}, stream, pass);
    std::swap(sorted, spare);
  }
  for_packs<1>(SortIndexing{ids, sorted, starts, spare}, std::max(ids.count, ids.held + 1), stream);
  return {starts, sorted, spare};
}

}  // namespace weft::cuda

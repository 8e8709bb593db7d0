// The emulation against small kernels, most of them with a fault that a GPU would punish.
#include <gmock/gmock.h>

#include <numeric>
#include <set>

#include "cuda/kernels/floats.cuh"
#include "cuda/kernels/reduce.cuh"

namespace weft::cuda {
namespace {

using emulation::run_grid;
using testing::Each;

TEST(Emulation, RunsEveryThreadOfEveryBlockOnce) {
  std::vector<int> visits(size_t{2} * 3 * 4 * 5 * 6 * 7);
  run_grid({2, 3, 4}, {5, 6, 7}, 0, [&] {
    const unsigned block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
    ++visits.at(((block * blockDim.z + threadIdx.z) * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x);
  });
  EXPECT_THAT(visits, Each(1));
}

TEST(Emulation, PassesValuesWithinEachWarp) {
  run_grid(2, {16, 4}, 0, [] {
    const int thread = static_cast<int>(threadIdx.y * 16 + threadIdx.x), lane = thread % 32;
    EXPECT_EQ(__shfl_sync(all_lanes, thread, 7), thread - lane + 7);
    EXPECT_EQ(__shfl_xor_sync(all_lanes, 0.5 * thread, 5), 0.5 * (thread ^ 5));
    EXPECT_EQ(__shfl_up_sync(all_lanes, thread, 3), lane < 3 ? thread : thread - 3);
    EXPECT_EQ(__ballot_sync(all_lanes, lane % 4 == 1), 0x22222222U);
    EXPECT_EQ(__match_any_sync(all_lanes, lane / 8), 0xffU << (lane / 8 * 8));
  });
}

TEST(Emulation, ReducesAndScansOverTheLargestBlock) {
  run_grid(2, 1024, 0, [] {
    const int thread = static_cast<int>(threadIdx.x);
    EXPECT_EQ(reduce_block(thread, Plus{}), 1023 * 512);
    const Scanned scanned = scan_block(thread);
    EXPECT_EQ(scanned.before, thread * (thread - 1) / 2);
    EXPECT_EQ(scanned.total, 1023 * 512);
  });
}

/// In how many of 32 blocks the reader gets what the writer wrote.
int blocks_that_hand_over(unsigned writer, unsigned reader, void (*barrier)()) {
  int blocks = 0;
  run_grid(32, 64, 0, [&] {
    int& message = static_shared<int>();
    if (threadIdx.x == writer) message = 42;
    barrier();
    if (threadIdx.x == reader && message == 42) ++blocks;
  });
  return blocks;
}

TEST(Emulation, ShowsAMissingBarrierWhicheverThreadWrites) {
  for (const auto& [writer, reader] : {std::pair{0, 63}, {63, 0}}) {
    EXPECT_EQ(blocks_that_hand_over(writer, reader, [] { __syncthreads(); }), 32);
    EXPECT_LT(blocks_that_hand_over(writer, reader, [] { __syncwarp(); }), 32);
  }
  for (const auto& [writer, reader] : {std::pair{0, 1}, {1, 0}}) {
    EXPECT_EQ(blocks_that_hand_over(writer, reader, [] { __syncwarp(); }), 32);
    EXPECT_LT(blocks_that_hand_over(writer, reader, [] {}), 32);
  }
}

TEST(Emulation, RunsBlocksInEitherOrder) {
  std::set<unsigned> last_blocks;
  for (int i = 0; i < 32; ++i) {
    unsigned last = 0;
    run_grid(3, 1, 0, [&] { last = blockIdx.x; });
    last_blocks.insert(last);
  }
  EXPECT_THAT(last_blocks, testing::ElementsAre(0, 2));
}

TEST(Emulation, GivesEachBlockSharedMemoryThatSpoilsSumsAndMaxima) {
  std::vector<float> found;
  run_grid(32, 1, sizeof(float), [&] {
    for (float* value : {&static_shared<float>(), aligned_as<float>(dynamic_shared())})
      found.push_back(std::exchange(*value, 1));
  });
  EXPECT_THAT(found, Each(testing::AnyOf(testing::IsNan(), testing::Gt(1e38))));
  EXPECT_THAT(found, testing::Contains(testing::IsNan()));
  EXPECT_THAT(found, testing::Contains(testing::Gt(1e38)));
}

TEST(Emulation, RoundsToBf16WithTiesToEven) {
  const Pack<4> exact{1 + 0x1p-8F, 1 + 0x3p-8F, -1 - 0x1.1p-8F, NAN};
  alignas(8) std::byte memory[8];
  store(Floats{memory, true}, 0, exact);
  EXPECT_THAT(load<4>(Floats{memory, true}, 0).values,
              testing::ElementsAre(1, 1 + 0x1p-6F, -1 - 0x1p-7F, testing::IsNan()));
}

void idle_kernel(int /*unused*/) {}

TEST(EmulationDeathTest, RefusesALaunchThatAGpuWould) {
  const auto launch_idle = [](const LaunchShape& shape) { launch(idle_kernel, shape, nullptr, 0); };
  EXPECT_DEATH(launch_idle({{3, 0}, 32}), "may be empty");
  EXPECT_DEATH(launch_idle({1, 0}), "may be empty");
  EXPECT_DEATH(launch_idle({{1, 65536}, 32}), "65535 along y");
  EXPECT_DEATH(launch_idle({1, {32, 33}}), "1024 threads");
  EXPECT_DEATH(launch_idle({1, 32, 100 << 10}), "99 KiB");
  EXPECT_DEATH(run_grid(1, 1, 0, [] { static_shared<char[49 << 10]>(); }), "48 KiB");
}

TEST(EmulationDeathTest, StopsAtAMisalignedAccess) {
  alignas(16) std::byte memory[64] = {};
  EXPECT_DEATH(load<8>(Floats{memory, true}, 4), "floats.cuh:.*not a multiple of 16");
  EXPECT_DEATH(store(Floats{memory, false}, 2, Pack<4>{}), "not a multiple of 16");
}

void returns_before_barrier() {
  if (threadIdx.x >= 32) return;
  __syncthreads();
}

void waits_in_two_places() {
  if (threadIdx.x < 32) __syncthreads();
  if (threadIdx.x >= 32) __syncthreads();
}

void shuffles_in_a_branch() {
  if (threadIdx.x % 2 == 0) __shfl_sync(all_lanes, 1, 0);
}

TEST(EmulationDeathTest, StopsWhereThreadsDiverge) {
  EXPECT_DEATH(run_grid(1, 64, 0, returns_before_barrier), "emulation_test.cpp:.*not all threads");
  EXPECT_DEATH(run_grid(1, 64, 0, waits_in_two_places), "not all threads");
  EXPECT_DEATH(run_grid(1, 64, 0, shuffles_in_a_branch), "not all 32 lanes");
  EXPECT_DEATH(run_grid(1, 48, 0, [] { __syncwarp(); }), "not all 32 lanes");
}

#ifdef __has_feature
#if __has_feature(address_sanitizer)
TEST(EmulationDeathTest, ShowsTheSanitizerAccessesPastSharedMemoryAndLocals) {
  EXPECT_DEATH(run_grid(1, 33, 32, [] { dynamic_shared()[threadIdx.x] = {}; }), "heap-buffer-overflow");
  const auto overruns_pack = [] {
    Pack<4> pack{};
    __syncthreads();
    float* const values = pack.values;
    values[threadIdx.x] = 1;
  };
  EXPECT_DEATH(run_grid(1, 5, 0, overruns_pack), "stack-buffer-overflow");
}
#endif
#endif

}  // namespace
}  // namespace weft::cuda

// Machines that are larger than this one, as hwloc makes them up.
#include <gmock/gmock.h>
#include <linux/mempolicy.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdlib>
#include <thread>

#include "weft/device/cpu/cpu_device.h"
#include "weft/device/cpu/nearby_memory.h"

namespace weft {
namespace {

class Placement : public testing::Test {
 protected:
  ~Placement() override { unsetenv("HWLOC_SYNTHETIC"); }

  static Cores pretend(const char* machine) {
    setenv("HWLOC_SYNTHETIC", machine, 1);
    return Cores::allowed();
  }

  static NodeList nodes_of(const Cores& machine, int rank, int ranks, int threads) {
    return nodes_near(machine, place_threads(machine, rank, ranks, threads));
  }

  /// The kernel's view of the calling thread: its mode, or -1 if it does not tell, and its nodes as bits.
  static std::pair<int, uint64_t> policy() {
    int mode = -1;
    uint64_t nodes[16] = {};
    syscall(SYS_get_mempolicy, &mode, nodes, 1024UL, nullptr, 0UL);
    return {mode, nodes[0]};
  }
};

TEST_F(Placement, ARankGetsTheNodesOfItsOwnCores) {
  const Cores machine = pretend("package:2 group:2 [numa] core:16 pu:2");
  ASSERT_EQ(machine.cores.size(), 64);
  EXPECT_EQ(nodes_of(machine, 0, 1, 64), (NodeList{0, 1, 2, 3}));
  EXPECT_EQ(nodes_of(machine, 1, 2, 32), (NodeList{2, 3}));
  EXPECT_EQ(nodes_of(machine, 1, 2, 64), (NodeList{2, 3}));
  EXPECT_EQ(nodes_of(machine, 5, 8, 8), NodeList{2});
  EXPECT_EQ(nodes_of(machine, 1, 2, 8), NodeList());
}

TEST_F(Placement, CpusThatAreNumberedAcrossSocketsStayWithTheirSocket) {
  const Cores machine = pretend("package:2 [numa] core:2 pu:1(indexes=0,2,1,3)");
  EXPECT_EQ(place_threads(machine, 1, 2, 2), (std::vector<CpuList>{{1}, {3}}));
  EXPECT_EQ(nodes_of(machine, 1, 2, 2), NodeList{1});
}

TEST_F(Placement, ASecondKindOfMemoryAndASingleNodeAreLeftAlone) {
  EXPECT_EQ(nodes_of(pretend("package:2 [numa] [numa] core:4 pu:1"), 0, 1, 8), (NodeList{0, 2}));
  EXPECT_EQ(nodes_of(pretend("package:1 [numa] core:4 pu:1"), 0, 1, 4), NodeList());
}

TEST_F(Placement, ADeviceSetsThePolicyOfItsThreadsUntilItEndsUnlessThereIsOne) {
  constexpr std::pair<int, uint64_t> none{MPOL_DEFAULT, 0}, first_node{MPOL_INTERLEAVE, 1};
  if (policy() != none) GTEST_SKIP() << "this process has a memory policy, or may not ask";
  pretend("package:2 [numa] core:1 pu:1");
  {
    const auto device = make_cpu_device({.threads = 1, .local_rank = 0, .local_ranks = 2});
    std::thread([&] { EXPECT_EQ(policy(), first_node); }).join();
    { const NearbyMemory second({0}); }
    EXPECT_EQ(policy(), first_node);
  }
  EXPECT_EQ(policy(), none);
}

}  // namespace
}  // namespace weft

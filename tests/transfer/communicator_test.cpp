#include "weft/transfer/communicator.h"

#include <unistd.h>

#include <array>
#include <cstring>
#include <deque>
#include <random>

#include "support/scratch.h"
#include "weft/runtime/launcher.h"
#include "weft/transfer/exchange.h"
#include "weft/transfer/footprint.h"
#include "weft/transfer/group.h"

namespace weft {
namespace {

uint64_t resident_bytes_of(const std::string& kind) {
  const std::string status = read_file("/proc/self/status");
  return 1024 * std::stoull(status.substr(status.find(kind) + kind.size()));
}

TEST(Communicator, OneRankNeedsNoLauncher) {
  Communicator alone;
  const std::vector<int32_t> source = {1, 2, 3, 4, 5, 6};
  std::vector<int32_t> column(2);
  alone.barrier();
  Exchange(alone, {{0}, {Box::whole({2, 3})}, {{{0, 1}, {2, 1}}}, DType::i32}).run(source.data(), column.data());
  EXPECT_THAT(column, testing::ElementsAre(2, 5));
  EXPECT_EQ(alone.size(), 1);
  EXPECT_EQ(alone.sent_bytes(), 0);
  EXPECT_THROW(Exchange(alone, ExchangeSpec::all_reduce({0, 1}, {})), Error);
}

TEST(Communicator, NoRankPassesABarrierBeforeAllReachIt) {
  const Scratch scratch;
  EXPECT_NO_THROW(run_ranks(4, [&](Communicator& communicator) {
    for (int late = 0; late < 4; ++late) {
      if (communicator.rank() == late) {
        usleep(5000);
        File::create(scratch / std::to_string(late));
      }
      communicator.barrier();
      if (!fs::exists(scratch / std::to_string(late))) fail("passed before rank {} arrived", late);
    }
  }));
}

TEST(Communicator, PeersMemoryDoesNotStayInTheResidentSet) {
  EXPECT_NO_THROW(run_ranks(2, [](Communicator& communicator) {
    constexpr int64_t bytes = 64 << 20;
    const Memory values = communicator.allocate(bytes);
    Exchange(communicator, ExchangeSpec::all_reduce({0, 1}, {bytes / 4})).run(values.get(), values.get());
    if (communicator.sent_bytes() != bytes) fail("counted {} bytes", communicator.sent_bytes());
    const uint64_t extra = resident_bytes_of("RssShmem:") - bytes;
    if (extra > transfer_footprint(2, bytes)) fail("holds {} bytes more than its own", extra);
  }));
}

TEST(Communicator, ManySumsBetweenHostsShareLittleStagingMemory) {
  EXPECT_NO_THROW(run_ranks({2, {}, 2}, [](Communicator& communicator) {
    constexpr int64_t sums = 48, count = 1 << 20;
    std::vector<float> values(sums * count, 1);
    std::deque<Exchange> exchanges;
    for (int64_t i = 0; i < sums; ++i) exchanges.emplace_back(communicator, ExchangeSpec::all_reduce({0, 1}, {count}));
    const uint64_t before = resident_bytes_of("RssAnon:");
    // Rank 1 is late, so all of rank 0's are waiting at once.
    if (communicator.rank() == 1) communicator.receive(0, 0, {}).wait();
    for (int64_t i = 0; i < sums; ++i) exchanges[i].start(&values[i * count], &values[i * count]);
    if (communicator.rank() == 0) communicator.send(1, 0, {}).wait();
    for (int64_t i = sums; i-- > 0;) exchanges[i].wait();
    if (std::count(values.begin(), values.end(), 2.0F) != sums * count) fail("a sum is wrong");
    const uint64_t extra = resident_bytes_of("RssAnon:") - before;
    if (extra > staging_footprint(sums * count * sizeof(float))) fail("took {} bytes of staging", extra);
  }));
}

TEST(Communicator, RegisteredMemoryIsZeroedWhenItIsUsedAgainAndNeverOverlaps) {
  EXPECT_NO_THROW(run_ranks(2, [](Communicator& communicator) {
    std::mt19937 random(5);
    std::vector<std::pair<Memory, size_t>> blocks(8);
    for (int round = 0; round < 60; ++round) {
      const size_t index = random() % blocks.size();
      auto& [memory, bytes] = blocks[index];
      const auto mark = static_cast<std::byte>(index + 1);
      if (memory && (memory.get()[0] != mark || memory.get()[bytes - 1] != mark)) fail("a block was overwritten");
      memory.reset();
      bytes = 1 + random() % (round % 10 == 0 ? 3 << 20 : 200'000);
      memory = communicator.allocate(bytes);
      if (memory.get()[0] != std::byte{0} || memory.get()[bytes - 1] != std::byte{0}) fail("a block is not zeroed");
      std::memset(memory.get(), static_cast<int>(mark), bytes);
    }
  }));
}

TEST(Communicator, ThePolicyFollowsThePhaseUnlessOneIsGiven) {
  using enum Policy;
  for (const std::optional<Policy> given : {std::optional<Policy>(), std::optional(bandwidth)}) {
    EXPECT_NO_THROW(run_ranks({2, {.policy = given}, 2}, [&](Communicator& job) {
      Group all(job);
      std::vector<float> values(4000);
      std::array<uint64_t, 3> due{};
      const auto expect = [&](Policy policy, const char* what) {
        due[static_cast<size_t>(given.value_or(policy))] += values.size() * sizeof(float);
        if (job.links().at(0).sent_bytes_by_policy != due) fail("{} did not go as {}", what, to_string(policy));
      };
      Exchange sum(job, ExchangeSpec::all_reduce({0, 1}, {4000}));
      sum.run(values.data(), values.data());
      expect(balanced, "a sum outside any phase");
      job.set_phase(TransferPhase::weights);
      sum.run(values.data(), values.data());
      expect(bandwidth, "a sum of weights");
      job.set_phase(TransferPhase::step);
      sum.run(values.data(), values.data());
      expect(latency, "a sum that the step waits on");
      all.all_reduce(values.data(), values.data(), 4000).wait();
      expect(balanced, "a sum that was started ahead");
      std::vector<float> room(4000);
      Request receive = job.receive(1 - job.rank(), 0, std::as_writable_bytes(std::span(room)));
      job.send(1 - job.rank(), 0, std::as_bytes(std::span(values))).wait();
      expect(latency, "a send");
    }));
  }
}

TEST(Communicator, TheEndsOfATransferMayBeInDifferentPhases) {
  for (const int hosts : {1, 2}) {
    EXPECT_NO_THROW(run_ranks({2, {}, hosts}, [](Communicator& job) {
      job.set_phase(job.rank() == 0 ? TransferPhase::weights : TransferPhase::step);
      constexpr size_t bytes = (3 << 20) + 5;
      const Memory own = job.allocate(bytes), other = job.allocate(bytes);
      std::memset(own.get(), job.rank() + 1, bytes);
      Request send = job.send(1 - job.rank(), 0, {own.get(), bytes});
      job.receive(1 - job.rank(), 0, {other.get(), bytes}).wait();
      std::vector<std::byte> right(bytes);
      std::memset(right.data(), 2 - job.rank(), bytes);
      if (std::memcmp(other.get(), right.data(), bytes) != 0) fail("it arrived damaged");
    }));
  }
}

}  // namespace
}  // namespace weft

#include <gmock/gmock.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>

#include "weft/base/error.h"
#include "weft/train/trainer.h"

namespace {

std::atomic<int64_t> allocations = 0;
thread_local int64_t own_allocations = 0;

}  // namespace

void* operator new(size_t bytes) {
  ++allocations;
  ++own_allocations;
  if (void* memory = std::malloc(bytes)) return memory;
  throw std::bad_alloc();
}
void* operator new(size_t bytes, const std::nothrow_t& /*tag*/) noexcept {
  ++allocations;
  ++own_allocations;
  return std::malloc(bytes);
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t /*bytes*/) noexcept { std::free(memory); }

namespace weft {
namespace {

void expect_no_allocation(const std::string& model, int64_t ep, const std::string& transport = "shm",
                          bool exact = false) {
  TrainConfig config;
  config.exact = exact;
  config.transfer.transport = transport;
  config.model = model;
  config.ep = ep;
  config.aux_loss = ep > 1 ? 0.1 : 0;
  config.seq = 20;
  config.batch = 5;
  config.micro_batch = 1;
  config.dropout = 0.1;
  config.threads = 2;
  config.dp = config.tp = config.pp = 2;
  config.pipeline = "zb-v";
  config.zero = 3;
  const TrainingPlan plan = plan_training(config, Purpose::run_here);
  const Tokens tokens{[](int64_t, std::span<int32_t> into) { std::ranges::fill(into, 7); }, 1000};
  const Samples epochs = repeated(text_samples(tokens, *config.seq), 0, true);
  const Samples sevens = blended({epochs, epochs}, std::vector{1.0, 2.0});
  // The network route's own thread does allocate, as it opens connections and queues packets.
  const auto count = [&] { return transport == "net" ? own_allocations : allocations.load(); };
  const int64_t at_launch = count();
  EXPECT_NO_THROW(run_trainers(plan, sevens, false, [&](Trainer& trainer) {
    trainer.start();
    const int64_t before = count();
    if (before == at_launch) fail("allocations are not being counted");
    trainer.step(1);
    trainer.step(2);
    if (count() != before) fail("two steps made {} allocations", count() - before);
  }));
}

TEST(Trainer, AStepAllocatesNothing) { expect_no_allocation("tiny", 1); }
TEST(Trainer, AStepOverTheNetworkAllocatesNothingOnTheRanksThread) { expect_no_allocation("tiny", 1, "net"); }
TEST(Trainer, AStepWithExpertsAllocatesNothing) { expect_no_allocation(WEFT_ROOT "/examples/moe.json", 2); }
TEST(Trainer, AnExactStepAllocatesNothing) { expect_no_allocation(WEFT_ROOT "/examples/moe.json", 2, "shm", true); }

}  // namespace
}  // namespace weft

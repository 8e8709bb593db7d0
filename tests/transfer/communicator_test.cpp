#include "weft/transfer/communicator.h"

#include <unistd.h>

#include "support/scratch.h"
#include "weft/runtime/launcher.h"

namespace weft {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

uint64_t resident_shared_bytes() {
  const std::string status = read_file("/proc/self/status");
  return 1024 * std::stoull(status.substr(status.find("RssShmem:") + 9));
}

TEST(Communicator, OneRankNeedsNoLauncher) {
  Communicator alone;
  const std::vector<int32_t> source = {1, 2, 3, 4, 5, 6};
  std::vector<int32_t> column(2);
  alone.barrier();
  alone.run(Exchange({{0}, {Box::whole({2, 3})}, {{{0, 1}, {2, 1}}}, DType::i32}, 0), source.data(), column.data());
  EXPECT_THAT(column, testing::ElementsAre(2, 5));
  EXPECT_EQ(alone.size(), 1);
  EXPECT_EQ(alone.sent_bytes() + alone.shared_bytes(), 0);
  EXPECT_THROW(alone.run(Exchange(ExchangeSpec::all_reduce({0, 1}, {}), 0), source.data(), column.data()), Error);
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

TEST(Communicator, CountsWhatItSendsAndStaysWithinItsSharedBytes) {
  EXPECT_NO_THROW(run_ranks(3, [](Communicator& communicator) {
    std::vector<float> values(900'000);
    const Exchange exchange(ExchangeSpec::all_reduce({0, 1, 2}, {900'000}), communicator.rank());
    const uint64_t before = resident_shared_bytes();
    communicator.run(exchange, values.data(), values.data());
    communicator.barrier();
    const uint64_t touched = resident_shared_bytes() - before;
    if (communicator.sent_bytes() != 4'800'000) fail("counted {} bytes", communicator.sent_bytes());
    if (touched > communicator.shared_bytes()) fail("touched {} of {} bytes", touched, communicator.shared_bytes());
  }));
}

TEST(Communicator, RanksThatRunDifferentExchangesFail) {
  const auto disagree = [](Communicator& communicator) {
    std::vector<float> values(2);
    const Exchange exchange(ExchangeSpec::all_reduce({0, 1}, {1 + communicator.rank()}), communicator.rank());
    communicator.run(exchange, values.data(), values.data());
  };
  EXPECT_THAT([&] { run_ranks(2, disagree); }, ThrowsMessage<Error>(HasSubstr("different exchanges")));
}

}  // namespace
}  // namespace weft

// Ranks that start different collectives. Those that notice must say what each side started, and none may hang.
#include <gmock/gmock.h>

#include <functional>
#include <string>
#include <vector>

#include "weft/runtime/launcher.h"
#include "weft/transfer/exchange.h"
#include "weft/transfer/transfer.h"

namespace weft {
namespace {

using testing::HasSubstr;

class Disagreeing : public testing::TestWithParam<Route> {
 protected:
  using Call = std::function<void(Communicator&, float* source, float* destination, int rank)>;

  static std::string error_of(int ranks, const Call& call) {
    try {
      run_ranks({ranks, {.route = GetParam()}}, [&](Communicator& job) {
        std::vector<float> source(1 << 18), destination(1 << 18);
        call(job, source.data(), destination.data(), job.rank());
      });
    } catch (const PeerError& error) {
      return error.what();
    }
    return "";
  }
};
INSTANTIATE_TEST_SUITE_P(Collectives, Disagreeing, testing::Values(Route::shm, Route::net),
                         [](const auto& info) { return std::string(to_string(info.param)); });

TEST_P(Disagreeing, OnTheType) {
  const Call call = [](Communicator& job, float* from, float* to, int rank) {
    Group(job).all_reduce(from, to, 4, rank == 0 ? DType::f16 : DType::bf16).wait();
  };
  const std::string both = "rank 0 has started an all-reduce of 4 f16 (sum), but rank 1 an all-reduce of 4 bf16 (sum)";
  const std::string error = error_of(2, call);
  for (const std::string rank : {"rank 0", "rank 1"}) {
    EXPECT_THAT(error, HasSubstr(rank + ": the ranks disagree about a transfer: " + both));
  }
}

TEST_P(Disagreeing, OnTheSizeEvenIfThatChangesTheAlgorithm) {
  for (const int64_t count : {0, 5, 200'000}) {
    const Call call = [&](Communicator& job, float* from, float* to, int rank) {
      Group(job).all_reduce(from, to, rank == 1 ? count : 100'000).wait();
    };
    EXPECT_THAT(error_of(3, call),
                testing::AllOf(HasSubstr("of 100000 f32"), HasSubstr(fmt::format("of {} f32", count))));
  }
}

TEST_P(Disagreeing, OnTheReduction) {
  const Call call = [](Communicator& job, float* from, float* to, int rank) {
    const Reduction reduction = rank == 0 ? Reduction::sum : Reduction::log_sum_exp;
    Exchange(job, ExchangeSpec::all_reduce({0, 1}, {4}, DType::f32, reduction)).run(from, to);
  };
  EXPECT_THAT(error_of(2, call), HasSubstr("4 f32 (sum), but rank 1 an all-reduce of 4 f32 (log-sum-exp)"));
}

TEST_P(Disagreeing, OnTheRootWhetherBothSendOrBothWait) {
  for (const int flip : {0, 1}) {
    const Call call = [&](Communicator& job, float* data, float*, int rank) {
      Group(job).broadcast(data, 8, rank ^ flip).wait();
    };
    EXPECT_THAT(
        error_of(2, call),
        HasSubstr(fmt::format(
            "rank 0 has started a broadcast of 8 bytes from rank {}, but rank 1 a broadcast of 8 bytes from rank {}",
            flip, 1 - flip)));
  }
  const Call call = [](Communicator& job, float* from, float* to, int rank) {
    Group(job).reduce(from, to, 2, rank < 2 ? 3 : 0).wait();
  };
  EXPECT_THAT(error_of(4, call), testing::AllOf(HasSubstr("(sum) to rank 3"), HasSubstr("(sum) to rank 0")));
}

TEST_P(Disagreeing, OnTheCollective) {
  const std::vector<std::pair<std::string, Call>> calls = {
      {"the job's barrier", [](Communicator& job, float*, float*, int) { job.barrier(); }},
      {"an all-reduce of 1 f32",
       [](Communicator& job, float* from, float* to, int) { Group(job).all_reduce(from, to, 1).wait(); }},
      {"an all-gather of 8 bytes",
       [](Communicator& job, float* from, float* to, int) { Group(job).all_gather(from, to, 4).wait(); }},
      {"a reduce-scatter of 2 f32",
       [](Communicator& job, float* from, float* to, int) { Group(job).reduce_scatter(from, to, 1).wait(); }},
      {"a group's barrier", [](Communicator& job, float*, float*, int) { Group(job).barrier().wait(); }},
      {"a scatter of 8 bytes from rank 0",
       [](Communicator& job, float* from, float* to, int) { Group(job).scatter(from, to, 4, 0).wait(); }}};
  for (size_t first = 0; first + 1 < calls.size(); ++first) {
    const Call call = [&](Communicator& job, float* from, float* to, int rank) {
      calls[first + rank].second(job, from, to, rank);
    };
    EXPECT_THAT(error_of(2, call), testing::AllOf(HasSubstr("rank 0 has started " + calls[first].first),
                                                  HasSubstr("but rank 1 " + calls[first + 1].first)));
  }
}

TEST_P(Disagreeing, OnTheOrderOfTheGroup) {
  const Call call = [](Communicator& job, float* from, float* to, int rank) {
    Group(job, {rank, 1 - rank}).all_gather(from, to, 4).wait();
  };
  EXPECT_THAT(error_of(2, call), HasSubstr("but rank 1 one with another group or shape"));
}

}  // namespace
}  // namespace weft

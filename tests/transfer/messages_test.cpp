// The public interface, over shared memory and over the network. Ranks are real processes, so their checks throw.
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <numeric>

#include "support/scratch.h"
#include "weft/runtime/launcher.h"
#include "weft/transfer/transfer.h"

namespace weft {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;
using namespace std::chrono_literals;

class Payload {
 public:
  Payload(Communicator& communicator, size_t size, bool registered) : plain_(registered ? 0 : size), bytes_(plain_) {
    if (registered) bytes_ = {(memory_ = communicator.allocate(size)).get(), size};
  }

  /// Each stretch of a prime length has its own value, so a block that is missing or misplaced shows.
  std::span<std::byte> filled(int seed) {
    for (size_t at = 0; at < bytes_.size(); at += 1009) {
      std::memset(&bytes_[at], static_cast<int>(seed + at / 1009 % 251), std::min<size_t>(1009, bytes_.size() - at));
    }
    return bytes_;
  }
  std::span<std::byte> bytes() { return bytes_; }

  void check(Communicator& communicator, int seed) {
    Payload right(communicator, bytes_.size(), false);
    if (!bytes_.empty() && std::memcmp(right.filled(seed).data(), bytes_.data(), bytes_.size()) != 0) {
      fail("{} bytes arrived damaged", bytes_.size());
    }
  }

 private:
  std::vector<std::byte> plain_;
  std::span<std::byte> bytes_;
  Memory memory_;
};

template <typename Value>
std::span<std::byte> bytes_of_value(Value& value) {
  return std::as_writable_bytes(std::span(&value, 1));
}

class OnRoute : public testing::TestWithParam<Route> {
 protected:
  static void run(int ranks, const std::function<void(Communicator&)>& body, std::chrono::milliseconds timeout = 60s) {
    run_ranks({ranks, {.route = GetParam(), .timeout = timeout}}, body);
  }
};
INSTANTIATE_TEST_SUITE_P(Messages, OnRoute, testing::Values(Route::shm, Route::net),
                         [](const auto& info) { return std::string(to_string(info.param)); });

TEST_P(OnRoute, EverySizeArrivesBetweenAnyKindsOfMemory) {
  EXPECT_NO_THROW(run(2, [](Communicator& job) {
    for (const size_t size : {0, 1, 16, 17, 4096, 4097, 300'001, (16 << 20) + 3}) {
      for (int kinds = 0; kinds < 4; ++kinds) {
        Payload payload(job, size, (kinds >> job.rank() & 1) != 0);
        if (job.rank() == 0) {
          job.send(1, 5, payload.filled(kinds + 1)).wait();
        } else {
          if (job.receive(0, 5, payload.bytes()).wait() != size) fail("the length of {} bytes was lost", size);
          payload.check(job, kinds + 1);
        }
      }
    }
  }));
}

TEST_P(OnRoute, AMessageThatIsNotYetWantedHoldsUpNoOtherTag) {
  EXPECT_NO_THROW(run(2, [](Communicator& job) {
    // More than a ring holds, and than is kept room for.
    std::vector<int> numbers(5000);
    Payload large(job, 1 << 20, false);
    if (job.rank() == 0) {
      std::iota(numbers.begin(), numbers.end(), 0);
      std::vector<Request> sends;
      sends.push_back(job.send(1, 1, large.filled(3)));
      for (int& number : numbers) sends.push_back(job.send(1, 2, bytes_of_value(number)));
      job.send(1, 3, {}).wait();
      return;
    }
    job.receive(0, 3, {}).wait();
    for (int expected = 0; int& number : numbers) {
      job.receive(0, 2, bytes_of_value(number)).wait();
      if (number != expected++) fail("{} came out of order", number);
    }
    job.receive(0, 1, large.bytes()).wait();
    large.check(job, 3);
  }));
}

TEST_P(OnRoute, ASendIsFetchedWhileItsSenderIsBusy) {
  const Scratch scratch;
  EXPECT_NO_THROW(run(2, [&](Communicator& job) {
    Payload payload(job, 1 << 20, false);
    if (job.rank() == 0) {
      const Request send = job.send(1, 0, payload.filled(9));
      scratch.write("started", "");
      while (!fs::exists(scratch / "arrived")) usleep(1000);
      return;
    }
    while (!fs::exists(scratch / "started")) usleep(1000);
    job.receive(0, 0, payload.bytes()).wait();
    payload.check(job, 9);
    scratch.write("arrived", "");
  }));
}

TEST_P(OnRoute, AMessageThatIsTooLongIsAnErrorThatNamesItsSender) {
  const auto overflow = [](Communicator& job) {
    std::vector<std::byte> bytes(job.rank() == 0 ? 100 : 10);
    (job.rank() == 0 ? job.send(1, 0, bytes) : job.receive(0, 0, bytes)).wait();
    job.barrier();
  };
  EXPECT_THAT([&] { run(2, overflow); }, ThrowsMessage<PeerError>(testing::ContainsRegex("rank 0 .*sent 100 bytes")));
}

TEST_P(OnRoute, EachCollectiveMeetsItsDefinition) {
  EXPECT_NO_THROW(run(4, [](Communicator& job) {
    if (job.rank() == 1) return;
    Group group(job, {3, 0, 2});
    const auto own = static_cast<float>(group.place() + 1);
    const std::vector<float> source = {own, 10 * own, 100 * own};
    std::vector<float> result;
    const auto fresh = [&] { return (result = {0, 0, 0}).data(); };
    const auto expect = [&](const char* name, Request request, const std::vector<float>& right) {
      request.wait();
      if (result != right) fail("{} gave {} {} {}", name, result[0], result[1], result[2]);
    };
    const bool is_root = group.place() == 1;
    const float scale = source[group.place()] / own;
    const std::vector<float> nothing = {0, 0, 0};
    expect("all_reduce", group.all_reduce(source.data(), fresh(), 3), {6, 60, 600});
    expect("reduce_scatter", group.reduce_scatter(source.data(), fresh(), 1), {6 * scale, 0, 0});
    expect("reduce", group.reduce(source.data(), fresh(), 3, 1), is_root ? std::vector<float>{6, 60, 600} : nothing);
    expect("all_gather", group.all_gather(source.data(), fresh(), 4), {1, 2, 3});
    expect("gather", group.gather(source.data(), fresh(), 4, 1), is_root ? std::vector<float>{1, 2, 3} : nothing);
    expect("scatter", group.scatter(source.data(), fresh(), 4, 1), {2 * scale, 0, 0});
    expect("broadcast", group.broadcast((result = source).data(), 12, 1), {2, 20, 200});
    group.barrier().wait();
  }));
}

TEST_P(OnRoute, AnAllToAllMovesOnlyWhatIsCounted) {
  EXPECT_NO_THROW(run(3, [](Communicator& job) {
    Group all(job);
    for (int round = 0; round < 3; ++round) {
      const auto length = [&](int from, int to) -> size_t { return (from + 2 * to + round) % 3 * 40'000; };
      const std::vector own(80'000, static_cast<std::byte>(job.rank() + 1));
      std::vector<std::vector<std::byte>> results(3, std::vector<std::byte>(80'000));
      std::vector<std::span<const std::byte>> sends;
      uint64_t due = job.sent_bytes();
      for (int to = 0; to < 3; ++to) {
        sends.emplace_back(own.data(), length(job.rank(), to));
        due += to == job.rank() ? 0 : sends.back().size();
      }
      all.all_to_all(sends, std::vector<std::span<std::byte>>(results.begin(), results.end())).wait();
      if (job.sent_bytes() != due) fail("sent {} bytes, not {}", job.sent_bytes(), due);
      for (int from = 0; from < 3; ++from) {
        std::vector right(length(from, job.rank()), static_cast<std::byte>(from + 1));
        right.resize(80'000);
        if (results[from] != right) fail("wrong rows from rank {}", from);
      }
    }
  }));
}

TEST_P(OnRoute, AWindowIsWrittenAndReadWhileItsOwnerDoesNothing) {
  for (const bool registered : {false, true}) {
    const Scratch scratch;
    EXPECT_NO_THROW(run(2, [&](Communicator& job) {
      constexpr size_t stretches = 100;
      constexpr size_t length = 5000;
      Payload memory(job, stretches * length, registered);
      Window window(job, memory.bytes());
      if (job.rank() == 1) {
        while (!fs::exists(scratch / "done")) usleep(1000);
        const Notification written = window.await_notification();
        if (written.peer != 0 || written.value != 7 || window.await_notification().value != 8) fail("wrong news");
        return memory.check(job, 4);
      }
      Payload data(job, stretches * length, false);
      const auto batch_of = [&](std::span<std::byte> local) {
        std::vector<Stretch> batch;
        for (size_t i = stretches; i-- > 0;) batch.push_back({local.subspan(i * length, length), i * length});
        return batch;
      };
      window.write(1, batch_of(data.filled(4)), 7).wait();
      window.read(1, batch_of(memory.bytes()), 8).wait();
      memory.check(job, 4);
      const bool mapped = registered && GetParam() == Route::shm;
      if (mapped != std::ranges::equal(window.view(1), data.bytes())) fail("the view is wrong");
      scratch.write("done", "");
    }));
  }
}

TEST_P(OnRoute, AccessOutsideAWindowIsAnError) {
  const auto overreach = [](Communicator& job) {
    std::vector<std::byte> memory(8);
    Window window(job, memory);
    if (job.rank() == 0) window.write(1, std::vector<Stretch>{{memory, 1}}).wait();
  };
  EXPECT_THAT([&] { run(2, overreach); }, ThrowsMessage<Error>(HasSubstr("outside rank 1's window of 8")));
}

TEST_P(OnRoute, ALinkReportsItsRouteBytesAndTimes) {
  EXPECT_NO_THROW(run(3, [](Communicator& job) {
    if (job.rank() == 1) return;
    Payload payload(job, 100'000, true);
    if (job.rank() == 2) {
      job.receive(0, 1, {}).wait();
      usleep(20'000);
      job.receive(0, 0, payload.bytes()).wait();
    } else {
      Request send = job.send(2, 0, payload.bytes());
      job.send(2, 1, {}).wait();
      send.wait();
    }
    const std::vector<LinkReport> links = job.links();
    if (links.size() != 1 || links[0].peer != 2 - job.rank() || links[0].route != GetParam()) fail("wrong links");
    if ((job.rank() == 0 ? links[0].sent_bytes : links[0].received_bytes) != 100'000) fail("wrong bytes");
    // The send could not end before its receiver had slept.
    if (job.rank() == 0 && (links[0].latency_p99_s < 0.017 || links[0].bytes_per_s > 5e6)) fail("wrong times");
  }));
}

TEST_P(OnRoute, AFrozenRankIsNamed) {
  const auto freeze = [](Communicator& job) {
    job.barrier();
    if (job.rank() == 2) raise(SIGSTOP);
    job.barrier();
  };
  EXPECT_THAT([&] { run(3, freeze, 1s); }, ThrowsMessage<PeerError>(HasSubstr("rank 2")));
}

TEST_P(OnRoute, ASlowRankIsWaitedFor) {
  const auto dawdle = [](Communicator& job) {
    if (job.rank() == 1) usleep(2'000'000);
    job.barrier();
  };
  EXPECT_NO_THROW(run(2, dawdle, 1s));
}

}  // namespace
}  // namespace weft

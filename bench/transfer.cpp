// Times Weft and MPI in the same two processes, turn by turn, and prints a JSON line for each case. transfer.py runs
// it. Each library gets the memory that suits it: Weft its registered memory, and MPI private memory on huge pages.
// Weft is timed on the latter too. A send is half of a round trip. Every result is checked in the receiver's own
// buffer.
#include "weft/transfer/transfer.h"

#include <mpi.h>

#include <algorithm>
#include <array>

#include "weft/transfer/measure.h"

namespace weft {
namespace {

constexpr int64_t largest_bytes = 256 << 20;

struct Buffers {
  Buffers(Communicator& allocator, int rank)
      : source(allocator.allocate(largest_bytes)), destination(allocator.allocate(largest_bytes)) {
    for (int64_t i = 0; i < largest_bytes / 4; ++i) floats(source)[i] = value(rank, i);
  }

  static float value(int rank, int64_t index) { return static_cast<float>(index % 1021 * (rank + 1)); }
  static float* floats(const Memory& memory) { return reinterpret_cast<float*>(memory.get()); }

  Memory source;
  Memory destination;
};

class Race {
 public:
  explicit Race(Communicator& communicator)
      : communicator_(communicator),
        all_(communicator),
        rank_(communicator.rank()),
        registered_(communicator, rank_),
        unregistered_(alone_, rank_) {}

  void run(bool reduces, int64_t bytes) {
    constexpr int rounds = 3;
    std::array<std::array<double, rounds>, 3> times{};
    for (int round = 0; round < rounds; ++round) {
      times[0][round] = time(reduces, bytes, registered_, &Race::by_weft);
      times[1][round] = time(reduces, bytes, unregistered_, &Race::by_mpi);
      times[2][round] = time(reduces, bytes, unregistered_, &Race::by_weft);
    }
    for (auto& own : times) std::ranges::sort(own);
    if (rank_ != 0) return;
    fmt::print(R"({{"op": "{}", "bytes": {}, "weft": {}, "mpi": {}, "unregistered": {}}})"
               "\n",
               reduces ? "all_reduce" : "send", bytes, times[0][1], times[1][1], times[2][1]);
  }

 private:
  using Contender = void (Race::*)(bool, std::span<std::byte>, std::span<std::byte>);

  double time(bool reduces, int64_t bytes, const Buffers& buffers, Contender contender) {
    const std::span source(buffers.source.get(), bytes);
    const std::span destination(buffers.destination.get(), bytes);
    std::ranges::fill(destination, std::byte{0xff});
    const double seconds =
        time_on_all_ranks(communicator_, 0.1, [&] { (this->*contender)(reduces, source, destination); });
    for (int64_t i = 0; i < bytes / 4; ++i) {
      const float right = Buffers::value(1 - rank_, i) + (reduces ? Buffers::value(rank_, i) : 0);
      if (Buffers::floats(buffers.destination)[i] != right) fail("element {} of {} bytes is wrong", i, bytes);
    }
    return reduces ? seconds : seconds / 2;
  }

  void by_weft(bool reduces, std::span<std::byte> source, std::span<std::byte> destination) {
    if (reduces) {
      all_.all_reduce(source.data(), destination.data(), std::ssize(source) / 4).wait();
      return;
    }
    if (rank_ == 0) communicator_.send(1, 0, source).wait();
    communicator_.receive(1 - rank_, 0, destination).wait();
    if (rank_ == 1) communicator_.send(0, 0, source).wait();
  }

  void by_mpi(bool reduces, std::span<std::byte> source, std::span<std::byte> destination) {
    const auto count = static_cast<int>(source.size() / 4);
    if (reduces) {
      MPI_Allreduce(source.data(), destination.data(), count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
      return;
    }
    if (rank_ == 0) MPI_Send(source.data(), count, MPI_FLOAT, 1, 0, MPI_COMM_WORLD);
    MPI_Recv(destination.data(), count, MPI_FLOAT, 1 - rank_, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    if (rank_ == 1) MPI_Send(source.data(), count, MPI_FLOAT, 0, 0, MPI_COMM_WORLD);
  }

  Communicator& communicator_;
  Group all_;
  int rank_;
  /// Has no peers, so its memory is private.
  Communicator alone_;
  Buffers registered_;
  Buffers unregistered_;
};

}  // namespace
}  // namespace weft

int main() try {
  MPI_Init(nullptr, nullptr);
  {
    weft::Communicator communicator = weft::Communicator::join({.route = weft::Route::shm});
    if (communicator.size() != 2) weft::fail("run this as two ranks, with bench/transfer.py");
    weft::Race race(communicator);
    for (const bool reduces : {false, true}) {
      for (const int64_t bytes : {8, 64 << 10, 4 << 20, 256 << 20}) race.run(reduces, bytes);
    }
  }
  return MPI_Finalize();
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}

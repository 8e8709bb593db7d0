#include "weft/transfer/measure.h"

#include <algorithm>
#include <chrono>

#include "weft/base/shape.h"
#include "weft/transfer/gather.h"

namespace weft {

double time_on_all_ranks(Communicator& communicator, double seconds, const std::function<void()>& call) {
  constexpr int batches = 7;
  const auto time_batch = [&](int64_t calls) {
    communicator.barrier();
    const auto start = std::chrono::steady_clock::now();
    for (int64_t i = 0; i < calls; ++i) call();
    const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
    return std::ranges::max(gather_values(taken.count(), communicator));
  };
  time_batch(1);
  int64_t calls = 1;
  while (time_batch(calls) < seconds / batches / 2) calls *= 2;
  std::vector<double> times;
  for (int batch = 0; batch < batches; ++batch) times.push_back(time_batch(calls) / static_cast<double>(calls));
  std::ranges::sort(times);
  return times[batches / 2];
}

std::vector<TransferTime> measure_transfers(Communicator& communicator, std::span<const int64_t> sizes) {
  const int ranks = communicator.size();
  const int rank = communicator.rank();
  const int64_t room = round_up(std::ranges::max(sizes), ranks * int64_t{sizeof(float)});
  const Memory source = communicator.allocate(room);
  const Memory destination = communicator.allocate(room);
  std::fill_n(reinterpret_cast<float*>(source.get()), room / sizeof(float), 1.0F);
  Group all(communicator);
  std::vector<TransferTime> times;
  for (const int64_t bytes : sizes) {
    const auto measure = [&](std::string_view op, double share, const std::function<void()>& call) {
      times.push_back({op, bytes, share * time_on_all_ranks(communicator, 0.1, call)});
    };
    const int64_t count = bytes / int64_t{sizeof(float)};
    const int64_t part = ceil_div(bytes, ranks);
    std::vector<std::span<const std::byte>> sends;
    std::vector<std::span<std::byte>> rooms;
    for (int member = 0; member < ranks; ++member) {
      sends.emplace_back(source.get() + member * part, part);
      rooms.emplace_back(destination.get() + member * part, part);
    }
    measure("send", 0.5, [&] {
      if (rank != 0 && rank != ranks - 1) return;
      const int peer = ranks - 1 - rank;
      if (rank == 0) communicator.send(peer, 0, {source.get(), static_cast<size_t>(bytes)}).wait();
      communicator.receive(peer, 0, {destination.get(), static_cast<size_t>(bytes)}).wait();
      if (rank != 0) communicator.send(peer, 0, {source.get(), static_cast<size_t>(bytes)}).wait();
    });
    measure("all_reduce", 1, [&] { all.all_reduce(source.get(), destination.get(), count).wait(); });
    measure("reduce_scatter", 1,
            [&] { all.reduce_scatter(source.get(), destination.get(), ceil_div(count, ranks)).wait(); });
    measure("all_gather", 1, [&] { all.all_gather(source.get(), destination.get(), part).wait(); });
    measure("all_to_all", 1, [&] { all.all_to_all(sends, rooms).wait(); });
  }
  std::ranges::stable_sort(times, std::greater(), &TransferTime::op);
  return times;
}

}  // namespace weft

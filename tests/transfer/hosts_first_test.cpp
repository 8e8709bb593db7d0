// What crosses between hosts, as the links of real processes count it, and that the detours change no result.
#include <gmock/gmock.h>

#include <algorithm>
#include <functional>
#include <numeric>
#include <vector>

#include "weft/base/binned.h"
#include "weft/base/floats.h"
#include "weft/base/random.h"
#include "weft/runtime/launcher.h"
#include "weft/transfer/all_to_all.h"
#include "weft/transfer/exchange.h"
#include "weft/transfer/gather.h"

namespace weft {
namespace {

struct Crossing {
  uint64_t messages = 0;
  uint64_t bytes = 0;
};

/// Over all ranks.
Crossing crossing_during(Communicator& job, const std::function<void()>& work) {
  Crossing own;
  const auto add = [&](int64_t sign) {
    for (const LinkReport& link : job.links()) {
      if (link.route == Route::shm) continue;
      own.messages += sign * link.sent_messages;
      own.bytes += sign * link.sent_bytes;
    }
  };
  add(-1);
  work();
  add(1);
  Crossing all;
  for (const Crossing& one : gather_values(own, job)) all = {all.messages + one.messages, all.bytes + one.bytes};
  return all;
}

std::vector<int> everyone_in(const Communicator& job) {
  std::vector<int> ranks(job.size());
  std::iota(ranks.begin(), ranks.end(), 0);
  return ranks;
}

std::vector<uint16_t> narrow_terms(int rank, int64_t count, DType dtype) {
  std::vector<float> values(count);
  for (int64_t i = 0; i < count; ++i)
    values[i] = static_cast<float>(random_uniform(rank, i) - 0.5) * static_cast<float>(1 << (i + rank) % 7);
  std::vector<uint16_t> encoded(count);
  encode_floats(dtype, values, encoded.data());
  return encoded;
}

/// Sums `rows` rows, of which each member wants all or its share of the columns, and compares with the definition.
Crossing check_narrow_sum(Communicator& job, int64_t rows, int64_t columns, DType dtype, bool scatters,
                          std::optional<Algorithm> algorithm) {
  const int64_t count = rows * columns;
  std::vector<float> sum(count), next(count);
  for (int rank = 0; rank < job.size(); ++rank) {
    decode_floats(dtype, narrow_terms(rank, count, dtype).data(), next);
    for (int64_t i = 0; i < count; ++i) sum[i] = rank == 0 ? next[i] : sum[i] + next[i];
  }
  std::vector<uint16_t> right(count), terms = narrow_terms(job.rank(), count, dtype);
  encode_floats(dtype, sum, right.data());
  ExchangeSpec spec = ExchangeSpec::all_reduce(everyone_in(job), {rows, columns}, dtype);
  spec.algorithm = algorithm;
  for (int member = 0; scatters && member < job.size(); ++member) {
    const int64_t begin = split_point(columns, job.size(), member);
    spec.destinations[member] = {{0, begin}, {rows, split_point(columns, job.size(), member + 1) - begin}};
  }
  const Box wanted = spec.destinations[job.rank()];
  std::vector<uint16_t> part(wanted.size());
  uint16_t* result = scatters ? part.data() : terms.data();
  const Crossing crossing = crossing_during(job, [&] { Exchange(job, spec).run(terms.data(), result); });
  for (int64_t i = 0; i < wanted.size(); ++i) {
    const int64_t index = i / wanted.shape[1] * columns + wanted.origin[1] + i % wanted.shape[1];
    if (result[i] != right[index]) fail("element {} of {} x {} is wrong", index, rows, columns);
  }
  return crossing;
}

TEST(HostsFirst, ANarrowSumIsStillRoundedOnce) {
  EXPECT_NO_THROW(run_ranks({7, {.policy = Policy::latency}, 3}, [](Communicator& job) {
    for (const bool scatters : {false, true}) {
      check_narrow_sum(job, 1, 3, DType::bf16, scatters, Algorithm::hosts_first);
      check_narrow_sum(job, 90, 61, DType::f16, scatters, Algorithm::hosts_first);
      check_narrow_sum(job, 2, 70'001, DType::bf16, scatters, Algorithm::hosts_first);
    }
  }));
}

void check_binned_sum(Communicator& job, int64_t count, bool scatters, Algorithm algorithm) {
  const auto term = [](int rank, int64_t i) {
    const uint64_t bits = random_bits(rank, i);
    return Binned{static_cast<uint32_t>(bits) & ~Binned::bin_mask, static_cast<uint32_t>(bits >> 32)};
  };
  ExchangeSpec spec = ExchangeSpec::all_reduce(everyone_in(job), {count}, DType::binned);
  spec.algorithm = algorithm;
  for (int member = 0; scatters && member < job.size(); ++member) {
    const int64_t begin = split_point(count, job.size(), member);
    spec.destinations[member] = {{begin}, {split_point(count, job.size(), member + 1) - begin}};
  }
  const Box wanted = spec.destinations[job.rank()];
  std::vector<Binned> terms(count), sums(wanted.size());
  for (int64_t i = 0; i < count; ++i) terms[i] = term(job.rank(), i);
  Exchange(job, spec).run(terms.data(), sums.data());
  for (int64_t i = 0; i < wanted.size(); ++i) {
    Binned right;
    for (int rank = job.size(); rank-- > 0;) right = right + term(rank, wanted.origin[0] + i);
    if (sums[i] != right) fail("element {} of {} is wrong", i, count);
  }
}

TEST(HostsFirst, BinnedSumsAreTheSameByEveryAlgorithm) {
  EXPECT_NO_THROW(run_ranks({7, {.policy = Policy::latency}, 3}, [](Communicator& job) {
    for (const int64_t count : {3, 70'001}) {
      check_binned_sum(job, count, true, Algorithm::hosts_first);
      for (const Algorithm algorithm : {Algorithm::hosts_first, Algorithm::ring, Algorithm::direct})
        check_binned_sum(job, count, false, algorithm);
    }
  }));
}

TEST(HostsFirst, ANarrowSumSendsFewerBytesBetweenHosts) {
  EXPECT_NO_THROW(run_ranks({8, {}, 2}, [](Communicator& job) {
    constexpr uint64_t count = 40'960;
    const auto bytes = [&](bool scatters, std::optional<Algorithm> algorithm) {
      return static_cast<double>(check_narrow_sum(job, 1, count, DType::bf16, scatters, algorithm).bytes) / count;
    };
    // The first host's sum in fp32, and then the finished elements that it wants.
    const std::vector found = {bytes(true, {}), bytes(true, Algorithm::direct), bytes(false, {}),
                               bytes(false, Algorithm::direct)};
    if (found != std::vector<double>{4 + 1, 8, 4 + 2, 16})
      fail("an element took {}, {}, {} and {} bytes", found[0], found[1], found[2], found[3]);
  }));
}

/// Piece (from, to) has `length(from, to)` bytes.
Crossing check_all_to_all(Communicator& job, AllToAll& all, size_t spare_room,
                          const std::function<size_t(int, int)>& length) {
  const auto piece = [&](int from, int to) {
    std::vector<std::byte> bytes(length(from, to));
    for (size_t i = 0; i < bytes.size(); ++i) bytes[i] = static_cast<std::byte>(from * 16 + to + i * 7);
    return bytes;
  };
  std::vector<std::vector<std::byte>> sent, rooms;
  for (int other = 0; other < job.size(); ++other) {
    all.sending(other) = sent.emplace_back(piece(job.rank(), other));
    all.receiving(other) = rooms.emplace_back(length(other, job.rank()) + spare_room);
  }
  const Crossing crossing = crossing_during(job, [&] { all.run(); });
  for (int other = 0; other < job.size(); ++other) {
    rooms[other].resize(all.received_bytes_from(other));
    if (rooms[other] != piece(other, job.rank())) fail("the piece from rank {} is wrong", other);
  }
  return crossing;
}

TEST(HostsFirst, AnAllToAllCarriesPiecesOfAnySizeBetweenUnevenHosts) {
  EXPECT_NO_THROW(run_ranks({8, {}, 3}, [](Communicator& job) {
    for (const size_t spare_room : {0, 5000}) {
      AllToAll all(job, everyone_in(job), spare_room == 0);
      for (int round = 0; round < 5; ++round) {
        constexpr size_t lengths[] = {0, 1, 4096, 4097, 20'000};
        check_all_to_all(job, all, spare_room,
                         [&](int from, int to) { return lengths[(from * round + to + round) % 5]; });
      }
    }
  }));
}

TEST(HostsFirst, AnAllToAllOfSmallPiecesSendsFewerMessagesBetweenHosts) {
  EXPECT_NO_THROW(run_ranks({8, {}, 2}, [](Communicator& job) {
    // A bundle for each rank, and the piece from the last rank of each host to its neighbour.
    constexpr uint64_t bundled = 8 + 2, straight = 8 * 4;
    AllToAll all(job, everyone_in(job));
    if (const uint64_t count = check_all_to_all(job, all, 0, [](int, int) { return 1000; }).messages;
        count != bundled) {
      fail("{} messages crossed", count);
    }
    // From rows to columns.
    for (const auto& [side, due] : {std::pair(int64_t{32}, bundled), std::pair(int64_t{33}, straight)}) {
      ExchangeSpec spec{.ranks = everyone_in(job), .dtype = DType::i32};
      for (int64_t member = 0; member < 8; ++member) {
        spec.sources.push_back({{member * side, 0}, {side, 8 * side}});
        spec.destinations.push_back({{0, member * side}, {8 * side, side}});
      }
      std::vector<int32_t> rows(8 * side * side), columns(rows.size());
      std::iota(rows.begin(), rows.end(), job.rank() * rows.size());
      Exchange exchange(job, spec);
      for (int run = 0; run < 2; ++run) {
        std::ranges::fill(columns, -1);
        const Crossing crossing = crossing_during(job, [&] { exchange.run(rows.data(), columns.data()); });
        if (crossing.messages != due) fail("{} messages crossed for pieces {} wide", crossing.messages, side);
        for (int64_t i = 0; i < std::ssize(columns); ++i) {
          if (columns[i] != i / side * 8 * side + job.rank() * side + i % side) fail("element {} is wrong", i);
        }
      }
    }
  }));
}

}  // namespace
}  // namespace weft

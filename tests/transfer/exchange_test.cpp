// Ranks are real processes, so their checks throw, and run_ranks brings the error back to the test.
#include "weft/transfer/exchange.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <deque>
#include <limits>
#include <numeric>
#include <random>

#include "support/scratch.h"
#include "weft/base/error.h"
#include "weft/base/floats.h"
#include "weft/base/random.h"
#include "weft/runtime/launcher.h"
#include "weft/transfer/combine.h"

namespace weft {
namespace {

constexpr float infinity = std::numeric_limits<float>::infinity();

std::vector<int> first_ranks(int count) {
  std::vector<int> ranks(count);
  std::iota(ranks.begin(), ranks.end(), 0);
  return ranks;
}

/// The global index of each element of the box, found without the code under test.
std::vector<int64_t> indices_of(const Box& box, const Shape& shape) {
  std::vector<int64_t> indices = {0};
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    std::vector<int64_t> longer;
    for (const int64_t outer : indices) {
      for (int64_t i = 0; i < box.shape[dim]; ++i) longer.push_back(outer * shape[dim] + box.origin[dim] + i);
    }
    indices = longer;
  }
  return indices;
}

/// Of many magnitudes, so that a sum in another order has other bits.
float term(int rank, int64_t index) {
  return static_cast<float>(random_uniform(rank, index) - 0.5) * static_cast<float>(1 << (index + rank) % 7);
}

/// An exchange under way, whose result is compared, bit for bit, with its definition.
class Trial {
 public:
  Trial(Communicator& communicator, const ExchangeSpec& spec, const Shape& shape, bool in_place, bool registered)
      : shape_(shape) {
    const int rank = communicator.rank();
    const size_t member = std::find(spec.ranks.begin(), spec.ranks.end(), rank) - spec.ranks.begin();
    if (member == spec.ranks.size()) return;
    const auto allocate = [&](size_t count) {
      auto& memory = memory_.emplace_back();
      memory = registered ? communicator.allocate(count * sizeof(float))
                          : Memory(new std::byte[count * sizeof(float)], [](std::byte* bytes) { delete[] bytes; });
      return static_cast<float*>(std::memset(memory.get(), 0xff, count * sizeof(float)));
    };
    float* const source = allocate(spec.sources[member].size());
    float* next = source;
    for (const int64_t i : indices_of(spec.sources[member], shape)) *next++ = term(spec.reduction ? rank : 0, i);
    for (const int64_t i : indices_of(spec.destinations[member], shape)) {
      float value = term(spec.reduction ? spec.ranks[0] : 0, i);
      for (size_t other = 1; spec.reduction && other < spec.ranks.size(); ++other) value += term(spec.ranks[other], i);
      expected_.push_back(value);
    }
    destination_ = in_place ? source : allocate(expected_.size());
    exchange_.emplace(communicator, spec).start(source, destination_);
  }

  void check() {
    if (exchange_) exchange_->wait();
    if (!std::equal(expected_.begin(), expected_.end(), destination_)) fail("wrong result for {}", to_string(shape_));
  }

 private:
  Shape shape_;
  std::vector<Memory> memory_;
  std::vector<float> expected_;
  float* destination_ = nullptr;
  std::optional<Exchange> exchange_;
};

void check_exchange(Communicator& communicator, const ExchangeSpec& spec, const Shape& shape, bool in_place = false) {
  for (const bool registered : {false, true}) Trial(communicator, spec, shape, in_place, registered).check();
}

/// Small chunks, so that small tensors fill the windows.
LocalJob job_on(int ranks, int hosts) { return {ranks, {.policy = Policy::latency}, hosts}; }

/// By the number of hosts.
class OnHosts : public testing::TestWithParam<int> {};
INSTANTIATE_TEST_SUITE_P(Exchange, OnHosts, testing::Values(1, 2, 5));

class RandomExchanges {
 public:
  int64_t up_to(int64_t most) { return static_cast<int64_t>(random_() % (most + 1)); }

  Shape shape() {
    Shape shape(up_to(4));
    for (int64_t& size : shape) size = 1 + up_to(shape.size() > 2 ? 12 : 300);
    return shape;
  }

  std::vector<int> group(int size) {
    std::vector<int> ranks = first_ranks(size);
    std::shuffle(ranks.begin(), ranks.end(), random_);
    ranks.resize(1 + up_to(size - 1));
    return ranks;
  }

  Box inside(Box box) {
    for (size_t dim = 0; dim < box.shape.size(); ++dim) {
      if (up_to(1) == 0) continue;
      const int64_t skipped = up_to(box.shape[dim]);
      box.origin[dim] += skipped;
      box.shape[dim] = up_to(box.shape[dim] - skipped);
    }
    return box;
  }

  /// Uneven boxes that cover the tensor, some of them empty and some held twice.
  std::vector<Box> cover(const Shape& shape, size_t count) {
    std::vector<Box> boxes = {Box::whole(shape)};
    while (boxes.size() < count) {
      Box& first = boxes[up_to(std::ssize(boxes) - 1)];
      Box second = first;
      if (!shape.empty() && up_to(3) > 0) {
        const int64_t dim = up_to(std::ssize(shape) - 1);
        first.shape[dim] = up_to(first.shape[dim]);
        second.origin[dim] += first.shape[dim];
        second.shape[dim] -= first.shape[dim];
      }
      boxes.push_back(second);
    }
    return boxes;
  }

 private:
  std::mt19937_64 random_{7};
};

TEST_P(OnHosts, RandomExchangesAmongChangingGroupsMatchTheirDefinitionWithSeveralInFlight) {
  EXPECT_NO_THROW(run_ranks(job_on(5, GetParam()), [](Communicator& communicator) {
    RandomExchanges random;
    std::deque<Trial> in_flight;
    for (int trial = 0; trial < 300; ++trial) {
      const Shape shape = random.shape();
      ExchangeSpec spec{random.group(5)};
      spec.sources = random.cover(shape, spec.ranks.size());
      Box held = Box::whole(shape);
      if (trial % 2 == 1) {
        spec.reduction = Reduction::sum;
        held = random.inside(held);
        spec.sources.assign(spec.ranks.size(), held);
      }
      for (size_t i = 0; i < spec.ranks.size(); ++i) spec.destinations.push_back(random.inside(held));
      in_flight.emplace_back(communicator, spec, shape, false, (trial / 2 + communicator.rank()) % 3 > 0);
      if (trial % 6 < 5) continue;
      if (communicator.rank() % 2 == 0) in_flight.back().check();
      for (; !in_flight.empty(); in_flight.pop_front()) in_flight.front().check();
    }
  }));
}

TEST_P(OnHosts, EveryAlgorithmGivesTheSameBits) {
  EXPECT_NO_THROW(run_ranks(job_on(6, GetParam()), [](Communicator& communicator) {
    const std::vector<int> group = {1, 0, 2, 3, 5, 4};
    for (const Algorithm algorithm : {Algorithm::direct, Algorithm::ring, Algorithm::tree, Algorithm::hosts_first}) {
      for (const Shape& shape : {Shape{1, 5}, Shape{2, 10001}}) {
        ExchangeSpec spec = ExchangeSpec::all_reduce(group, shape);
        spec.algorithm = algorithm;
        Trial(communicator, spec, shape, true, true).check();
        Trial(communicator, spec, shape, false, false).check();
        spec.reduction.reset();
        for (int member = 0; member < 6; ++member) {
          const int64_t begin = split_point(shape[1], 6, member);
          spec.sources[member] = {{0, begin}, {shape[0], split_point(shape[1], 6, member + 1) - begin}};
        }
        check_exchange(communicator, spec, shape);
      }
    }
  }));
}

/// Each member wants a part of the last dimension.
ExchangeSpec reduce_scatter_of(const std::vector<int>& group, const Shape& shape, DType dtype = DType::f32) {
  ExchangeSpec spec = ExchangeSpec::all_reduce(group, shape, dtype);
  const int64_t members = std::ssize(group);
  for (int64_t member = 0; member < members; ++member) {
    Box& part = spec.destinations[member];
    part.origin.back() = split_point(shape.back(), members, member);
    part.shape.back() = split_point(shape.back(), members, member + 1) - part.origin.back();
  }
  return spec;
}

TEST(Exchange, AReduceScatterThatGoesHostsFirstAddsInGroupOrder) {
  for (const int hosts : {2, 3}) {
    EXPECT_NO_THROW(run_ranks(job_on(7, hosts), [](Communicator& communicator) {
      for (const std::vector<int>& group : {first_ranks(7), std::vector{6, 1, 0, 4, 5}}) {
        // Parts that are empty, scattered, in long runs, and longer than the window.
        std::deque<Trial> in_flight;
        for (const Shape& shape : {Shape{3}, Shape{900, 61}, Shape{2, 35001}, Shape{200'003}}) {
          ExchangeSpec spec = reduce_scatter_of(group, shape);
          spec.algorithm = Algorithm::hosts_first;
          for (const bool registered : {false, true})
            in_flight.emplace_back(communicator, spec, shape, false, registered);
        }
        for (; !in_flight.empty(); in_flight.pop_back()) in_flight.back().check();
      }
    }));
  }
}

TEST_P(OnHosts, AnExchangeFinishesWhileItsRankIsBusy) {
  const Scratch scratch;
  EXPECT_NO_THROW(run_ranks(job_on(5, GetParam()), [&](Communicator& communicator) {
    if (communicator.rank() != 0 && communicator.rank() != 4) return;
    Trial trial(communicator, ExchangeSpec::all_reduce({0, 4}, {300'000}), {300'000}, true, true);
    while (communicator.rank() == 0 && !fs::exists(scratch / "done")) usleep(1000);
    trial.check();
    scratch.write("done", "");
  }));
}

TEST(Exchange, AllReduceAddsInGroupOrderAtEverySizeAndInPlace) {
  for (const std::vector<int>& group : {std::vector{0}, std::vector{0, 1}, std::vector{2, 0, 1}}) {
    EXPECT_NO_THROW(run_ranks(job_on(static_cast<int>(group.size()), 1), [&](Communicator& communicator) {
      for (const Shape& shape : std::vector<Shape>{{}, {0}, {3, 7}, {8192}, {16385}, {3, 50021}}) {
        Trial(communicator, ExchangeSpec::all_reduce(group, shape), shape, false, true).check();
        check_exchange(communicator, ExchangeSpec::all_reduce(group, shape), shape, true);
      }
    }));
  }
}

TEST(Exchange, AnAllToAllLargerThanTheRingsDoesNotDeadlock) {
  const Shape shape = {2, 500, 500};
  const ExchangeSpec spec{{0, 1},
                          {{{0, 0, 0}, {2, 251, 500}}, {{0, 251, 0}, {2, 249, 500}}},
                          {{{0, 0, 0}, {2, 500, 200}}, {{0, 0, 200}, {2, 500, 300}}}};
  EXPECT_NO_THROW(run_ranks(2, [&](Communicator& communicator) { check_exchange(communicator, spec, shape); }));
}

TEST(Exchange, AGroupDoesNotWaitForRanksOutsideIt) {
  EXPECT_NO_THROW(run_ranks(4, [](Communicator& communicator) {
    const bool even = communicator.rank() % 2 == 0;
    const ExchangeSpec spec = ExchangeSpec::all_reduce(even ? std::vector{0, 2} : std::vector{1, 3}, {100});
    for (int trial = 0; trial < (even ? 1 : 50); ++trial) check_exchange(communicator, spec, {100});
  }));
}

TEST(Exchange, LogSumExpHandlesLargeAndInfiniteTerms) {
  EXPECT_NO_THROW(run_ranks(3, [](Communicator& communicator) {
    const int rank = communicator.rank();
    std::array<float, 4> values = {-infinity, rank == 1 ? 2.0F : -infinity, 1000, std::log(1.0F + rank)};
    Exchange exchange(communicator, ExchangeSpec::all_reduce({0, 1, 2}, {4}, DType::f32, Reduction::log_sum_exp));
    exchange.run(values.data(), values.data());
    const bool right = values[0] == -infinity && values[1] == 2 && std::abs(values[2] - 1000 - std::log(3)) < 1e-4 &&
                       std::abs(values[3] - std::log(6)) < 1e-6;
    if (!right) fail("got {} {} {} {}", values[0], values[1], values[2], values[3]);
  }));
}

TEST(Exchange, Bf16IsAddedInFp32AndRoundedOnce) {
  EXPECT_NO_THROW(run_ranks(3, [](Communicator& communicator) {
    // In bf16, 256 + 1 is 256.
    std::vector<float> values(70001, communicator.rank() == 0 ? 256 : 1);
    std::vector<uint16_t> encoded(values.size());
    encode_floats(DType::bf16, values, encoded.data());
    Exchange exchange(communicator, ExchangeSpec::all_reduce({0, 1, 2}, {70001}, DType::bf16));
    exchange.run(encoded.data(), encoded.data());
    decode_floats(DType::bf16, encoded.data(), values);
    if (values != std::vector<float>(70001, 258)) fail("got {}", values[0]);
  }));
}

TEST(Exchange, ASumOfAnyBf16BitsIsRoundedAsAConversionWould) {
  constexpr size_t count = (1 << 16) + 21;
  for (const size_t members : {2, 3}) {
    std::vector<std::vector<uint16_t>> terms(members, std::vector<uint16_t>(count));
    std::vector<const std::byte*> starts;
    std::vector<float> sums(count, -0.0F), values(count);
    for (std::vector<uint16_t>& term : terms) {
      // Every pattern meets others of about its size, so that there are ties, overflows and NaNs.
      for (size_t i = 0; i < count; ++i) term[i] = i ^ (starts.empty() ? 0 : random_bits(starts.size(), i) & 0x83ff);
      decode_floats(DType::bf16, term.data(), values);
      std::ranges::transform(sums, values, sums.begin(), std::plus());
      starts.push_back(std::as_bytes(std::span(term)).data());
    }
    std::vector<uint16_t> expected(count), got(count);
    encode_floats(DType::bf16, sums, expected.data());
    combine_terms(Reduction::sum, {DType::bf16, DType::bf16, DType::bf16}, starts, count,
                  std::as_writable_bytes(std::span(got)).data());
    decode_floats(DType::bf16, got.data(), values);
    for (size_t i = 0; i < count; ++i)
      ASSERT_TRUE(std::isnan(sums[i]) ? std::isnan(values[i]) : got[i] == expected[i]) << i;
  }
}

ExchangePlan plan_of(const ExchangeSpec& spec, int rank, const std::vector<int>& hosts = {0, 0, 0}) {
  return plan_exchange(spec, rank, hosts);
}

TEST(ExchangePlan, ALargeAllReduceSendsTheLeastPossible) {
  EXPECT_EQ(plan_of(ExchangeSpec::all_reduce({0, 1, 2}, {3'000'000}), 1).sent_elements(), 4'000'000);
}

TEST(ExchangePlan, AMemberTakesNothingThatItHolds) {
  const ExchangeSpec spec{{0, 1}, {Box::whole({10}), {{4}, {6}}}, {Box::whole({10}), Box::whole({10})}, DType::i8};
  EXPECT_EQ(plan_of(spec, 0).sent_elements(), 4);
  EXPECT_EQ(plan_of(spec, 1).sent_elements(), 0);
}

TEST(ExchangePlan, TheAlgorithmFollowsFromSizeAndTopology) {
  const auto chosen = [](int64_t size, int ranks, int per_host) {
    std::vector<int> hosts = first_ranks(ranks);
    for (int& host : hosts) host -= host % per_host;
    return plan_of(ExchangeSpec::all_reduce(first_ranks(ranks), {size}), 0, hosts).algorithm;
  };
  EXPECT_EQ(chosen(2, 4, 1), Algorithm::direct);
  EXPECT_EQ(chosen(2, 16, 4), Algorithm::tree);
  EXPECT_EQ(chosen(1 << 20, 16, 16), Algorithm::direct);
  EXPECT_EQ(chosen(1 << 20, 16, 1), Algorithm::ring);
  EXPECT_EQ(chosen(1 << 20, 16, 4), Algorithm::hosts_first);
}

TEST(ExchangePlan, ATensorCrossesBetweenTwoHostsOnceEachWay) {
  const std::vector<int> hosts = {0, 0, 0, 0, 4, 4, 4, 4};
  std::array<int64_t, 2> crossing{};
  for (int rank = 0; rank < 8; ++rank) {
    for (const Leg& leg : plan_of(ExchangeSpec::all_reduce(first_ranks(8), {1'000'000}), rank, hosts).legs) {
      if (leg.kind == Leg::Kind::send && hosts[leg.peer] != hosts[rank]) crossing[rank / 4] += leg.size;
    }
  }
  EXPECT_THAT(crossing, testing::Each(1'000'000));
}

TEST(ExchangePlan, AReduceScatterAddsWithinHostsFirst) {
  const std::vector<int> hosts = {0, 0, 0, 0, 4, 4, 4, 4};
  const auto crossing = [&](DType dtype) {
    std::array<int64_t, 2> elements{};
    for (int rank = 0; rank < 8; ++rank) {
      for (const Leg& leg : plan_of(reduce_scatter_of(first_ranks(8), {1'000'000}, dtype), rank, hosts).legs) {
        if (leg.kind == Leg::Kind::send && hosts[leg.peer] != hosts[rank]) elements[rank / 4] += leg.size;
      }
    }
    return elements;
  };
  EXPECT_THAT(crossing(DType::f32), testing::ElementsAre(1'000'000, 500'000));
  EXPECT_EQ(crossing(DType::bf16), crossing(DType::f32));
}

TEST(ExchangePlan, ANarrowSumGoesStraightWhereFp32BetweenHostsWouldBeMore) {
  EXPECT_EQ(plan_of(reduce_scatter_of(first_ranks(4), {1'000'000}, DType::bf16), 0, {0, 0, 2, 2}).algorithm,
            Algorithm::direct);
}

TEST(ExchangePlan, ImpossibleDescriptionsFail) {
  const Box half{{0}, {5}};
  const Box whole = Box::whole({10});
  EXPECT_THROW(plan_of({{0, 1}, {half, half}, {whole, whole}}, 0), Error);
  EXPECT_THROW(plan_of({{0, 1}, {half, whole}, {half, half}, DType::f32, Reduction::sum}, 0), Error);
  EXPECT_THROW(plan_of({{0, 1}, {whole}, {whole}}, 0), Error);
  EXPECT_THROW(plan_of(ExchangeSpec::all_reduce({0, 1}, {4}), 2), Error);
  EXPECT_THROW(plan_of(ExchangeSpec::all_reduce({0, 0}, {4}), 0), Error);
  EXPECT_THROW(plan_of(ExchangeSpec::all_reduce({0, 3}, {4}), 0), Error);
  EXPECT_THROW(plan_of(ExchangeSpec::all_reduce({0, 1}, {4}, DType::i32), 0), Error);
}

}  // namespace
}  // namespace weft

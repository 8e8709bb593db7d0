#include "weft/transfer/communicator.h"

#include <numeric>
#include <vector>

#include "weft/base/error.h"

namespace weft {
namespace {

/// No rank can finish a sum before every rank has started it.
ExchangeSpec barrier_among(int size) {
  std::vector<int> ranks(size);
  std::iota(ranks.begin(), ranks.end(), 0);
  return ExchangeSpec::all_reduce(std::move(ranks), {});
}

}  // namespace

Communicator::Communicator(Route* route) : route_(route), runner_(route), barrier_(barrier_among(size()), rank()) {}

void Communicator::run(const Exchange& exchange, const void* source, void* destination) {
  if (exchange.rank_ != rank() || exchange.highest_rank_ >= size()) {
    fail("rank {} of {} was given rank {}'s part of an exchange that reaches rank {}", rank(), size(), exchange.rank_,
         exchange.highest_rank_);
  }
  run_sweeps(exchange, source, destination);
  sent_bytes_ += exchange.sent_bytes();
}

void Communicator::barrier() {
  float token = 0;
  run_sweeps(barrier_, &token, &token);
}

void Communicator::run_sweeps(const Exchange& exchange, const void* source, void* destination) {
  for (const Exchange::Sweep& sweep : exchange.sweeps_) {
    for (int64_t repeat = 0; repeat < sweep.repeats; ++repeat) {
      const size_t offset = (sweep.start + repeat * sweep.stride) * byte_size(exchange.dtype_);
      for (const Round& round : sweep.rounds) {
        runner_.run(round, exchange.dtype_, static_cast<const std::byte*>(source) + offset,
                    static_cast<std::byte*>(destination) + offset);
      }
    }
  }
}

}  // namespace weft

#include "weft/transfer/communicator.h"

#include <algorithm>
#include <exception>
#include <numeric>

#include "weft/transfer/engine.h"
#include "weft/transfer/exchange.h"
#include "weft/transfer/transmission.h"

namespace weft {

Request::~Request() {
  if (operation_) operation_->settle();
}

bool Request::done() { return operation_->test(); }

uint64_t Request::wait() {
  operation_->wait();
  return operation_->received_bytes();
}

bool Topology::spans_hosts() const {
  return std::ranges::any_of(hosts, [](int first_rank) { return first_rank != 0; });
}

Communicator::Communicator() : Communicator(std::make_unique<Engine>(Wiring{.topology = {{"localhost"}, {0}}})) {}

Communicator::Communicator(std::unique_ptr<Engine> engine) : engine_(std::move(engine)) {
  std::vector<int> ranks(size());
  std::iota(ranks.begin(), ranks.end(), 0);
  // No rank can finish a sum before every rank has started it.
  ExchangeSpec sum = ExchangeSpec::all_reduce(std::move(ranks), {});
  sum.is_barrier = true;
  barrier_ = std::make_unique<Exchange>(*engine_, sum);
}

Communicator::Communicator(Communicator&&) noexcept = default;

Communicator::~Communicator() {
  if (!engine_ || std::uncaught_exceptions() > 0) return;
  try {
    close();
  } catch (const Error&) {
    // Whoever wants to know calls `close`.
  }
}

int Communicator::rank() const { return engine_->rank(); }
int Communicator::size() const { return engine_->size(); }
const Topology& Communicator::topology() const { return engine_->topology(); }

Memory Communicator::allocate(size_t bytes) { return engine_->allocate(bytes); }

Request Communicator::send(int peer, uint32_t tag, std::span<const std::byte> data, bool urgent) {
  auto message = std::make_shared<Transmission>(*engine_);
  message->send(peer, make_tag(TagSpace::user, 0, 0) | tag, data, urgent);
  return Request(std::move(message));
}

Request Communicator::receive(int peer, uint32_t tag, std::span<std::byte> room) {
  auto message = std::make_shared<Transmission>(*engine_);
  message->receive(peer, make_tag(TagSpace::user, 0, 0) | tag, room);
  return Request(std::move(message));
}

void Communicator::barrier() {
  const float token = 0;
  float sum = 0;
  barrier_->run(&token, &sum);
}

void Communicator::set_phase(TransferPhase phase) { engine_->set_phase(phase); }
std::vector<LinkReport> Communicator::links() { return engine_->links(); }
uint64_t Communicator::sent_bytes() { return engine_->sent_bytes(); }
void Communicator::close() { engine_->close(); }

}  // namespace weft

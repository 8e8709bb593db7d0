#include "weft/transfer/all_to_all.h"

#include "weft/base/host_routing.h"
#include "weft/transfer/bundles.h"
#include "weft/transfer/engine.h"
#include "weft/transfer/exchange_plan.h"
#include "weft/transfer/shm/copy.h"

namespace weft {

AllToAll::AllToAll(Communicator& communicator, std::vector<int> ranks, bool has_exact_rooms)
    : Operation(communicator.engine()),
      ranks_(std::move(ranks)),
      own_(place_in_group(ranks_, communicator.rank(), communicator.size())),
      has_exact_rooms_(has_exact_rooms),
      details_(ranks_.begin(), ranks_.end()),
      sending_(ranks_.size()),
      receiving_(ranks_.size()),
      posts_(std::make_unique<Post[]>(2 * ranks_.size())) {
  describe(CollectiveLabel::Kind::all_to_all, DType::i8);
  if (all_to_all_bundles(std::ssize(ranks_), std::ssize(members_by_host(ranks_, engine_.topology().hosts)))) {
    bundles_ = std::make_unique<Bundles>(engine_, ranks_);
  }
}

AllToAll::~AllToAll() { settle(); }

void AllToAll::describe(CollectiveLabel::Kind kind, DType dtype) {
  label_ = CollectiveLabel::of({kind, dtype}, details_);
}

void AllToAll::start() {
  check_idle();
  engine_.start(*this);
}

void AllToAll::run() {
  check_idle();
  engine_.run(*this);
}

void AllToAll::begin() {
  collected_ = 0;
  for (size_t member = 0; member < ranks_.size(); ++member) {
    if (member != own_) engine_.next_serial(ranks_[member]);
  }
  if (bundles_) bundles_->begin(label_);
  for (size_t step = 1; step < ranks_.size(); ++step) {
    const size_t member = (own_ + step) % ranks_.size();
    const uint64_t tag = engine_.collective_tag(ranks_[member], opening_channel);
    Post& receive = posts_[2 * member];
    Post& send = posts_[2 * member + 1];
    receive.address(ranks_[member], tag, receiving_[member]);
    send.address(ranks_[member], tag, {const_cast<std::byte*>(sending_[member].data()), sending_[member].size()});
    send.label = receive.label = label_;
    bundles_ && bundles_->takes_to(member, send.bytes) ? bundles_->send(member, send) : engine_.send(send);
    const bool may_be_bundled = bundles_ && bundles_->takes_from(member, has_exact_rooms_ ? receive.bytes : 0);
    may_be_bundled ? bundles_->receive(member, receive) : engine_.receive(receive);
  }
  Post& own = posts_[2 * own_];
  own.address(ranks_[own_], 0, receiving_[own_]);
  TagMatcher::fit(own, sending_[own_].size());
  if (own.data != sending_[own_].data()) copy_block(own.data, sending_[own_].data(), own.bytes, own.bytes);
}

bool AllToAll::advance() {
  const bool moved = bundles_ && bundles_->advance();
  const size_t before = collected_;
  while (collected_ < 2 * ranks_.size() && (collected_ / 2 == own_ || engine_.collect(posts_[collected_]))) {
    ++collected_;
  }
  if (collected_ == 2 * ranks_.size() && (!bundles_ || bundles_->finished())) finish();
  return moved || collected_ != before;
}

uint64_t AllToAll::received_bytes_from(size_t member) const { return posts_[2 * member].bytes; }

uint64_t AllToAll::received_bytes() const {
  uint64_t bytes = 0;
  for (size_t member = 0; member < ranks_.size(); ++member) bytes += received_bytes_from(member);
  return bytes;
}

}  // namespace weft

#include "weft/transfer/net/handshake.h"

#include "weft/transfer/net/keys.h"

namespace weft::net {
namespace {

constexpr Duration time_to_answer = std::chrono::seconds(10);
/// Beyond this many, the oldest makes way: silent strangers can neither use up descriptors nor lock the peers out.
constexpr size_t most_visitors = 128;
constexpr int accepts_per_pass = 16;

struct Secrets {
  Key caller_proof;
  Key listener_proof;
  Key caller_key;
  Key listener_key;
};

Secrets secrets_of(const Key& key, const Challenge& challenge, const Claim& claim) {
  const Key shared = derive(key, "connection", {bytes_of(challenge), bytes_of(claim)});
  return {derive(shared, "caller proof"), derive(shared, "listener proof"), derive(shared, "caller key"),
          derive(shared, "listener key")};
}

}  // namespace

// A fresh connection has room for these few bytes, so one that does not take them at once is dropped.

std::vector<Session> Door::admit(const Key& key) {
  for (int i = 0; i < accepts_per_pass; ++i) {
    std::unique_ptr<Stream> stream = listener_.accept();
    if (!stream) break;
    const Challenge challenge{.nonce = fresh_nonce()};
    if (!stream->drain(bytes_of(challenge))) continue;
    if (visitors_.size() == most_visitors) visitors_.pop_front();
    visitors_.push_back({std::move(stream), loop_.now() + time_to_answer, challenge});
  }

  std::vector<Session> admitted;
  visitors_.remove_if([&](Visitor& visitor) {
    if (!visitor.stream->fill(room_of(visitor.answer))) return visitor.stream->broken() || loop_.due(visitor.deadline);
    const Claim& claim = visitor.answer.claim;
    const Secrets secrets = secrets_of(key, visitor.challenge, claim);
    if (!same(visitor.answer.proof, secrets.caller_proof)) {
      // Zeros let a rank with a mistyped token say so, and not try until its time is up.
      visitor.stream->drain(bytes_of(Key{}));
    } else if (visitor.stream->drain(bytes_of(secrets.listener_proof))) {
      admitted.push_back({std::move(visitor.stream), secrets.caller_key, secrets.listener_key, claim.rank, claim.lane});
    }
    return true;
  });
  return admitted;
}

Call::Call(EventLoop& loop, const Endpoint& remote, const Key& key, uint32_t rank, uint32_t lane)
    : key_(key),
      session_{.stream = std::make_unique<Stream>(loop, remote), .rank = rank, .lane = lane},
      answer_{.claim = {fresh_nonce(), rank, lane}} {}

Call::Outcome Call::advance() {
  Stream& stream = *session_.stream;
  const auto unfinished = [&] { return stream.broken() ? Outcome::broken : Outcome::pending; };
  if (!answered_) {
    if (!stream.fill(room_of(challenge_))) return unfinished();
    if (challenge_.magic != wire_magic) return Outcome::not_weft;
    if (challenge_.version != wire_version) return Outcome::other_version;
    answer_.proof = secrets_of(key_, challenge_, answer_.claim).caller_proof;
    if (!stream.drain(bytes_of(answer_))) return Outcome::broken;
    answered_ = true;
  }
  if (!stream.fill(listener_proof_)) return unfinished();
  const Secrets secrets = secrets_of(key_, challenge_, answer_.claim);
  if (!same(listener_proof_, secrets.listener_proof)) return Outcome::other_key;
  session_.caller_key = secrets.caller_key;
  session_.listener_key = secrets.listener_key;
  return Outcome::accepted;
}

}  // namespace weft::net

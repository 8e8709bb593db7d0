#include "weft/transfer/net/messages.h"

#include <gmock/gmock.h>

#include "transfer/net/net_job.h"

namespace weft::net {
namespace {

using testing::ElementsAre;

/// Rank 0's boxes, over a channel whose packets pile up until the test hands them to rank 1's.
class Messages : public testing::Test {
 protected:
  Parcel& parcel(uint64_t tag, uint64_t bytes, bool urgent = false, Policy policy = Policy::balanced) {
    Parcel& made = parcels.emplace_back();
    made.tag = tag;
    made.data = memory.data();
    made.bytes = bytes;
    made.urgent = urgent;
    made.policy = policy;
    return made;
  }

  Channel channel_of(uint32_t rank, const Key& job_key = {}) {
    const auto keep = [this](Bytes packet) { packets.emplace_back(packet.begin(), packet.end()); };
    return {loop, job_key, rank, 1 - rank, std::chrono::seconds(1), {keep, keep}};
  }

  /// A message of 2 MiB is accepted and begun, and then one of 1.9 MiB and one of 0.1. In which order do they end?
  std::vector<uint64_t> order_under(Policy policy) { return order_under({policy, policy, policy}); }
  std::vector<uint64_t> order_under(const std::array<Policy, 3>& of_each) {
    const Policy* policies = of_each.data();
    Outbox outbox(channel, completions);
    for (const uint64_t kibibytes : {2048, 1946, 102}) outbox.post(parcel(0, kibibytes << 10, false, *policies++));
    outbox.announce();
    outbox.on_accept(0);
    for (uint64_t cut = 0; cut < 1 << 20;) cut += outbox.cut_chunk(false).value_or(Chunk{.data = memory}).data.size();
    outbox.on_accept(1);
    outbox.on_accept(2);
    std::vector<uint64_t> order;
    while (const std::optional<Chunk> chunk = outbox.cut_chunk(false)) {
      if (order.empty() || order.back() != chunk->message) order.push_back(chunk->message);
    }
    return order;
  }

  EventLoop loop;
  std::vector<std::byte> memory = std::vector<std::byte>(2 << 20);
  std::deque<Parcel> parcels;
  std::vector<std::vector<std::byte>> packets;
  Channel channel = channel_of(0);
  Completions completions;
};

TEST_F(Messages, ThePolicySetsTheOrderOfLargeOnes) {
  EXPECT_THAT(order_under(Policy::latency), ElementsAre(2, 1, 0));
  EXPECT_THAT(order_under(Policy::balanced), ElementsAre(2, 0, 1));
  EXPECT_THAT(order_under(Policy::bandwidth), ElementsAre(0, 1, 2));
  EXPECT_THAT(order_under({Policy::bandwidth, Policy::latency, Policy::balanced}), ElementsAre(1, 2, 0));
}

TEST_F(Messages, AnUrgentOnePassesOtherTagsButNotItsOwn) {
  Outbox outbox(channel, completions);
  outbox.post(parcel(1, 10'001));
  outbox.post(parcel(2, 10'002));
  outbox.post(parcel(1, 10'003));
  outbox.post(parcel(2, 10'004, true));
  outbox.announce();
  channel.transmit();
  Channel peer = channel_of(1);
  peer.accept(packets.back(), true);
  std::vector<uint64_t> sizes;
  Record record;
  for (Bytes unread = peer.unread(); take(unread, record);) sizes.push_back(record.count);
  EXPECT_THAT(sizes, ElementsAre(10'002, 10'004, 10'001, 10'003));
}

TEST_F(Messages, APacketCountsOnlyUnchangedOnceAndForItsOwnJobAndDirection) {
  channel.write(seeded_bytes(1, 40));
  channel.transmit();
  const std::vector<std::byte> packet = packets.back();
  Channel peer = channel_of(1), other_job = channel_of(1, {std::byte{1}});
  for (size_t bit = 0; bit < 8 * packet.size(); ++bit) {
    std::vector<std::byte> changed = packet;
    changed[bit / 8] ^= std::byte(1 << bit % 8);
    peer.accept(changed, true);
    peer.accept(Bytes(packet).first(bit / 8), true);
  }
  channel.accept(packet, true);
  other_job.accept(packet, true);
  EXPECT_EQ(peer.unread().size() + channel.unread().size() + other_job.unread().size(), 0);
  peer.accept(packet, true);
  peer.accept(packet, true);
  EXPECT_THAT(seeded_bytes(1, 40), testing::ElementsAreArray(peer.unread().data(), peer.unread().size()));
}

TEST_F(Messages, EvenAPeerWithTheTokenCannotWriteOutsideAReceive) {
  Inbox inbox(channel, completions);
  inbox.on_offer(5, 100);
  EXPECT_THROW(inbox.room_for({.bytes = 1}), Violation);
  inbox.post(parcel(5, 100));
  EXPECT_EQ(inbox.room_for({.offset = 99, .bytes = 1}).data(), &memory[99]);
  EXPECT_THROW(inbox.room_for({.offset = 100, .bytes = 1}), Violation);
  EXPECT_THROW(inbox.room_for({.offset = UINT64_MAX, .bytes = 2}), Violation);
  EXPECT_THROW(inbox.room_for({.offset = 2, .bytes = UINT64_MAX}), Violation);
  inbox.on_chunk({.bytes = 100});
  EXPECT_THROW(inbox.room_for({.bytes = 1}), Violation);
}

TEST_F(Messages, APeerCannotOverdrawItsCreditOrAcceptTwice) {
  Inbox inbox(channel, completions);
  EXPECT_THROW(for (int i = 0; i < 300; ++i) inbox.on_whole(0, Bytes(memory).first(most_whole_bytes)), Violation);
  Outbox outbox(channel, completions);
  EXPECT_THROW(outbox.on_credit(1), Violation);
  EXPECT_THROW(outbox.on_accept(0), Violation);
  outbox.post(parcel(0, 10'000));
  outbox.announce();
  outbox.on_accept(0);
  EXPECT_THROW(outbox.on_accept(0), Violation);
}

}  // namespace
}  // namespace weft::net

#include <gmock/gmock.h>
#include <unistd.h>

#include <csignal>

#include "transfer/net/net_job.h"
#include "weft/base/error.h"
#include "weft/transfer/net/wire.h"

namespace weft::net {
namespace {

using namespace std::chrono_literals;
using testing::AllOf;
using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::StartsWith;

constexpr std::array all_policies = {Policy::latency, Policy::balanced, Policy::bandwidth};

void expect_message(NetRank& self, int peer, uint64_t tag, const std::vector<std::byte>& expected) {
  std::vector<std::byte> room(expected.size() + 5);
  room.resize(self.receive(peer, tag, room));
  if (room != expected) fail("the message of {} bytes with tag {} is wrong", expected.size(), tag);
}

TEST(NetRoute, CarriesEverySizeBetweenEveryPairUnderEveryPolicy) {
  for (const Policy policy : all_policies) {
    const auto outcomes = run_net_job({.ranks = 3, .policy = policy}, [](NetRank& self) {
      for (const size_t size : {0, 1, 1152, 1153, 8192, 8193, 65536, 262145, 1 << 20, 3'000'001}) {
        for (const int step : {1, 2}) {
          const int from = (self.rank + 3 - step) % 3;
          const std::vector<std::byte> data = seeded_bytes(size + self.rank, size);
          Parcel send;
          self.start_send(send, (self.rank + step) % 3, UINT64_MAX - size, data);
          expect_message(self, from, UINT64_MAX - size, seeded_bytes(size + from, size));
          self.wait(send);
        }
      }
    });
    EXPECT_THAT(outcomes, Each(""));
  }
}

TEST(NetRoute, UnwantedMessagesHoldUpNoOtherTagAndTakeBoundedMemory) {
  const auto outcomes = run_net_job({}, [](NetRank& self) {
    constexpr int count = 400;
    const auto message = [](int index) { return seeded_bytes(index, index % 50 == 49 ? 0 : 8000); };
    if (self.rank == 1) {
      self.receive(0, 2);
      self.send(0, 2);
      self.receive(0, 3);
      for (int index = 0; index < count; ++index) expect_message(self, 0, 1, message(index));
      return;
    }
    std::vector<Parcel> sends(count);
    std::vector<std::vector<std::byte>> data(count);
    for (int index = 0; index < count; ++index) self.start_send(sends[index], 1, 1, data[index] = message(index));
    self.send(1, 2);
    self.receive(1, 2);
    uint64_t buffered = 0;
    for (const Parcel& send : sends) buffered += send.done ? send.bytes : 0;
    if (buffered == 0 || buffered > credit_bytes) fail("the peer holds {} bytes", buffered);
    self.send(1, 3);
    for (const Parcel& send : sends) self.wait(send);
  });
  EXPECT_THAT(outcomes, Each(""));
}

TEST(NetRoute, SmallAndUrgentMessagesPassALargeOneThatIsStuck) {
  for (const Policy policy : all_policies) {
    const auto outcomes =
        run_net_job({.policy = policy, .faults = Faults{.hold_after_bytes = 200'000}}, [](NetRank& self) {
          std::vector<std::byte> large(48 << 20);
          Parcel parcel;
          if (self.rank == 0) {
            self.start_send(parcel, 1, 1, large);
            self.send(1, 2);
            self.receive(1, 2);
            self.send(1, 3, seeded_bytes(3, 100));
            self.send(1, 4, seeded_bytes(4, 100'000), true);
          } else {
            self.start_receive(parcel, 0, 1, large);
            self.receive(0, 2);
            self.send(0, 2);
            expect_message(self, 0, 3, seeded_bytes(3, 100));
            expect_message(self, 0, 4, seeded_bytes(4, 100'000));
            if (parcel.done) fail("the large message was not stuck");
            self.relay->release();
          }
          self.wait(parcel);
        });
    EXPECT_THAT(outcomes, Each(""));
  }
}

TEST(NetRoute, MessagesArriveOnceWholeAndInOrderThroughABadNetwork) {
  const JobOptions options{.timeout = 5s, .faults = Faults{.chance = 0.01, .seed = 1}};
  const auto outcomes = run_net_job(options, [](NetRank& self) {
    trade_messages(self, 10'000);
    const Relay::Counts& counts = self.relay->counts();
    if (!counts.dropped || !counts.duplicated || !counts.reordered || !counts.corrupted) fail("the relay was too kind");
    if (counts.datagrams < 100) fail("only {} datagrams came", counts.datagrams.load());
    if (self.route->repairs(1 - self.rank).retransmissions == 0) fail("no retransmission was counted");
  });
  EXPECT_THAT(outcomes, Each(""));
}

TEST(NetRoute, ALargeMessageSurvivesCorruptionAndCutConnections) {
  for (const Policy policy : all_policies) {
    const JobOptions options{.policy = policy, .timeout = 5s, .faults = Faults{.chance = 0.01, .seed = 2}};
    const auto outcomes = run_net_job(options, [](NetRank& self) {
      const std::vector<std::byte> data = seeded_bytes(7, 20'000'003);
      if (self.rank == 1) return expect_message(self, 0, 0, data);
      self.send(1, 0, data);
      const LinkRepairs repairs = self.route->repairs(1);
      if (repairs.retransmissions == 0 || repairs.reconnections == 0) fail("the repairs were not counted");
    });
    EXPECT_THAT(outcomes, Each(""));
  }
}

TEST(NetRoute, FallsBackToTcpWhereUdpIsBlockedWhollyLaterOrForFullDatagrams) {
  for (const Faults& faults : {Faults{.most_datagram_bytes = 0}, Faults{.most_datagrams = 100},
                               Faults{.most_datagram_bytes = 1000}, Faults{.chance = 0.01, .most_datagram_bytes = 0}}) {
    EXPECT_THAT(run_net_job({.timeout = 5s, .faults = faults}, [](NetRank& self) { trade_messages(self, 1000); }),
                Each(""));
  }
}

TEST(NetRoute, FailsWhereHeartbeatsPassButTcpDoesNot) {
  const auto outcomes = run_net_job({.timeout = 1s, .faults = Faults{.cuts_all_connections = true}}, [](NetRank& self) {
    std::vector<std::byte> large(100'000);
    if (self.rank == 0) self.send(1, 0, large);
    self.receive(1 - self.rank, 0, large);
  });
  EXPECT_THAT(outcomes, AllOf(Each(StartsWith("rank ")), testing::Contains(HasSubstr("no TCP connection"))));
}

TEST(NetRoute, EveryRankNamesADeadPeerLongBeforeTheTimeout) {
  const auto outcomes = run_net_job({.ranks = 3, .timeout = 1h}, [](NetRank& self) {
    if (self.rank == 1) raise(SIGKILL);
    self.receive(2 - self.rank, 0);
  });
  const auto names_it = StartsWith("rank 1 at 127.0.0.1 is lost");
  EXPECT_THAT(outcomes, ElementsAre(names_it, "killed", names_it));
}

TEST(NetRoute, EveryRankNamesAFrozenPeerThoughOnlyOneTimesOut) {
  const ReservedPort port;
  const auto outcomes = in_processes(3, [&](int rank) {
    NetRank self({.port = port.number(), .rank = rank}, {.ranks = 3, .timeout = rank == 2 ? 5s : 1500ms});
    if (rank == 1) raise(SIGSTOP);
    self.receive(2 - rank, 0);
  });
  EXPECT_THAT(outcomes, ElementsAre(StartsWith("rank 1 at 127.0.0.1 has been silent for 1.5 s"), "frozen",
                                    "rank 1 at 127.0.0.1 is lost, as rank 0 reports"));
}

TEST(NetRoute, ASlowPeerIsNotLostWithUdpOrWithout) {
  for (const size_t most_datagram_bytes : {2000, 0}) {
    const JobOptions options{.timeout = 700ms, .faults = Faults{.most_datagram_bytes = most_datagram_bytes}};
    const auto outcomes = run_net_job(options, [](NetRank& self) {
      if (self.rank == 0) return expect_message(self, 1, 0, seeded_bytes(0, 10));
      usleep(1'500'000);
      self.send(0, 0, seeded_bytes(0, 10));
    });
    EXPECT_THAT(outcomes, Each(""));
  }
}

TEST(NetRoute, WhatWasSentBeforeClosingCanStillBeReceivedButNoMore) {
  const auto outcomes = run_net_job({.faults = Faults{.chance = 0.01}}, [](NetRank& self) {
    if (self.rank == 1) usleep(100'000);
    for (int index = 0; index < 100; ++index) {
      self.rank == 0 ? self.send(1, 0, seeded_bytes(index, 3000))
                     : expect_message(self, 0, 0, seeded_bytes(index, 3000));
    }
    if (self.rank == 1) self.receive(0, 0);
  });
  // Rank 0 hears of the failure if it is still closing.
  EXPECT_THAT(outcomes, ElementsAre(testing::AnyOf("", "rank 1 has given up on this rank"),
                                    "rank 0 at 127.0.0.1 has ended without sending what this rank waits for"));
}

TEST(NetRoute, NamesAPeerThatSendsMoreThanThereIsRoomFor) {
  for (const size_t size : {11, 100'000}) {
    const auto outcomes = run_net_job({}, [&](NetRank& self) {
      std::vector<std::byte> bytes(self.rank == 0 ? size : 10);
      if (self.rank == 0) self.send(1, 7, bytes);
      self.receive(1 - self.rank, 7, bytes);
    });
    EXPECT_THAT(outcomes, ElementsAre("rank 1 has given up on this rank",
                                      fmt::format("rank 0 at 127.0.0.1 sent {} bytes with tag 7, but the receive has "
                                                  "room for 10",
                                                  size)));
  }
}

}  // namespace
}  // namespace weft::net

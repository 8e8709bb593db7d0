#include "transfer/net/net_job.h"

#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstring>

#include "weft/base/error.h"
#include "weft/base/random.h"

namespace weft::net {

std::vector<std::string> in_processes(int count, const std::function<void(int)>& body) {
  using Report = std::array<char, 1024>;
  void* shared = mmap(nullptr, count * sizeof(Report), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  const std::span reports(static_cast<Report*>(shared), count);
  std::fflush(nullptr);
  std::vector<pid_t> children;
  for (int index = 0; index < count; ++index) {
    children.push_back(fork());
    if (children.back() < 0) fail("cannot fork: {}", system_reason());
    if (children.back() > 0) continue;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    try {
      body(index);
    } catch (const std::exception& error) {
      std::strncpy(reports[index].data(), error.what(), sizeof(Report) - 1);
    }
    std::fflush(nullptr);
    _exit(0);
  }

  std::vector<std::string> outcomes;
  for (int index = 0; index < count; ++index) {
    int status = 0;
    waitpid(children[index], &status, WUNTRACED);
    outcomes.emplace_back(WIFSTOPPED(status) ? "frozen" : status != 0 ? "killed" : reports[index].data());
  }
  for (int index = 0; index < count; ++index) {
    if (outcomes[index] != "frozen") continue;
    kill(children[index], SIGKILL);
    waitpid(children[index], nullptr, 0);
  }
  munmap(shared, count * sizeof(Report));
  return outcomes;
}

NetRank::NetRank(RendezvousOptions rendezvous, const JobOptions& options)
    : rank(rendezvous.rank), policy(options.policy) {
  rendezvous.size = options.ranks;
  rendezvous.forward = [&](Ports own) {
    ports = own;
    if (!options.faults) return own;
    Faults faults = *options.faults;
    faults.seed = random_bits(faults.seed, rank);
    return relay.emplace(own, faults).ports();
  };
  RouteOptions route_options{.timeout = options.timeout};
  for (int peer = 0; peer < options.ranks; ++peer) {
    if (peer != rank) route_options.peers.push_back(peer);
  }
  route = Rendezvous(rendezvous).open_route(route_options, doorbell);
}

namespace {

void address_parcel(Parcel& parcel, int peer, uint64_t tag, std::span<const std::byte> data, bool urgent) {
  parcel.peer = peer;
  parcel.tag = tag;
  parcel.data = const_cast<std::byte*>(data.data());
  parcel.bytes = data.size();
  parcel.urgent = urgent;
  parcel.done = false;
}

}  // namespace

void NetRank::start_send(Parcel& parcel, int peer, uint64_t tag, std::span<const std::byte> data, bool urgent) {
  address_parcel(parcel, peer, tag, data, urgent);
  parcel.policy = policy;
  route->send(parcel);
}

void NetRank::start_receive(Parcel& parcel, int peer, uint64_t tag, std::span<std::byte> room) {
  address_parcel(parcel, peer, tag, room, false);
  route->receive(parcel);
}

void NetRank::wait(const Parcel& parcel) {
  // So long that a missing ring shows.
  constexpr std::chrono::hours for_ever(1);
  for (uint32_t seen = doorbell.rings(); !parcel.done; seen = doorbell.rings()) {
    route->progress();
    doorbell.sleep(seen, for_ever);
  }
}

void NetRank::send(int peer, uint64_t tag, std::span<const std::byte> data, bool urgent) {
  Parcel parcel;
  start_send(parcel, peer, tag, data, urgent);
  wait(parcel);
}

uint64_t NetRank::receive(int peer, uint64_t tag, std::span<std::byte> room) {
  Parcel parcel;
  start_receive(parcel, peer, tag, room);
  wait(parcel);
  return parcel.bytes;
}

std::vector<std::string> run_net_job(const JobOptions& options, const std::function<void(NetRank&)>& body) {
  const ReservedPort port;
  return in_processes(options.ranks, [&](int rank) {
    NetRank self({.port = port.number(), .rank = rank, .token = "the job's token"}, options);
    body(self);
    self.route->close();
  });
}

std::vector<std::byte> seeded_bytes(uint64_t seed, size_t size) {
  std::vector<std::byte> bytes(size);
  for (size_t at = 0; at < size; at += 8) {
    const uint64_t word = random_bits(seed, at);
    std::memcpy(bytes.data() + at, &word, std::min<size_t>(8, size - at));
  }
  return bytes;
}

namespace {

constexpr size_t largest_traded = 600'000;

uint64_t traded_key(int sender, uint64_t index) { return random_bits(sender, index); }

/// Of every thousand, one spans chunks, four more go by TCP, and 45 span datagrams.
size_t traded_size(uint64_t key) {
  const uint64_t kind = random_bits(key, 0) % 1000;
  return random_bits(key, 1) % (kind < 1 ? largest_traded : kind < 5 ? 60'000 : kind < 50 ? 8200 : 300);
}

uint64_t traded_tag(uint64_t key) { return random_bits(key, 2) % 4; }

}  // namespace

uint64_t trade_messages(NetRank& self, uint64_t count) {
  struct Slot {
    Parcel send, receive;
    std::vector<std::byte> sent, room;
  };
  constexpr uint64_t spare_room = 16;
  const int peer = 1 - self.rank;
  std::vector<Slot> slots(2048);
  uint64_t received = 0;
  for (uint64_t index = 0; index < count + slots.size(); ++index) {
    Slot& slot = slots[index % slots.size()];
    if (index >= slots.size()) {
      self.wait(slot.send);
      self.wait(slot.receive);
      const uint64_t key = traded_key(peer, index - slots.size());
      std::vector<std::byte> expected = seeded_bytes(key, traded_size(key));
      expected.resize(expected.size() + spare_room);
      if (slot.receive.bytes != traded_size(key) ||
          std::memcmp(slot.room.data(), expected.data(), expected.size()) != 0) {
        fail("message {} is wrong", index - slots.size());
      }
      received += slot.receive.bytes;
    }
    if (index >= count) continue;
    const uint64_t mine = traded_key(self.rank, index), theirs = traded_key(peer, index);
    slot.sent = seeded_bytes(mine, traded_size(mine));
    slot.room = std::vector<std::byte>(traded_size(theirs) + spare_room);
    self.start_send(slot.send, peer, traded_tag(mine), slot.sent, random_bits(mine, 3) % 16 == 0);
    self.start_receive(slot.receive, peer, traded_tag(theirs), slot.room);
  }
  // A message that arrived twice would stand before one of these.
  const std::vector<std::byte> last = seeded_bytes(count, 32);
  for (uint64_t tag = 0; tag < 4; ++tag) {
    std::vector<std::byte> room(last.size());
    self.start_send(slots[tag].send, peer, tag, last);
    if (self.receive(peer, tag, room) != last.size() || room != last) fail("tag {} has a message too many", tag);
    self.wait(slots[tag].send);
  }
  return received;
}

}  // namespace weft::net

#include "transfer/net/relay.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <string>

#include "weft/base/error.h"
#include "weft/base/random.h"

namespace weft::net {
namespace {

constexpr int poll_ms = 5;

sockaddr_in loopback_address(uint16_t port) {
  return {.sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
}

int bind_to_loopback(int type, uint16_t& port) {
  const int descriptor = socket(AF_INET, type, 0);
  sockaddr_in address = loopback_address(0);
  socklen_t size = sizeof address;
  if (bind(descriptor, reinterpret_cast<sockaddr*>(&address), size) != 0 ||
      getsockname(descriptor, reinterpret_cast<sockaddr*>(&address), &size) != 0) {
    fail("the relay cannot bind: {}", system_reason());
  }
  port = ntohs(address.sin_port);
  return descriptor;
}

bool readable_soon(int descriptor) {
  pollfd entry{descriptor, POLLIN};
  return poll(&entry, 1, poll_ms) > 0;
}

void set_socket_option(int descriptor, int level, int name, int value) {
  setsockopt(descriptor, level, name, &value, sizeof value);
}

}  // namespace

int connect_to_loopback(int type, uint16_t port) {
  const int descriptor = socket(AF_INET, type, 0);
  const sockaddr_in address = loopback_address(port);
  if (connect(descriptor, reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0) return descriptor;
  close(descriptor);
  return -1;
}

class Relay::Dice {
 public:
  Dice(Relay& relay, uint64_t stream) : relay_(relay), key_(random_bits(relay.faults_.seed, stream)) {}

  /// Picks the fate of some bytes, and corrupts them if that is it.
  Fault roll(char* bytes, size_t size, bool can_cut) {
    const double draw = random_uniform(key_, rolls_++);
    Counts& counts = relay_.counts_;
    const std::array counters = {&counts.dropped, &counts.duplicated, &counts.reordered, &counts.corrupted,
                                 &counts.cut};
    if (draw >= relay_.faults_.chance * (can_cut ? 5 : 4)) return Fault::none;
    const auto index = static_cast<size_t>(draw / relay_.faults_.chance);
    ++*counters.at(index);
    if (static_cast<Fault>(index) == Fault::corrupt) {
      const uint64_t bit = random_bits(key_, rolls_++) % (8 * size);
      bytes[bit / 8] ^= 1 << bit % 8;
    }
    return static_cast<Fault>(index);
  }

 private:
  Relay& relay_;
  uint64_t key_;
  uint64_t rolls_ = 0;
};

Relay::Relay(Ports target, const Faults& faults)
    : target_(target),
      faults_(faults),
      tcp_(bind_to_loopback(SOCK_STREAM, ports_.tcp)),
      udp_(bind_to_loopback(SOCK_DGRAM, ports_.udp)) {
  listen(tcp_, SOMAXCONN);
  set_socket_option(udp_, SOL_SOCKET, SO_RCVBUF, 1 << 20);
  datagram_thread_ = std::thread([this] { pass_datagrams(); });
  accepting_thread_ = std::thread([this] { accept_connections(); });
}

Relay::~Relay() {
  stopping_ = true;
  datagram_thread_.join();
  accepting_thread_.join();
  close(tcp_);
  close(udp_);
}

void Relay::pass_datagrams() {
  const int out = connect_to_loopback(SOCK_DGRAM, target_.udp);
  Dice dice(*this, 0);
  std::array<char, 2048> buffer;
  std::string delayed;
  int overtakers = 0;
  while (!stopping_) {
    const ssize_t size = readable_soon(udp_) ? recv(udp_, buffer.data(), buffer.size(), 0) : 0;
    if (!delayed.empty() && (size <= 0 || ++overtakers > 5)) {
      send(out, delayed.data(), delayed.size(), 0);
      delayed.clear();
    }
    if (size <= 0 || size > faults_.most_datagram_bytes || counts_.datagrams >= faults_.most_datagrams) continue;
    ++counts_.datagrams;
    const Fault fault = dice.roll(buffer.data(), size, false);
    if (fault == Fault::reorder) {
      if (!delayed.empty()) send(out, delayed.data(), delayed.size(), 0);
      delayed.assign(buffer.data(), size);
      overtakers = 0;
    } else if (fault != Fault::drop) {
      send(out, buffer.data(), size, 0);
      if (fault == Fault::duplicate) send(out, buffer.data(), size, 0);
    }
  }
  close(out);
}

void Relay::accept_connections() {
  std::list<Pipe> pipes;
  for (uint64_t number = 1; !stopping_ || !pipes.empty();) {
    pipes.remove_if([](Pipe& pipe) {
      if (!pipe.ended) return false;
      pipe.thread.join();
      return true;
    });
    const int caller = readable_soon(tcp_) ? accept(tcp_, nullptr, nullptr) : -1;
    if (caller < 0) continue;
    Pipe& pipe = pipes.emplace_back();
    pipe.thread = std::thread([this, caller, &pipe, own = number++] {
      if (!faults_.cuts_all_connections) pass_connection(caller, own);
      close(caller);
      pipe.ended = true;
    });
  }
}

void Relay::pass_connection(int caller, uint64_t number) {
  const int callee = connect_to_loopback(SOCK_STREAM, target_.tcp);
  if (callee < 0) return;
  for (const int end : {caller, callee}) set_socket_option(end, IPPROTO_TCP, TCP_NODELAY, 1);
  Dice dice(*this, number);
  uint64_t passed = 0;
  for (bool open = true; open && !stopping_;) {
    const bool held = passed >= faults_.hold_after_bytes && !released_;
    std::array<pollfd, 2> ends = {{{held ? -1 : caller, POLLIN}, {callee, POLLIN}}};
    poll(ends.data(), ends.size(), poll_ms);
    if (ends[0].revents) open = pass_read(caller, callee, dice, passed);
    if (ends[1].revents && open) open = pass_read(callee, caller, dice, passed);
  }
  close(callee);
}

bool Relay::pass_read(int from, int to, Dice& dice, uint64_t& passed) {
  std::array<char, 64 << 10> buffer;
  const ssize_t size = recv(from, buffer.data(), buffer.size(), 0);
  if (size <= 0) return false;
  passed += size;
  const auto pass_on = [&] {
    for (ssize_t done = 0; done < size && !stopping_;) {
      const ssize_t count = send(to, buffer.data() + done, size - done, MSG_NOSIGNAL | MSG_DONTWAIT);
      if (count < 0 && errno != EAGAIN) return false;
      pollfd entry{to, POLLOUT};
      if (count < 0) poll(&entry, 1, poll_ms);
      done += std::max<ssize_t>(count, 0);
    }
    return true;
  };
  const Fault fault = dice.roll(buffer.data(), size, true);
  if (fault == Fault::cut) return false;
  if (fault == Fault::reorder) std::rotate(buffer.begin(), buffer.begin() + size / 2, buffer.begin() + size);
  return fault == Fault::drop || (pass_on() && (fault != Fault::duplicate || pass_on()));
}

}  // namespace weft::net

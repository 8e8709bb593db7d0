// Every rank sends rank 0 its ports and its card, and gets everybody's back.
#include <fmt/format.h>

#include <algorithm>
#include <optional>

#include "weft/base/error.h"
#include "weft/base/text.h"
#include "weft/transfer/net/keys.h"
#include "weft/transfer/net/net.h"
#include "weft/transfer/net/roster.h"
#include "weft/transfer/net/route.h"

namespace weft::net {
namespace {

using namespace std::chrono_literals;
using Notice = std::vector<std::byte>;

/// Rank 0 gives up when the first rank would, and has this long to tell the others why.
constexpr Duration time_for_verdict = 5s;
constexpr Duration lookup_pause = 1s;
constexpr size_t most_reason_bytes = 1024;

std::string text_of(Bytes bytes) { return {reinterpret_cast<const char*>(bytes.data()), bytes.size()}; }

void wait_for_news(EventLoop& loop, const RendezvousOptions& options) {
  if (options.while_waiting) {
    options.while_waiting();
    loop.due(loop.now() + 100ms);
  }
  loop.wait();
}

Envelope envelope_for(const Key& key, const Notice& notice) {
  Envelope envelope{.bytes = notice.size(), .notice_seal = seal_of(key, notice)};
  seal(key, room_of(envelope));
  return envelope;
}

class NoticeReader {
 public:
  enum class State : uint8_t { pending, whole, lost };

  State advance(Stream& stream, const Key& key, size_t most_bytes) {
    const auto unfinished = [&] { return stream.broken() ? State::lost : State::pending; };
    if (!opened_) {
      if (!stream.fill(room_of(envelope_))) return unfinished();
      if (!is_sealed(key, bytes_of(envelope_)) || envelope_.bytes > most_bytes) return State::lost;
      notice.resize(envelope_.bytes);
      opened_ = true;
    }
    if (!stream.fill(notice)) return unfinished();
    return seal_of(key, notice) == envelope_.notice_seal ? State::whole : State::lost;
  }

  Notice notice;

 private:
  Envelope envelope_;
  bool opened_ = false;
};

struct Seat {
  Entry entry;
  std::string card;
};

void append_seat(Notice& notice, const Seat& seat) {
  append(notice, bytes_of(seat.entry));
  append(notice, std::as_bytes(std::span(seat.card)));
}

bool take_seat(Bytes& bytes, Seat& seat) {
  if (!take(bytes, seat.entry) || seat.entry.card_bytes > bytes.size()) return false;
  seat.card = text_of(bytes.first(seat.entry.card_bytes));
  bytes = bytes.subspan(seat.entry.card_bytes);
  return true;
}

/// Rank 0's part.
class Host {
 public:
  Host(EventLoop& loop, const Endpoint& local, const RendezvousOptions& options, const Seat& own)
      : loop_(loop), door_(loop, local), port_(local.port), seats_(options.size), deadline_(options.timeout) {
    seats_[0] = own;
  }

  /// The verdict, as the others get it.
  Notice hold(const Key& key, const RendezvousOptions& options) {
    while (true) {
      for (Session& session : door_.admit(key)) guests_.push_back({std::move(session)});
      guests_.remove_if([&](Guest& guest) { return guest.heard ? has_left(guest) : !hear(guest); });
      if (!problem_.empty() || absent().empty()) break;
      if (loop_.due(deadline_)) {
        blame_the_absent();
        break;
      }
      wait_for_news(loop_, options);
    }
    Notice verdict = write_verdict();
    announce(verdict);
    return verdict;
  }

 private:
  struct Guest {
    Session session;
    NoticeReader reader;
    bool heard = false;
    Envelope reply;
  };

  /// Frees its seat, so that the rank may be started again, or else is named as absent.
  bool has_left(Guest& guest) {
    std::byte more;
    if (!guest.session.stream->fill({&more, 1}) && !guest.session.stream->broken()) return false;
    seats_[guest.session.rank].reset();
    return true;
  }

  /// False for a guest whose notice is lost.
  bool hear(Guest& guest) {
    Session& session = guest.session;
    const auto state =
        guest.reader.advance(*session.stream, session.caller_key, sizeof(Arrival) + sizeof(Entry) + most_card_bytes);
    if (state != NoticeReader::State::whole) return state == NoticeReader::State::pending;
    Bytes bytes = guest.reader.notice;
    Arrival arrival;
    Seat seat;
    if (!take(bytes, arrival) || !take_seat(bytes, seat)) return false;
    guest.heard = true;
    seat.entry.tcp = session.stream->remote().with_port(seat.entry.tcp.port);
    const std::string who = fmt::format("rank {} at {}", session.rank, seat.entry.tcp.host());
    if (arrival.ranks != seats_.size() || session.rank >= seats_.size()) {
      problem_ = fmt::format("{} was started for a job of {} ranks, but rank 0 for one of {}; give all the same number",
                             who, arrival.ranks, seats_.size());
    } else if (seats_[session.rank]) {
      problem_ = fmt::format("{} is the second process with that rank; give each its own", who);
    } else {
      seats_[session.rank] = std::move(seat);
      const std::chrono::milliseconds patience(std::min<uint64_t>(arrival.patience_ms, UINT32_MAX));
      deadline_ = std::min(deadline_, loop_.now() + patience);
    }
    return true;
  }

  std::vector<size_t> absent() const {
    std::vector<size_t> ranks;
    for (size_t rank = 0; rank < seats_.size(); ++rank) {
      if (!seats_[rank]) ranks.push_back(rank);
    }
    return ranks;
  }

  void blame_the_absent() {
    constexpr size_t most_named = 16;
    std::vector<size_t> ranks = absent();
    const std::string others = ranks.size() > most_named ? fmt::format(" and {} more", ranks.size() - most_named) : "";
    ranks.resize(std::min(ranks.size(), most_named));
    problem_ = fmt::format(
        "rank{} {}{} did not join the job in time; check that every rank is started, with the same token, and can "
        "reach port {} of rank 0's host",
        ranks.size() == 1 ? "" : "s", fmt::join(ranks, ", "), others, port_);
  }

  Notice write_verdict() const {
    Notice notice;
    append(notice, bytes_of(Verdict{.failed = !problem_.empty(), .job = fresh_nonce()}));
    append(notice, std::as_bytes(std::span(problem_)));
    if (!problem_.empty()) return notice;
    for (const std::optional<Seat>& seat : seats_) append_seat(notice, *seat);
    return notice;
  }

  /// A guest that has gone meanwhile is left for the route to find.
  void announce(const Notice& verdict) {
    guests_.remove_if([](const Guest& guest) { return !guest.heard; });
    for (Guest& guest : guests_) guest.reply = envelope_for(guest.session.listener_key, verdict);
    const Time limit = std::max(deadline_, loop_.now()) + time_for_verdict;
    while (true) {
      guests_.remove_if([&](Guest& guest) {
        return guest.session.stream->drain(bytes_of(guest.reply), verdict) || guest.session.stream->broken();
      });
      if (guests_.empty() || loop_.due(limit)) return;
      loop_.wait();
    }
  }

  EventLoop& loop_;
  Door door_;
  uint16_t port_;
  std::vector<std::optional<Seat>> seats_;
  std::list<Guest> guests_;
  Time deadline_;
  std::string problem_;
};

/// The name of a host that is just starting may not be known yet.
Endpoint find_host(const RendezvousOptions& options) {
  EventLoop loop;
  for (bool is_first = true;; is_first = false) {
    try {
      return Endpoint::resolve(options.host, options.port);
    } catch (const InputError& error) {
      if (loop.due(options.timeout)) throw;
      if (is_first)
        warn(fmt::format("{}. Rank {} goes on looking for {:.0f} s", error.what(), options.rank,
                         std::chrono::duration<double>(options.timeout).count()));
    }
    for (const Time again = loop.now() + lookup_pause; !loop.due(again);) wait_for_news(loop, options);
  }
}

/// Thrown when rank 0's name has come to mean another address, as when a scheduler has started its host anew.
struct HostMoved : std::exception {};

void check_address(const Endpoint& host, const RendezvousOptions& options) {
  if (options.one_host) return;
  try {
    if (Endpoint::resolve(options.host, options.port).host() != host.host()) throw HostMoved();
  } catch (const InputError&) {
    // The last address is the best guess.
  }
}

/// Calls until rank 0 is there.
Session reach_host(EventLoop& loop, const Endpoint& host, const RendezvousOptions& options, const Key& key) {
  std::string last_problem = "no answer";
  // A call to an address that no host has may get no answer at all, so the name is watched during one too.
  auto wait = [&, next_lookup = loop.now() + lookup_pause]() mutable {
    if (!loop.due(next_lookup)) return wait_for_news(loop, options);
    check_address(host, options);
    next_lookup = loop.now() + lookup_pause;
  };
  for (Duration pause = 2ms;; pause = std::min<Duration>(2 * pause, 500ms)) {
    Call call(loop, host, key, options.rank, 0);
    Call::Outcome outcome = Call::Outcome::pending;
    while ((outcome = call.advance()) == Call::Outcome::pending && !loop.due(options.timeout)) wait();
    switch (outcome) {
      case Call::Outcome::accepted: return std::move(call.session());
      case Call::Outcome::not_weft:
        refuse("{}: another program listens there, not rank 0; choose a free port", host.text());
      case Call::Outcome::other_version:
        refuse("{}: rank 0 speaks another version of the protocol; install the same Weft on every host", host.text());
      case Call::Outcome::other_key:
        refuse("{}: the job there has another token than rank {}; {}, and each job needs its own port", host.text(),
               options.rank, options.token_cure);
      case Call::Outcome::broken: last_problem = call.session().stream->why_broken(); break;
      case Call::Outcome::pending: break;
    }
    for (const Time again = loop.now() + pause; !loop.due(again);) wait();
    if (loop.due(options.timeout)) {
      fail("rank 0 did not join the job in time at {} ({}); check that it is started, and that no firewall is between",
           host.text(), last_problem);
    }
  }
}

/// The other ranks' part. Returns the verdict.
Notice visit(EventLoop& loop, const Endpoint& host, const RendezvousOptions& options, const Key& key, const Seat& own) {
  const Session session = reach_host(loop, host, options, key);
  const Duration patience = std::max<Duration>(options.timeout - loop.now(), 0s);
  Notice notice;
  append(notice, bytes_of(Arrival{static_cast<uint64_t>(options.size), static_cast<uint64_t>(patience / 1ms)}));
  append_seat(notice, own);
  const Envelope envelope = envelope_for(session.caller_key, notice);

  const size_t most_bytes = sizeof(Verdict) + most_reason_bytes + options.size * (sizeof(Entry) + most_card_bytes);
  NoticeReader reader;
  for (bool sent = false; !loop.due(options.timeout + time_for_verdict); wait_for_news(loop, options)) {
    sent = sent || session.stream->drain(bytes_of(envelope), notice);
    const auto state = reader.advance(*session.stream, session.listener_key, most_bytes);
    if (state == NoticeReader::State::whole) return std::move(reader.notice);
    if (state == NoticeReader::State::lost) break;
  }
  fail("rank 0 at {} was lost before all ranks had joined the job", host.text());
}

/// For a host that resolves to loopback. A machine's own name often does, but on that machine alone.
bool means_loopback(const std::string& host) {
  const bool numeric =
      host.find_first_not_of("0123456789.") == std::string::npos || host.find(':') != std::string::npos;
  return numeric || lower_case(host).find("localhost") != std::string::npos;
}

/// The one address by which this rank reaches the host, and so the one at which its peers reach it.
Endpoint listening_address(const Endpoint& host, const RendezvousOptions& options, bool alone) {
  if (alone || (host.is_loopback() && means_loopback(options.host))) return host;
  const std::optional<Endpoint> own = host.is_loopback() ? std::nullopt : host.reached_from();
  // Nothing tells which address the others use for a name that is loopback here, or for a rank 0 behind a translator.
  return own && (options.rank != 0 || own->host() == host.host()) ? own->with_port(host.port)
                                                                  : host.on_all_interfaces();
}

}  // namespace

Rendezvous::Rendezvous(const RendezvousOptions& options) {
  if (options.rank < 0 || options.rank >= options.size) {
    refuse("rank {}: a job of {} ranks has no such rank; count from 0", options.rank, options.size);
  }
  if (options.port == 0) refuse("port 0: the other ranks cannot know where rank 0 listens; choose a port");
  if (options.card.size() > most_card_bytes) fail("a rank's card holds {} bytes at most", most_card_bytes);

  const auto deadline = std::chrono::steady_clock::now() + options.timeout;
  const auto in_time_left = [&] {
    RendezvousOptions rest = options;
    rest.timeout = std::chrono::ceil<std::chrono::milliseconds>(deadline - std::chrono::steady_clock::now());
    return rest;
  };
  const bool alone = options.one_host || options.size == 1;
  while (true) {
    const Endpoint host = alone ? Endpoint::loopback(options.port) : find_host(in_time_left());
    try {
      meet(host, alone, in_time_left());
      return;
    } catch (const HostMoved&) {
      // The address that this rank listens on may change with it.
    }
  }
}

void Rendezvous::meet(const Endpoint& host, bool alone, const RendezvousOptions& options) {
  const Endpoint local = listening_address(host, options, alone);
  roster_ = std::make_unique<Roster>(options.rank, local.with_port(0));

  Ports ports{roster_->door.port(), roster_->datagrams.port()};
  if (options.forward) ports = options.forward(ports);
  const Seat own{{Endpoint::loopback(ports.tcp), ports.udp, static_cast<uint32_t>(options.card.size())}, options.card};
  const Key token_key = key_of_token(options.token);
  const Key rendezvous_key = derive(token_key, "meeting");
  const Notice notice = options.rank == 0 ? Host(roster_->loop, local, options, own).hold(rendezvous_key, options)
                                          : visit(roster_->loop, host, options, rendezvous_key, own);

  Bytes bytes = notice;
  Verdict verdict;
  const auto expect = [&](bool holds) {
    if (!holds) fail("rank 0 at {} broke the protocol: its list of ranks is cut short", host.text());
  };
  expect(take(bytes, verdict));
  if (verdict.failed) throw Error(text_of(bytes));
  roster_->job_key = derive(token_key, "job", {verdict.job});
  for (int rank = 0; rank < options.size; ++rank) {
    Seat seat;
    expect(take_seat(bytes, seat));
    // Rank 0 saw a loopback address for the ranks on its own host.
    const Endpoint tcp = seat.entry.tcp.is_loopback() ? host.with_port(seat.entry.tcp.port) : seat.entry.tcp;
    roster_->addresses.push_back({tcp, tcp.with_port(seat.entry.udp_port)});
    cards_.push_back(std::move(seat.card));
  }
}

Rendezvous::~Rendezvous() = default;

std::unique_ptr<Transport> Rendezvous::open_route(const RouteOptions& options, Doorbell& doorbell) {
  if (!roster_) fail("a rendezvous opens one route");
  return start_route(std::move(roster_), options, doorbell);
}

}  // namespace weft::net

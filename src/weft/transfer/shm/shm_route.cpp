#include "weft/transfer/shm/shm_route.h"

#include <algorithm>
#include <cstring>
#include <thread>
#include <utility>

#include "weft/base/error.h"
#include "weft/transfer/shm/copy.h"

namespace weft {
namespace {

/// Below this, waking the sender to share a copy costs more than it gains.
constexpr size_t joint_copy_bytes = 1 << 20;

size_t block_bytes_for(Policy policy) {
  return policy == Policy::latency ? 64 << 10 : policy == Policy::balanced ? 256 << 10 : 1 << 20;
}

// A ticket is a parcel's address, and means something only to the rank that gave it out.
uint64_t ticket_of(const Parcel& parcel) { return reinterpret_cast<uintptr_t>(&parcel); }
Parcel& parcel_of(uint64_t ticket) { return *reinterpret_cast<Parcel*>(ticket); }  // NOLINT(performance-no-int-to-ptr)

static_assert(sizeof(CollectiveLabel) <= Ring::inline_bytes, "an offer takes only its cell");

void mark_done(Parcel& parcel) { parcel.done.store(true, std::memory_order_release); }

void deliver_whole(Parcel& receive, const std::byte* content, uint64_t bytes) {
  TagMatcher::fit(receive, bytes);
  std::copy_n(content, bytes, receive.data);
  mark_done(receive);
}

}  // namespace

ShmRoute::ShmRoute(std::shared_ptr<const SharedFile> file, const std::vector<int>& ranks, int rank, int job_size,
                   const TransferOptions& options)
    : segment_(std::move(file), static_cast<int>(ranks.size()),
               static_cast<int>(std::ranges::find(ranks, rank) - ranks.begin()),
               Ring::memory_bytes(ring_capacity(ranks.size()))),
      options_(options),
      link_of_rank_(job_size),
      matcher_(ranks.size(), rank) {
  const int own = static_cast<int>(std::ranges::find(ranks, rank) - ranks.begin());
  const size_t capacity = ring_capacity(ranks.size());
  for (int member = 0; member < ranks.size(); ++member) {
    if (member == own) continue;
    link_of_rank_[ranks[member]] = links_.size();
    links_.push_back(
        {ranks[member], member, {segment_.ring(own, member), capacity}, {segment_.ring(member, own), capacity}});
    links_.back().unsent_notes.reserve(1024);
    links_.back().copies.reserve(1024);
  }
}

void ShmRoute::send(Parcel& parcel) {
  Link& link = link_to(parcel.peer);
  if (!link.unsent.empty() || !try_send(link, parcel)) link.unsent.push(parcel);
}

bool ShmRoute::try_send(Link& link, Parcel& parcel) {
  if (parcel.bytes <= eager_bytes) {
    const Note whole{Note::Kind::whole, parcel.tag, parcel.bytes, parcel.label.count, parcel.label.rest};
    if (!link.out.try_write(whole, parcel.data, parcel.bytes)) return false;
    mark_done(parcel);
  } else {
    const Note offer{Note::Kind::offer, parcel.tag, parcel.bytes, ticket_of(parcel), segment_.place_of(parcel.data)};
    if (!link.out.try_write(offer, &parcel.label, sizeof parcel.label)) return false;
    ++link.open;
  }
  segment_.seat(link.member).news.ring();
  return true;
}

void ShmRoute::tell(Link& link, const Note& note) {
  if (link.out.try_write(note)) return segment_.seat(link.member).news.ring();
  link.unsent_notes.push_back(note);
}

void ShmRoute::receive(Parcel& parcel) {
  Link& link = link_to(parcel.peer);
  const EarlyMessage* early = matcher_.post(link.member, parcel);
  if (early == nullptr) return;
  if (early->bytes <= eager_bytes) return deliver_whole(parcel, early->content.data(), early->bytes);
  accept_offer(link, static_cast<Post&>(parcel), {Note::Kind::offer, 0, early->bytes, early->ticket, early->place});
}

void ShmRoute::accept_offer(Link& link, Post& receive, const Note& offer) {
  TagMatcher::fit(receive, offer.bytes);
  receive.position = 0;
  const uint64_t own_place = segment_.place_of(receive.data);
  if (offer.place == 0) {
    ++link.open;
    tell(link, {Note::Kind::grant, ticket_of(receive), 0, offer.ticket, own_place});
  } else if (receive.borrows) {
    receive.view = segment_.at(offer.place);
    receive.loan = offer.ticket;
    mark_done(receive);
  } else if (own_place != 0 && offer.bytes >= joint_copy_bytes && !link.joint_pull) {
    JointCopy& joint = link.in.joint_copy();
    joint.from = offer.place;
    joint.to = own_place;
    joint.bytes = offer.bytes;
    joint.block_bytes = block_bytes_for(receive.policy);
    const uint64_t blocks = (offer.bytes + joint.block_bytes - 1) / joint.block_bytes;
    joint.unfinished.store(blocks);
    joint.unclaimed.store(blocks);
    link.joint_pull = true;
    link.copies.push_back({Copy::Kind::joint_pull, &receive, offer.ticket, offer.place});
    segment_.seat(link.member).news.ring();
  } else {
    link.copies.push_back({Copy::Kind::pull, &receive, offer.ticket, offer.place});
  }
}

void ShmRoute::give_back(Post& borrowed) {
  tell(link_to(borrowed.peer), {.kind = Note::Kind::taken, .ticket = borrowed.loan});
  segment_.note_visit(borrowed.view, borrowed.bytes);
}

void ShmRoute::handle(Link& link, const Note& note) {
  switch (note.kind) {
    case Note::Kind::whole:
    case Note::Kind::offer: {
      const bool whole = note.kind == Note::Kind::whole;
      CollectiveLabel label{note.ticket, note.place};
      if (!whole) std::memcpy(&label, link.in.content(sizeof label), sizeof label);
      if (Parcel* receive = matcher_.take_receive(link.member, note.tag, label)) {
        if (whole) return deliver_whole(*receive, link.in.content(note.bytes), note.bytes);
        return accept_offer(link, static_cast<Post&>(*receive), note);
      }
      EarlyMessage& early = matcher_.keep(link.member, note.tag, label);
      early.bytes = note.bytes;
      early.ticket = note.ticket;
      early.place = note.place;
      if (whole) std::copy_n(link.in.content(note.bytes), note.bytes, early.content.data());
      return;
    }
    case Note::Kind::grant:
      parcel_of(note.ticket).position = 0;
      link.copies.push_back(
          {note.place != 0 ? Copy::Kind::push : Copy::Kind::stream, &parcel_of(note.ticket), note.tag, note.place});
      --link.open;
      return;
    case Note::Kind::piece: {
      Parcel& receive = parcel_of(note.ticket);
      copy_block(receive.data + receive.position, link.in.content(note.bytes), note.bytes, receive.bytes);
      receive.position += note.bytes;
      if (receive.position < receive.bytes) return;
      break;
    }
    case Note::Kind::taken:
    case Note::Kind::written: break;
  }
  --link.open;
  mark_done(parcel_of(note.ticket));
}

bool ShmRoute::copy_joint_block(JointCopy& joint) {
  // The description is read after the claim, and so belongs to the copy that the block is from.
  uint64_t left = joint.unclaimed.load();
  do {
    if (left == 0) return false;
  } while (!joint.unclaimed.compare_exchange_weak(left, left - 1));
  const uint64_t start = (left - 1) * joint.block_bytes;
  const uint64_t bytes = std::min(joint.block_bytes, joint.bytes - start);
  std::byte* to = segment_.at(joint.to + start);
  const std::byte* from = segment_.at(joint.from + start);
  copy_block(to, from, bytes, joint.bytes);
  joint.unfinished.fetch_sub(1);
  segment_.note_visit(to, bytes);
  segment_.note_visit(from, bytes);
  return true;
}

/// Says whether the copy is complete.
bool ShmRoute::advance(Link& link, const Copy& copy, bool& moved) {
  Parcel& parcel = *copy.parcel;
  if (copy.kind == Copy::Kind::joint_pull) {
    moved |= copy_joint_block(link.in.joint_copy());
    link.joint_pull = link.in.joint_copy().unfinished.load() > 0;
    return !link.joint_pull;
  }
  const bool streams = copy.kind == Copy::Kind::stream;
  const uint64_t bytes =
      std::min(parcel.bytes - parcel.position, streams ? link.out.largest_content() : block_bytes_for(parcel.policy));
  std::byte* own = parcel.data + parcel.position;
  if (streams) {
    if (!link.out.try_write({Note::Kind::piece, 0, bytes, copy.ticket}, own, bytes)) return false;
    segment_.seat(link.member).news.ring();
  } else {
    std::byte* other = segment_.at(copy.place + parcel.position);
    const bool pulls = copy.kind == Copy::Kind::pull;
    copy_block(pulls ? own : other, pulls ? other : own, bytes, parcel.bytes);
    segment_.note_visit(other, bytes);
  }
  moved = true;
  parcel.position += bytes;
  return parcel.position == parcel.bytes;
}

bool ShmRoute::advance_copies(Link& link) {
  bool moved = false;
  // The newest goes first, so that a short message finds room in the ring and waits for no block of a long one.
  for (size_t index = link.copies.size(); index-- > 0;) {
    const Copy copy = link.copies[index];
    if (!advance(link, copy, moved)) continue;
    link.copies.erase(link.copies.begin() + static_cast<ptrdiff_t>(index));
    if (copy.kind != Copy::Kind::stream) {
      tell(link,
           {.kind = copy.kind == Copy::Kind::push ? Note::Kind::written : Note::Kind::taken, .ticket = copy.ticket});
    }
    mark_done(*copy.parcel);
    moved = true;
  }
  return moved;
}

bool ShmRoute::flush(Link& link) {
  bool moved = false;
  for (; !link.unsent_notes.empty() && link.out.try_write(link.unsent_notes.back()); moved = true) {
    link.unsent_notes.pop_back();
    segment_.seat(link.member).news.ring();
  }
  for (; !link.unsent.empty() && try_send(link, link.unsent.front()); moved = true) link.unsent.pop();
  return moved;
}

bool ShmRoute::waits_for(const Link& link) const {
  return matcher_.expects(link.member) || link.open > 0 || !link.unsent.empty() || !link.unsent_notes.empty() ||
         !link.copies.empty();
}

bool ShmRoute::progress(Link& link) {
  Seat& seat = segment_.seat(link.member);
  // This is read before the ring, so that what the peer did before it left counts.
  const Presence presence = seat.presence.load(std::memory_order_acquire);
  bool moved = flush(link);
  // A ring is read only while something is due from it, which holds back a peer that runs ahead.
  for (int count = 0; count < 64 && waits_for(link); ++count) {
    const Note* note = link.in.peek();
    if (note == nullptr) break;
    const bool has_content = note->kind == Note::Kind::whole || note->kind == Note::Kind::piece;
    handle(link, *note);
    if (link.in.pop(has_content ? note->bytes : 0)) seat.news.ring();
    moved = true;
  }
  if (!link.copies.empty()) moved |= advance_copies(link);
  if (link.open > 0 && copy_joint_block(link.out.joint_copy())) {
    seat.news.ring();
    moved = true;
  }
  if (!moved && presence > Presence::here) report_loss(link);
  return moved;
}

bool ShmRoute::progress() {
  bool moved = false;
  for (Link& link : links_) {
    if (waits_for(link)) moved |= progress(link);
  }
  if (const Link* lost = lost_.load(std::memory_order_acquire); lost != nullptr && !moved) report_loss(*lost);
  return moved;
}

void ShmRoute::close() {
  while (std::ranges::any_of(links_, [&](const Link& link) { return waits_for(link); })) {
    if (!progress()) std::this_thread::sleep_for(std::chrono::microseconds(100));
  }
  segment_.announce(Presence::finished);
}

void ShmRoute::set_unattended(bool unattended) {
  if (std::exchange(unattended_, unattended) != unattended) {
    segment_.own().unattended.store(unattended, std::memory_order_relaxed);
  }
}

void ShmRoute::summon_absent_peers() {
  for (const Link& link : links_) {
    Seat& seat = segment_.seat(link.member);
    if (waits_for(link) && seat.unattended.load(std::memory_order_relaxed)) seat.summons.ring();
  }
}

// Silence is counted in this rank's own beats, so a job that is stopped and continued as a whole loses nobody.
void ShmRoute::beat(std::chrono::nanoseconds since_last) {
  segment_.own().beats.fetch_add(1);
  for (Link& link : links_) {
    if (lost_.load() != nullptr) return;
    const Seat& seat = segment_.seat(link.member);
    const uint64_t beats = seat.beats.load();
    const bool silent = std::exchange(link.beats, beats) == beats;
    link.silence = silent ? link.silence + since_last : std::chrono::nanoseconds(0);
    const bool gone = silent && seat.presence.load() == Presence::here && !segment_.lives(link.member);
    const Presence presence = seat.presence.load();
    if (presence == Presence::finished) continue;
    if (!gone && presence != Presence::failed && link.silence < options_.timeout) continue;
    lost_.store(&link);
    segment_.own().news.ring();
  }
}

void ShmRoute::report_loss(const Link& link) const {
  const Seat& seat = segment_.seat(link.member);
  const Presence presence = seat.presence.load();
  if (presence == Presence::finished) fail("still waits for rank {}, which has finished early", link.rank);
  // Its words name the rank where the trouble began.
  if (presence == Presence::failed) fail("{}", seat.last_words.data());
  if (presence == Presence::here && !segment_.lives(link.member)) fail("rank {} has died", link.rank);
  fail("rank {} has shown no life for {:g} s: it is stopped or frozen", link.rank,
       std::chrono::duration<double>(options_.timeout).count());
}

}  // namespace weft

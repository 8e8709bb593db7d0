// MPI's tags are too short and its counts too small, so matching is ours. Every message starts with an envelope on
// MPI tag 0, which holds a small one whole. A large one follows in pieces, on an MPI tag that the envelope names.
#include "weft/transfer/mpi/mpi_route.h"

#include <algorithm>
#include <cstddef>
#include <thread>

#include "weft/base/error.h"
#include "weft/transfer/matcher.h"

namespace weft {
namespace {

uint32_t piece_bytes_for(Policy policy) {
  return policy == Policy::latency ? 256 << 10 : policy == Policy::balanced ? 8 << 20 : 1 << 30;
}

class MpiRoute final : public Transport {
 public:
  MpiRoute(std::shared_ptr<MpiLibrary> mpi, const std::vector<int>& peers, const TransferOptions& options)
      : mpi_(std::move(mpi)),
        ranks_(peers),
        peers_(mpi_->size()),
        timeout_(options.timeout),
        largest_tag_(mpi_->largest_tag()),
        matcher_(mpi_->size(), mpi_->rank()),
        envelopes_(new Envelope[inbox_size + outbox_size]) {
    if (!mpi_->allows_threads()) refuse("MPI: was started without support for threads; ask for MPI_THREAD_MULTIPLE");
    for (size_t slot = 0; slot < inbox_size; ++slot) listen(slot);
    for (size_t slot = outbox_size; slot-- > 0;) blank_.push_back(&envelopes_[inbox_size + slot]);
    leaving_.reserve(outbox_size);
    flights_.reserve(4096);
  }

  void send(Parcel& parcel) override {
    waiting_.push(parcel);
    dispatch();
  }

  void receive(Parcel& parcel) override {
    ++unmatched_;
    if (const EarlyMessage* early = matcher_.post(parcel.peer, parcel)) {
      accept(parcel, early->bytes, static_cast<int>(early->ticket), early->place, early->content.data());
    }
  }

  bool progress() override {
    bool moved = open_envelopes();
    moved |= advance_flights();
    std::erase_if(leaving_, [&](const Leaving& leaving) {
      if (!mpi_->test(leaving.request)) return false;
      blank_.push_back(leaving.envelope);
      if (leaving.parcel != nullptr) leaving.parcel->done.store(true, std::memory_order_release);
      moved |= leaving.parcel != nullptr;
      return true;
    });
    moved |= dispatch();
    keep_watch();
    send_heartbeats();
    return moved;
  }

  bool needs_polling() const override { return unmatched_ > 0 || !flights_.empty() || !leaving_.empty(); }

  void close() override {
    closing_ = true;
    const auto progress_until = [&](auto&& reached) {
      while (!reached()) {
        if (!progress()) std::this_thread::sleep_for(std::chrono::milliseconds(1));
      }
    };
    for (const int rank : ranks_) {
      progress_until([&] { return !blank_.empty(); });
      post(rank, {Envelope::Kind::farewell});
    }
    const auto finished = [&](int rank) { return peers_[rank].finished; };
    progress_until([&] { return leaving_.empty() && std::ranges::all_of(ranks_, finished); });
    for (const MpiLibrary::Request request : inbox_) mpi_->cancel(request);
    mpi_->finish();
  }

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr size_t inbox_size = 16;
  static constexpr size_t outbox_size = 256;

  struct Envelope {
    enum class Kind : uint32_t { message, heartbeat, farewell };
    struct Head {
      Kind kind;
      int mpi_tag;
      uint64_t tag;
      uint64_t bytes;
      CollectiveLabel label;
      /// The sender's choice.
      uint64_t piece_bytes;
    } head;
    std::array<std::byte, eager_bytes> content;
  };
  struct Leaving {
    MpiLibrary::Request request;
    Envelope* envelope;
    /// A small send. MPI moves nothing unless it is called, so the engine must stay at it until the envelope has left.
    Parcel* parcel;
  };
  /// A large message, with one piece under way.
  struct Flight {
    Parcel* parcel;
    bool sends;
    int mpi_tag;
    uint64_t piece_bytes;
    MpiLibrary::Request request = 0;
  };
  struct Peer {
    int last_tag = 0;
    bool finished = false;
    Clock::duration silence{};
  };

  void listen(size_t slot) {
    inbox_[slot] = mpi_->receive(MpiLibrary::any_rank, 0, &envelopes_[slot], sizeof(Envelope));
  }

  void post(int rank, const Envelope::Head& head, Parcel* whole = nullptr) {
    Envelope& envelope = *blank_.back();
    blank_.pop_back();
    envelope.head = head;
    const size_t length = whole == nullptr ? 0 : head.bytes;
    if (whole != nullptr) std::copy_n(whole->data, length, envelope.content.data());
    leaving_.push_back({mpi_->send(rank, 0, &envelope, static_cast<int>(sizeof head + length)), &envelope, whole});
  }

  bool dispatch() {
    bool moved = false;
    for (; !waiting_.empty() && !blank_.empty(); moved = true) {
      Parcel& parcel = waiting_.front();
      waiting_.pop();
      if (parcel.bytes <= eager_bytes) {
        post(parcel.peer, {Envelope::Kind::message, 0, parcel.tag, parcel.bytes, parcel.label}, &parcel);
        continue;
      }
      int& mpi_tag = peers_[parcel.peer].last_tag;
      mpi_tag = mpi_tag % largest_tag_ + 1;
      const uint64_t piece_bytes = piece_bytes_for(parcel.policy);
      post(parcel.peer, {Envelope::Kind::message, mpi_tag, parcel.tag, parcel.bytes, parcel.label, piece_bytes});
      parcel.position = 0;
      launch(flights_.emplace_back(Flight{&parcel, true, mpi_tag, piece_bytes}));
    }
    return moved;
  }

  void accept(Parcel& receive, uint64_t bytes, int mpi_tag, uint64_t piece_bytes, const std::byte* content) {
    --unmatched_;
    TagMatcher::fit(receive, bytes);
    if (bytes <= eager_bytes) {
      std::copy_n(content, bytes, receive.data);
      return receive.done.store(true, std::memory_order_release);
    }
    receive.position = 0;
    launch(flights_.emplace_back(Flight{&receive, false, mpi_tag, piece_bytes}));
  }

  void launch(Flight& flight) {
    Parcel& parcel = *flight.parcel;
    std::byte* data = parcel.data + parcel.position;
    const auto bytes = static_cast<int>(std::min(flight.piece_bytes, parcel.bytes - parcel.position));
    flight.request = flight.sends ? mpi_->send(parcel.peer, flight.mpi_tag, data, bytes)
                                  : mpi_->receive(parcel.peer, flight.mpi_tag, data, bytes);
    parcel.position += bytes;
  }

  bool advance_flights() {
    bool moved = false;
    for (Flight& flight : flights_) {
      if (!mpi_->test(flight.request)) continue;
      moved = true;
      peers_[flight.parcel->peer].silence = {};
      if (flight.parcel->position < flight.parcel->bytes) {
        launch(flight);
      } else {
        std::exchange(flight.parcel, nullptr)->done.store(true, std::memory_order_release);
      }
    }
    if (moved) std::erase_if(flights_, [](const Flight& flight) { return flight.parcel == nullptr; });
    return moved;
  }

  /// MPI fills the inbox in the order in which its slots were offered, so each peer's order is kept.
  bool open_envelopes() {
    for (size_t count = 0; count < inbox_size; ++count) {
      const std::optional<MpiLibrary::Status> status = mpi_->test(inbox_[next_slot_]);
      if (!status) return count > 0;
      const auto& [head, content] = envelopes_[next_slot_];
      peers_[status->source].silence = {};
      peers_[status->source].finished |= head.kind == Envelope::Kind::farewell;
      if (head.kind == Envelope::Kind::message) deliver(status->source, head, content.data());
      listen(next_slot_);
      next_slot_ = (next_slot_ + 1) % inbox_size;
    }
    return true;
  }

  void deliver(int rank, const Envelope::Head& head, const std::byte* content) {
    if (Parcel* receive = matcher_.take_receive(rank, head.tag, head.label))
      return accept(*receive, head.bytes, head.mpi_tag, head.piece_bytes, content);
    EarlyMessage& early = matcher_.keep(rank, head.tag, head.label);
    early.bytes = head.bytes;
    early.ticket = head.mpi_tag;
    early.place = head.piece_bytes;
    if (head.bytes <= eager_bytes) std::copy_n(content, head.bytes, early.content.data());
  }

  /// A launcher ends the job when a rank dies, but would wait for ever for one that freezes.
  void keep_watch() {
    const Clock::duration interval = std::min<Clock::duration>(timeout_ / 4, std::chrono::seconds(5));
    const Clock::time_point now = Clock::now();
    if (now - watched_at_ < interval) return;
    // Time in which this rank was stopped itself does not count.
    const Clock::duration passed = std::min(now - std::exchange(watched_at_, now), 2 * interval);
    for (const int rank : ranks_) {
      Peer& peer = peers_[rank];
      const Clock::duration silence = std::exchange(peer.silence, peer.silence + passed);
      if (peer.finished) {
        const auto is_with_peer = [&](const Flight& flight) { return flight.parcel->peer == rank; };
        if (matcher_.expects(rank) || (silence >= timeout_ && std::ranges::any_of(flights_, is_with_peer))) {
          fail("still waits for rank {}, which has finished early", rank);
        }
      } else if (silence >= timeout_) {
        fail("rank {} has shown no life for {:g} s: it is dead, frozen or cut off", rank,
             std::chrono::duration<double>(timeout_).count());
      }
    }
    beats_due_ = ranks_.size();
  }

  void send_heartbeats() {
    for (; beats_due_ > 0 && !closing_ && !blank_.empty(); --beats_due_) {
      post(ranks_[beats_due_ - 1], {Envelope::Kind::heartbeat});
    }
  }

  std::shared_ptr<MpiLibrary> mpi_;
  std::vector<int> ranks_;
  /// By rank.
  std::vector<Peer> peers_;
  Clock::duration timeout_;
  int largest_tag_;
  TagMatcher matcher_;
  size_t unmatched_ = 0;

  std::unique_ptr<Envelope[]> envelopes_;
  std::array<MpiLibrary::Request, inbox_size> inbox_{};
  size_t next_slot_ = 0;
  std::vector<Envelope*> blank_;
  std::vector<Leaving> leaving_;
  /// Sends that wait for a blank envelope.
  Chain<Parcel> waiting_;
  std::vector<Flight> flights_;

  Clock::time_point watched_at_ = Clock::now();
  size_t beats_due_ = 0;
  bool closing_ = false;
};

}  // namespace

std::unique_ptr<Transport> open_mpi_route(std::shared_ptr<MpiLibrary> mpi, const std::vector<int>& peers,
                                          const TransferOptions& options) {
  return std::make_unique<MpiRoute>(std::move(mpi), peers, options);
}

}  // namespace weft

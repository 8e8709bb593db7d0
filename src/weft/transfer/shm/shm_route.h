// The route between the ranks of one host. A small message goes through a ring. A large one is offered, and then copied
// once by whichever end can reach the other's buffer, or by both. Only between two private buffers does it take the
// ring.
#pragma once

#include <chrono>
#include <vector>

#include "weft/transfer/matcher.h"
#include "weft/transfer/post.h"
#include "weft/transfer/shm/ring.h"
#include "weft/transfer/shm/segment.h"

namespace weft {

/// Its parcels are all Posts.
class ShmRoute final : public Transport {
 public:
  /// `ranks` are those of the host, this one included.
  ShmRoute(std::shared_ptr<const SharedFile> file, const std::vector<int>& ranks, int rank, int job_size,
           const TransferOptions& options);

  void send(Parcel& parcel) override;
  void receive(Parcel& parcel) override;
  bool progress() override;
  void close() override;
  void give_back(Post& borrowed);

  Segment& segment() { return segment_; }
  void set_unattended(bool unattended);
  /// Wakes the engines of the busy peers that this rank waits for.
  void summon_absent_peers();
  /// Shows that this rank lives, and sees whether the others do. It may be called during any other call.
  void beat(std::chrono::nanoseconds since_last);

 private:
  /// A copy that goes a block at a time, so that other messages pass it.
  struct Copy {
    enum class Kind : uint8_t { pull, joint_pull, push, stream };
    Kind kind;
    Parcel* parcel;
    /// The other end's parcel and buffer.
    uint64_t ticket;
    uint64_t place;
  };

  struct Link {
    int rank;
    int member;
    Ring out;
    Ring in;
    /// What found the ring full.
    Chain<Parcel> unsent;
    std::vector<Note> unsent_notes;
    std::vector<Copy> copies;
    /// Offers and grants that await the peer's answer.
    int open = 0;
    bool joint_pull = false;
    // For `beat` alone.
    uint64_t beats = 0;
    std::chrono::nanoseconds silence{};
  };

  Link& link_to(int rank) { return links_[link_of_rank_[rank]]; }
  bool waits_for(const Link& link) const;
  bool progress(Link& link);
  bool try_send(Link& link, Parcel& parcel);
  void tell(Link& link, const Note& note);
  bool flush(Link& link);
  void handle(Link& link, const Note& note);
  void accept_offer(Link& link, Post& receive, const Note& offer);
  bool advance_copies(Link& link);
  bool advance(Link& link, const Copy& copy, bool& moved);
  bool copy_joint_block(JointCopy& joint);
  [[noreturn]] void report_loss(const Link& link) const;

  Segment segment_;
  TransferOptions options_;
  std::vector<Link> links_;
  std::vector<size_t> link_of_rank_;
  TagMatcher matcher_;
  bool unattended_ = false;
  std::atomic<const Link*> lost_ = nullptr;
};

}  // namespace weft

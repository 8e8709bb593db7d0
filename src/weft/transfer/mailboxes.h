// One-sided messages between processes of one host. A sender leaves its message in shared memory and goes on; the
// receiver takes it when it needs it.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace weft {

/// Holds one message at a time, from one sender for one receiver.
class Mailbox {
 public:
  /// Waits until the last message has been taken, lets `fill` write the next one, and leaves it under a tag above 0.
  template <typename Fill>
  void post(uint32_t tag, Fill fill) const {
    await(0);
    fill(content_);
    announce(tag);
  }

  /// Waits for the message with this tag, and lets `read` copy it out.
  template <typename Read>
  void take(uint32_t tag, Read read) const {
    await(tag);
    read(std::span<const std::byte>(content_));
    announce(0);
  }

 private:
  friend class Mailboxes;
  Mailbox(std::atomic<uint32_t>* tag, std::span<std::byte> content) : tag_(tag), content_(content) {}
  void await(uint32_t tag) const;
  void announce(uint32_t tag) const;

  std::atomic<uint32_t>* tag_;
  std::span<std::byte> content_;
};

/// Several sets of mailboxes of the same sizes. Make them before forking the ranks.
class Mailboxes {
 public:
  Mailboxes(std::span<const size_t> sizes, int sets);
  Mailboxes(const Mailboxes&) = delete;
  Mailboxes& operator=(const Mailboxes&) = delete;
  ~Mailboxes();

  Mailbox at(int set, int index) const;

 private:
  std::vector<size_t> sizes_;
  /// Within a set; the last is the size of a set.
  std::vector<size_t> starts_ = {0};
  size_t mapped_bytes_;
  std::byte* memory_ = nullptr;
};

}  // namespace weft

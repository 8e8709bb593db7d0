#pragma once

#include <span>

#include "weft/transfer/engine.h"

namespace weft {

/// One send or one receive.
class Transmission final : public Operation {
 public:
  explicit Transmission(Engine& engine) : Operation(engine) {}
  ~Transmission() override { settle(); }

  void send(int peer, uint64_t tag, std::span<const std::byte> data, bool urgent = false) {
    start(peer, tag, {const_cast<std::byte*>(data.data()), data.size()}, true, urgent);
  }
  void receive(int peer, uint64_t tag, std::span<std::byte> room) { start(peer, tag, room, false, false); }

  uint64_t received_bytes() const override { return sends_ ? 0 : post_.bytes; }

 private:
  void start(int peer, uint64_t tag, std::span<std::byte> data, bool sends, bool urgent) {
    check_idle();
    engine_.check_peer(peer);
    post_.address(peer, tag, data);
    post_.urgent = urgent;
    sends_ = sends;
    engine_.start(*this);
  }

  void begin() override { sends_ ? engine_.send(post_) : engine_.receive(post_); }

  bool advance() override {
    if (!engine_.collect(post_)) return false;
    finish();
    return true;
  }

  Post post_;
  bool sends_ = false;
};

}  // namespace weft

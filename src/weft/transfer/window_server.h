// One-sided access over messages. A client sends an order that lists stretches of the window, and the server, which
// the engine drives, posts the matching sends or receives.
#pragma once

#include <array>
#include <deque>
#include <memory>
#include <vector>

#include "weft/transfer/engine.h"
#include "weft/transfer/window.h"

namespace weft {

struct WindowOrder {
  enum class Kind : uint32_t { read, write, farewell };
  static constexpr size_t most_stretches = 64;

  Kind kind = Kind::farewell;
  uint32_t count = 0;
  bool wants_receipt = false;
  bool notifies = false;
  uint64_t notification = 0;
  /// Offset and length. Only `count` of them travel.
  std::array<std::array<uint64_t, 2>, most_stretches> stretches{};

  size_t length() const { return offsetof(WindowOrder, stretches) + count * sizeof stretches[0]; }
};

enum class WindowChannel : uint8_t { orders, written, read, receipts };

/// Runs until every peer has said farewell.
class WindowServer final : public Operation {
 public:
  WindowServer(Engine& engine, std::span<std::byte> memory);
  ~WindowServer() override { settle(); }

  uint64_t tag(WindowChannel channel) const {
    return make_tag(TagSpace::window, serial_, static_cast<uint32_t>(channel));
  }
  /// Under the engine's lock. Throws if none can come any more.
  std::optional<Notification> take_notification();

 private:
  struct Client {
    enum class State : uint8_t { listening, moving, confirming, gone };
    State state = State::gone;
    WindowOrder order;
    Post control;
    std::array<Post, WindowOrder::most_stretches> data;
    size_t collected = 0;
  };

  void begin() override;
  bool advance() override;
  bool serve(int peer, Client& client);
  void listen(int peer, Client& client);
  void post_stretches(int peer, Client& client);

  std::span<std::byte> memory_;
  uint64_t serial_;
  std::vector<Client> clients_;
  int clients_left_;
  std::deque<Notification> notifications_;
};

}  // namespace weft

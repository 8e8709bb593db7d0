#include "weft/transfer/window.h"

#include <exception>

#include "weft/transfer/gather.h"
#include "weft/transfer/shm/copy.h"
#include "weft/transfer/window_server.h"

namespace weft {
namespace {

/// A client's messages for one batch.
class WindowAccess final : public Operation {
 public:
  WindowAccess(Engine& engine, const WindowServer& server, int peer)
      : Operation(engine), server_(server), peer_(peer) {}
  ~WindowAccess() override { settle(); }

  WindowOrder& add_order(WindowOrder::Kind kind) { return orders_.emplace_back(WindowOrder{kind}); }

  void add(WindowChannel channel, std::span<std::byte> data) {
    Post& post = posts_.emplace_back();
    post.address(peer_, server_.tag(channel), data);
    post.is_send = channel == WindowChannel::written;
  }

  /// A copy between mapped memories, which comes before any message.
  void add_copy(std::byte* to, const std::byte* from, size_t bytes) { copies_.push_back({to, from, bytes}); }

  void start() {
    for (auto order = orders_.rbegin(); order != orders_.rend(); ++order) {
      Post& post = posts_.emplace_front();
      post.address(peer_, server_.tag(WindowChannel::orders), {reinterpret_cast<std::byte*>(&*order), order->length()});
      post.is_send = post.urgent = true;
    }
    engine_.start(*this);
  }

 private:
  struct DirectCopy {
    std::byte* to;
    const std::byte* from;
    size_t bytes;
  };

  void begin() override {
    for (const auto& [to, from, bytes] : copies_) {
      for (size_t at = 0; at < bytes; at += Segment::huge_page_bytes) {
        const size_t block = std::min(bytes - at, Segment::huge_page_bytes);
        copy_block(to + at, from + at, block, bytes);
        for (const std::byte* end : {const_cast<const std::byte*>(to), from})
          engine_.segment()->note_visit(end + at, block);
      }
    }
    for (Post& post : posts_) post.is_send ? engine_.send(post) : engine_.receive(post);
  }

  bool advance() override {
    const size_t before = collected_;
    while (collected_ < posts_.size() && engine_.collect(posts_[collected_])) ++collected_;
    if (collected_ == posts_.size()) finish();
    return collected_ != before;
  }

  const WindowServer& server_;
  int peer_;
  std::vector<DirectCopy> copies_;
  std::deque<WindowOrder> orders_;
  std::deque<Post> posts_;
  size_t collected_ = 0;
};

class NotificationWait final : public Operation {
 public:
  NotificationWait(Engine& engine, WindowServer& server) : Operation(engine), server_(server) {}

  std::optional<Notification> notification;

 private:
  void begin() override {}
  bool advance() override {
    notification = server_.take_notification();
    if (notification) finish();
    return notification.has_value();
  }

  WindowServer& server_;
};

}  // namespace

Window::Window(Communicator& communicator, std::span<std::byte> memory)
    : communicator_(communicator), server_(std::make_unique<WindowServer>(communicator.engine(), memory)) {
  const Segment* segment = communicator.engine().segment();
  peers_ =
      gather_values(Exposed{memory.size(), segment == nullptr ? 0 : segment->place_of(memory.data())}, communicator);
  communicator.engine().start(*server_);
}

Window::~Window() {
  if (std::uncaught_exceptions() > 0) return;
  try {
    for (int peer = 0; peer < communicator_.size(); ++peer) {
      if (peer == communicator_.rank()) continue;
      WindowAccess farewell(communicator_.engine(), *server_, peer);
      farewell.add_order(WindowOrder::Kind::farewell);
      farewell.start();
    }
  } catch (const Error&) {
    // The engine keeps the error for its next call.
  }
}

std::byte* Window::mapping_of(int peer) const {
  Engine& engine = communicator_.engine();
  engine.check_peer(peer);
  const bool mapped = peers_[peer].place != 0 && engine.route_to(peer) == Route::shm;
  return mapped ? engine.segment()->at(peers_[peer].place) : nullptr;
}

std::span<const std::byte> Window::view(int peer) const {
  const std::byte* mapping = mapping_of(peer);
  return {mapping, mapping == nullptr ? 0 : size_at(peer)};
}

Request Window::write(int peer, std::span<const Stretch> batch, std::optional<uint64_t> notification) {
  return access(peer, batch, notification, true);
}

Request Window::read(int peer, std::span<const Stretch> batch, std::optional<uint64_t> notification) {
  return access(peer, batch, notification, false);
}

Request Window::access(int peer, std::span<const Stretch> batch, std::optional<uint64_t> notification, bool writes) {
  std::byte* const mapping = mapping_of(peer);
  const WindowOrder::Kind kind = writes ? WindowOrder::Kind::write : WindowOrder::Kind::read;
  auto access = std::make_shared<WindowAccess>(communicator_.engine(), *server_, peer);
  WindowOrder* order = nullptr;
  for (const auto& [local, offset] : batch) {
    if (offset > size_at(peer) || local.size() > size_at(peer) - offset) {
      fail("{} bytes at {} lie outside rank {}'s window of {}", local.size(), offset, peer, size_at(peer));
    }
    if (mapping != nullptr) {
      std::byte* remote = mapping + offset;
      access->add_copy(writes ? remote : local.data(), writes ? local.data() : remote, local.size());
      continue;
    }
    if (order == nullptr || order->count == WindowOrder::most_stretches) order = &access->add_order(kind);
    order->stretches[order->count++] = {offset, local.size()};
    access->add(writes ? WindowChannel::written : WindowChannel::read, local);
  }
  if (order != nullptr && writes) {
    order->wants_receipt = true;
    access->add(WindowChannel::receipts, {});
  }
  if (notification) {
    if (order == nullptr) order = &access->add_order(kind);
    order->notifies = true;
    order->notification = *notification;
  }
  access->start();
  return Request(std::move(access));
}

Notification Window::await_notification() {
  NotificationWait wait(communicator_.engine(), *server_);
  communicator_.engine().run(wait);
  return *wait.notification;
}

}  // namespace weft

#include "weft/transfer/window_server.h"

namespace weft {

// No rank is its own peer, so its own serial is free to number the windows.
WindowServer::WindowServer(Engine& engine, std::span<std::byte> memory)
    : Operation(engine),
      memory_(memory),
      serial_(engine.next_serial(engine.rank())),
      clients_(engine.size()),
      clients_left_(engine.size() - 1) {}

void WindowServer::begin() {
  for (int peer = 0; peer < engine_.size(); ++peer) {
    if (peer != engine_.rank()) listen(peer, clients_[peer]);
  }
}

bool WindowServer::advance() {
  bool moved = false;
  for (int peer = 0; peer < engine_.size(); ++peer) moved |= serve(peer, clients_[peer]);
  if (clients_left_ == 0) finish();
  return moved;
}

void WindowServer::listen(int peer, Client& client) {
  client.state = Client::State::listening;
  client.control.address(peer, tag(WindowChannel::orders), std::as_writable_bytes(std::span(&client.order, 1)));
  engine_.receive(client.control);
}

void WindowServer::post_stretches(int peer, Client& client) {
  const WindowOrder& order = client.order;
  const bool writes = order.kind == WindowOrder::Kind::write;
  if (order.count > WindowOrder::most_stretches) fail("rank {} sent a malformed order to a window", peer);
  for (size_t i = 0; i < order.count; ++i) {
    const auto [offset, bytes] = order.stretches[i];
    if (offset > memory_.size() || bytes > memory_.size() - offset) fail("rank {} reached outside a window", peer);
    Post& post = client.data[i];
    post.address(peer, tag(writes ? WindowChannel::written : WindowChannel::read), memory_.subspan(offset, bytes));
    writes ? engine_.receive(post) : engine_.send(post);
  }
  client.collected = 0;
  client.state = Client::State::moving;
}

bool WindowServer::serve(int peer, Client& client) {
  if (client.state == Client::State::gone) return false;
  if (client.state != Client::State::moving) {
    if (!engine_.collect(client.control)) return false;
    if (client.state == Client::State::confirming) {
      listen(peer, client);
    } else if (client.order.kind == WindowOrder::Kind::farewell) {
      client.state = Client::State::gone;
      --clients_left_;
    } else {
      post_stretches(peer, client);
    }
    return true;
  }
  for (; client.collected < client.order.count; ++client.collected) {
    if (!engine_.collect(client.data[client.collected])) return false;
  }
  if (client.order.notifies) notifications_.push_back({peer, client.order.notification});
  if (client.order.wants_receipt) {
    client.state = Client::State::confirming;
    client.control.address(peer, tag(WindowChannel::receipts), {});
    engine_.send(client.control);
  } else {
    listen(peer, client);
  }
  return true;
}

std::optional<Notification> WindowServer::take_notification() {
  if (notifications_.empty() && clients_left_ == 0) fail("waits for a notification, but no peer has its window open");
  if (notifications_.empty()) return std::nullopt;
  const Notification oldest = notifications_.front();
  notifications_.pop_front();
  return oldest;
}

}  // namespace weft

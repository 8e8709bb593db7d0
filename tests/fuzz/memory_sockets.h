// memory_sockets.cpp takes the place of net/sockets.cpp, so the protocol's own code runs with no network and no clock.
#pragma once

#include <functional>

namespace weft::net {

/// What the other end does whenever an EventLoop waits. Each wait takes a second of the loop's time.
std::function<void()>& while_waiting();

}  // namespace weft::net

#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include "weft/base/error.h"
#include "weft/transfer/net/net.h"

namespace weft::net {

// A socket that is bound and does not listen lets only those share its port that ask to.
ReservedPort::ReservedPort() : descriptor_(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)) {
  const int on = 1;
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  socklen_t size = sizeof address;
  if (descriptor_ < 0 || bind(descriptor_, reinterpret_cast<sockaddr*>(&address), size) != 0 ||
      setsockopt(descriptor_, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) != 0 ||
      getsockname(descriptor_, reinterpret_cast<sockaddr*>(&address), &size) != 0) {
    const std::string reason = system_reason();
    if (descriptor_ >= 0) close(descriptor_);
    fail("cannot reserve a port on loopback: {}", reason);
  }
  number_ = ntohs(address.sin_port);
}

ReservedPort::~ReservedPort() { close(descriptor_); }

}  // namespace weft::net

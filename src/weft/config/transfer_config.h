#pragma once

#include <optional>
#include <string>

#include "weft/config/option.h"
#include "weft/transfer/options.h"

namespace weft {

/// The options of every command that runs several ranks.
struct TransferConfig {
  std::string transport = "auto";
  std::string policy = "auto";
  double peer_timeout = 60;
  /// No options: joining the job finds them out. The time is that of a byte between tensor ranks.
  bool spans_hosts = false;
  std::optional<double> tp_byte_s;

  Options rows();
  TransferOptions options() const;
};

}  // namespace weft

#pragma once

#include <string>

#include "weft/train/option.h"
#include "weft/transfer/options.h"

namespace weft {

/// The options of every command that runs several ranks.
struct TransferConfig {
  std::string transport = "auto";
  std::string policy = "balanced";
  double peer_timeout = 60;
  /// No option: joining the job finds it out.
  bool spans_hosts = false;

  Options rows();
  TransferOptions options() const;
};

}  // namespace weft

// From a command line of Megatron-LM's pretrain_gpt.py to a run of Weft's. docs/megatron.md describes it.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "weft/config/train_config.h"

namespace weft {

struct MegatronRun {
  TrainConfig config;
  /// On flags that were passed over, or that mean something a little different here.
  std::vector<std::string> notes;
  /// The config.json that the flags describe.
  std::string model;
  /// What gives the same `config` to `weft train`.
  std::string run_file;
};

/// `ranks` is the size of the job. Without it, the job is the smallest that the flags allow.
MegatronRun translate_megatron(std::span<const std::string> words, std::optional<int64_t> ranks);

}  // namespace weft

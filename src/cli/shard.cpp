#include "weft/stablehlo/shard.h"

#include <fmt/core.h>

#include "command.h"

namespace weft {

Command shard_command() {
  struct ShardConfig {
    std::string file;
    std::string strategy = "shardy";
    std::string emit = "comments";
  };
  const auto config = std::make_shared<ShardConfig>();
  const Options options = {
      {.name = "file",
       .placeholder = "FILE.mlir",
       .target = &config->file,
       .help = "StableHLO text with `sdy` annotations.",
       .required = true,
       .positional = true},
      {.name = "strategy",
       .placeholder = "NAME",
       .target = &config->strategy,
       .help = "Settle conflicts as Shardy does, or by the bytes that they would move.",
       .choices = {"shardy", "bytes"}},
      {.name = "emit",
       .placeholder = "FORM",
       .target = &config->emit,
       .help =
           "Print the program with its shardings in comments, with them as `sdy` attributes, or as one device runs it.",
       .choices = {"comments", "mlir", "partitioned"}},
  };
  const auto run = [config](bool json) {
    const Strategy strategy = config->strategy == "bytes" ? Strategy::bytes : Strategy::shardy;
    const Emit program = config->emit == "mlir" ? Emit::mlir : Emit::partitioned;
    fmt::print("{}",
               shard_stablehlo(config->file, strategy, json, config->emit == "comments" ? Emit::comments : program));
  };
  return {"shard", "Propagate shardings through a StableHLO program, and list its collectives.", options, run};
}

}  // namespace weft

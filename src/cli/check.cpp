#include "weft/commands/check.h"

#include <nlohmann/json.hpp>

#include "command.h"
#include "weft/base/error.h"

namespace weft {
namespace {

Json difference_json(const Difference& difference) {
  return {{"step", difference.step}, {"name", difference.name}, {"error", difference.error}};
}

}  // namespace

Command check_command() {
  const auto config = std::make_shared<TrainConfig>();
  // In bf16 each layout rounds at other places, which would hide small faults.
  config->precision = "fp32";
  Options options = train_options(*config);
  make_optional(options, "data");
  const auto run = [config](bool json) {
    const auto [tolerance, compared, largest, first] = check_layout(*config);
    if (json) {
      fmt::print("{}\n", dump_json({{"same", !first},
                                    {"compared", compared},
                                    {"largest", difference_json(largest)},
                                    {"first_difference", first ? difference_json(*first) : Json()}}));
    }
    if (first && config->exact) {
      fail(
          "step {}: {} is the first whose bits differ from one rank's, by {:.1e}, which under --exact is a fault in "
          "Weft; please report it",
          first->step, first->name, first->error);
    }
    if (first) {
      fail("step {}: {} differs from one rank's by {:.1e}, and more than {:.0e} is a fault in Weft; please report it",
           first->step, first->name, first->error, tolerance.relative);
    }
    if (json) return;
    if (config->exact) return fmt::print("the same bits as one rank in {} comparisons\n", compared);
    fmt::print("same as one rank in {} comparisons; the largest difference is {:.1e}, for {} at step {}\n", compared,
               largest.error, largest.name, largest.step);
  };
  return {
      "check",
      "Train two steps under a layout and on one rank, and compare every gradient. It uses an optimizer of its own, "
      "random tokens if there is no --data, and writes no run.",
      options, run, true};
}

}  // namespace weft

#include <fmt/ranges.h>

#include <nlohmann/json.hpp>

#include "weft/base/text.h"
#include "weft/commands/explain.h"
#include "weft/train/job/prediction.h"

namespace weft {
namespace {

std::string text_of(const Json& field) { return field.get<std::string>(); }
std::string join_words(const Json& words, std::string_view separator) {
  return fmt::format("{}", fmt::join(words.get<std::vector<std::string>>(), separator));
}

std::string tensor_text(const Json& tensor) {
  std::vector<std::string> dims;
  for (size_t dim = 0; dim < tensor["shape"].size(); ++dim) {
    const std::string name = tensor["dims"].empty() ? "" : text_of(tensor["dims"][dim]);
    dims.push_back(name + (name.empty() ? "" : " ") + tensor["shape"][dim].dump());
  }
  std::string text =
      fmt::format("  {} [{}]: {}\n", text_of(tensor["name"]), fmt::join(dims, ", "), text_of(tensor["sharding"]));
  for (const Json& origin : tensor["origins"]) {
    const std::string way =
        origin["through"].empty() ? "" : fmt::format("from {} <- ", join_words(origin["through"], " <- "));
    text += fmt::format("      {} on dimension {}: {}{}\n", text_of(origin["axis"]), origin["dim"].dump(), way,
                        text_of(origin["annotation"]));
  }
  if (!tensor.contains("stored")) return text;
  return text + fmt::format("      --zero: optimizer {}, gradient {}, stored {}\n", text_of(tensor["optimizer"]),
                            text_of(tensor["gradient"]), text_of(tensor["stored"]));
}

std::string recompute_text(const Json& rows) {
  std::string text = rows.empty() ? "  nothing\n" : "";
  for (const Json& row : rows) {
    const Json& layers = row["layers"];
    const std::string last = layers.size() > 1 ? " to " + text_of(layers.back()) : "";
    text += fmt::format("  {}{}: {} less for each layer and micro-batch\n      {}\n", text_of(layers.front()), last,
                        format_bytes(row["freed_bytes"]), join_words(row["ops"], ", "));
  }
  return text;
}

std::string collectives_text(const Json& collectives) {
  if (collectives.empty()) return "  none\n";
  std::string text;
  std::map<int, uint64_t> totals;
  uint64_t most = 0;
  for (const Json& row : collectives) {
    most = std::max(most, totals[row["pipeline_rank"]] += row["bytes"].get<uint64_t>() * row["count"].get<uint64_t>());
    text += fmt::format("  {:14} {:>6} x {:>10}  {} over {}: {}\n", text_of(row["block"]), row["count"].dump(),
                        format_bytes(row["bytes"]), text_of(row["kind"]), join_words(row["axes"], ", "),
                        text_of(row["cause"]));
    if (!row["hidden_behind"].empty())
      text += fmt::format("{:40}behind {}\n", "", join_words(row["hidden_behind"], ", "));
  }
  return text + fmt::format("  {} from the busiest rank\n", format_bytes(most));
}

}  // namespace

std::string explanation_text(const Json& explanation) {
  std::string text = explanation["mesh"].empty() ? "Mesh\n  one rank\n" : "Mesh\n";
  for (const auto& axis : explanation["mesh"].items())
    text += fmt::format("  {} = {}\n", axis.key(), axis.value().dump());
  if (const Json& machine = explanation["machine"]; !machine.is_null()) {
    text += fmt::format(
        "\nMachine\n  {}{}\n  a rank may take {}, and a step takes {} (simulated, ±{:.0f}%)\n",
        text_of(machine["name"]), machine["has_back_end"] == true ? "" : ", for which Weft has no back end",
        format_bytes(machine["limit_bytes"]), short_duration(machine["step_s"]), 100 * machine["error"].get<double>());
  }
  text += fmt::format("\nMemory of the fullest rank, in {}\n", text_of(explanation["precision"]));
  for (const auto& kind : explanation["memory"].items()) {
    text += fmt::format("  {:12}{:>11}\n", kind.key(), format_bytes(kind.value()));
  }
  text += "\nRecomputed\n" + recompute_text(explanation["recompute"]) + "\nShardings\n";
  for (const Json& tensor : explanation["tensors"]) text += tensor_text(tensor);
  text += "\nCollectives of a step, with the bytes that a rank sends\n" + collectives_text(explanation["collectives"]);
  const Json& schedule = explanation["schedule"];
  text += fmt::format("\nSchedule\n  micro-batches: {}, of up to {} samples a rank\n", schedule["micro_batches"].dump(),
                      schedule["micro_batch"].dump());
  if (schedule["cut"].size() > 1) {
    text +=
        fmt::format("  {}, with {} layers on its stages; idle {:.1f}% (simulated)\n", text_of(schedule["pipeline"]),
                    fmt::join(schedule["cut"].get<std::vector<int>>(), " + "), 100 * schedule["bubble"].get<double>());
    if (const std::vector<int> cut = schedule["teacher_cut"]; !cut.empty())
      text += fmt::format("  the teacher has {} layers on them\n", fmt::join(cut, " + "));
  }
  if (!explanation["warnings"].empty())
    text += fmt::format("\nWarnings\n  {}\n", join_words(explanation["warnings"], "\n  "));
  return text;
}

}  // namespace weft

#include <fmt/ranges.h>

#include <nlohmann/json.hpp>

#include "weft/base/text.h"
#include "weft/train/explain.h"

namespace weft {
namespace {

std::string text_of(const Json& field) { return field.get<std::string>(); }
std::string joined(const Json& words, std::string_view separator) {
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
        origin["through"].empty() ? "" : fmt::format("from {} <- ", joined(origin["through"], " <- "));
    text += fmt::format("      {} on dimension {}: {}{}\n", text_of(origin["axis"]), origin["dim"].dump(), way,
                        text_of(origin["annotation"]));
  }
  if (!tensor.contains("stored")) return text;
  return text + fmt::format("      --zero: optimizer {}, gradient {}, stored {}\n", text_of(tensor["optimizer"]),
                            text_of(tensor["gradient"]), text_of(tensor["stored"]));
}

std::string collectives_text(const Json& collectives) {
  if (collectives.empty()) return "  none\n";
  std::string text;
  uint64_t total = 0;
  for (const Json& row : collectives) {
    total += row["bytes"].get<uint64_t>() * row["count"].get<uint64_t>();
    text +=
        fmt::format("  {:11} {:>6} x {:>10}  {} over {}: {}\n", text_of(row["block"]), row["count"].dump(),
                    format_bytes(row["bytes"]), text_of(row["kind"]), joined(row["axes"], ", "), text_of(row["cause"]));
  }
  return text + fmt::format("  {} in all\n", format_bytes(total));
}

}  // namespace

std::string explanation_text(const Json& explanation) {
  std::string text = explanation["mesh"].empty() ? "Mesh\n  one rank\n" : "Mesh\n";
  for (const auto& axis : explanation["mesh"].items())
    text += fmt::format("  {} = {}\n", axis.key(), axis.value().dump());
  text += "\nMemory of the fullest rank\n";
  for (const auto& kind : explanation["memory"].items()) {
    text += fmt::format("  {:12}{:>11}\n", kind.key(), format_bytes(kind.value()));
  }
  text += "\nShardings\n";
  for (const Json& tensor : explanation["tensors"]) text += tensor_text(tensor);
  text += "\nCollectives of a step, with the bytes that a rank sends\n" + collectives_text(explanation["collectives"]);
  text += "\nSchedule\n";
  for (const Json& call : explanation["schedule"]) {
    const std::string samples = call.contains("samples") ? fmt::format(" of {} samples", call["samples"].dump()) : "";
    text += fmt::format("  {} x {}{}\n", call["count"].dump(), text_of(call["block"]), samples);
  }
  if (!explanation["warnings"].empty())
    text += fmt::format("\nWarnings\n  {}\n", joined(explanation["warnings"], "\n  "));
  return text;
}

}  // namespace weft

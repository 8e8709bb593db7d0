#include "weft/stablehlo/shard.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "weft/base/json.h"
#include "weft/base/text.h"
#include "weft/stablehlo/annotate.h"
#include "weft/stablehlo/partition.h"
#include "weft/stablehlo/settle.h"
#include "weft/stablehlo/solve.h"

namespace weft::stablehlo {
namespace {

/// A value of the text. One in a function with several calls, or a constant with several uses, can have several
/// shardings.
struct NamedValue {
  const Declaration* declaration;
  std::vector<Sharding> shardings;
};

struct Findings {
  Mesh mesh;
  std::vector<NamedValue> values;  // in the order of the text
  std::vector<PlannedCollective> collectives;

  int64_t total_bytes() const {
    double total = 0;
    for (const PlannedCollective& each : collectives)
      total += static_cast<double>(each.bytes) * static_cast<double>(each.runs.count);
    return static_cast<int64_t>(std::min(total, static_cast<double>(Runs::most)));
  }
};

std::vector<NamedValue> named_values(const FlatProgram& program, const std::vector<Sharding>& shardings) {
  std::map<std::tuple<int, int, size_t, std::string_view>, NamedValue> by_place;
  for (size_t id = 0; id < shardings.size(); ++id) {
    const Declaration* declaration = program.values[id].declaration;
    if (declaration == nullptr) continue;
    const std::string& name = declaration->name;
    NamedValue& value = by_place[{declaration->place->line, declaration->place->column, name.size(), name}];
    value.declaration = declaration;
    if (std::ranges::count(value.shardings, shardings[id]) == 0) value.shardings.push_back(shardings[id]);
  }
  std::vector<NamedValue> values;
  for (auto& [place, value] : by_place) values.push_back(std::move(value));
  return values;
}

Json axis_names(const Mesh& mesh, const Axes& axes) {
  Json names = Json::array();
  for (const AxisRef& axis : axes) names.push_back(mesh.name_of(axis));
  return names;
}

/// Where blocks reuse a name, the entry block keeps it, and the others add their line, as in "%0@12".
std::vector<std::string> unique_names(const std::vector<NamedValue>& values, const Block& entry) {
  std::map<std::string_view, const Declaration*> owners;
  for (const Declaration& argument : entry.arguments) owners.emplace(argument.name, &argument);
  for (const Operation& op : entry.operations) {
    for (const Declaration& result : op.results) owners.emplace(result.name, &result);
  }
  std::vector<std::string> names;
  for (const NamedValue& value : values) {
    const Declaration& declared = *value.declaration;
    const bool owns = owners.emplace(declared.name, &declared).first->second == &declared;
    names.push_back(owns ? declared.name : fmt::format("{}@{}", declared.name, declared.place->line));
  }
  return names;
}

Json as_json(const Findings& findings, const Block& entry) {
  const std::vector<std::string> names = unique_names(findings.values, entry);
  Json::object_t values;
  Json::object_t unreduced;
  for (size_t i = 0; i < names.size(); ++i) {
    const Sharding& sharding = findings.values[i].shardings.back();
    Json dims = Json::array();
    for (const Axes& axes : sharding.dims) dims.push_back(axis_names(findings.mesh, axes));
    // Appending skips the linear search for an equal key.
    values.emplace_back(names[i], std::move(dims));
    if (!sharding.partial.empty()) unreduced.emplace_back(names[i], axis_names(findings.mesh, sharding.partial));
  }
  Json collectives = Json::array();
  for (const PlannedCollective& collective : findings.collectives) {
    collectives.push_back({{"kind", to_string(collective.kind)},
                           {"axes", axis_names(findings.mesh, collective.axes)},
                           {"bytes", collective.bytes},
                           {"runs", collective.runs.count},
                           {"runs_known", collective.runs.known},
                           {"cause", collective.cause}});
  }
  return {{"values", values},
          {"unreduced", unreduced},
          {"collectives", collectives},
          {"total_bytes", findings.total_bytes()}};
}

std::multimap<int, std::string> notes_by_line(const Findings& findings) {
  std::multimap<int, std::string> notes;
  for (const NamedValue& value : findings.values) {
    std::string shardings;
    for (const Sharding& sharding : value.shardings) {
      shardings += (shardings.empty() ? "" : " or ") + to_string(findings.mesh, sharding);
    }
    if (shardings != "[]") notes.emplace(value.declaration->place->line, value.declaration->name + ": " + shardings);
  }
  return notes;
}

std::string collectives_as_text(const Findings& findings) {
  if (findings.collectives.empty()) return "// No collectives.\n";
  std::string text = "// Collectives, with the bytes that a device sends:\n";
  bool known = true;
  for (const PlannedCollective& collective : findings.collectives) {
    const Runs& runs = collective.runs;
    known = known && runs.known;
    text +=
        fmt::format("//   {} over {}, {}{}{}: {}\n", to_string(collective.kind), findings.mesh.name_of(collective.axes),
                    format_bytes(collective.bytes), runs.count == 1 ? "" : fmt::format(" x {}", runs.count),
                    runs.known ? "" : " x ?", collective.cause);
  }
  return text + fmt::format("// In all: {}{}\n", format_bytes(findings.total_bytes()),
                            known ? "" : ", if each ? is 1; those depend on the data");
}

std::string with_comments(const Findings& findings, std::string_view source) {
  const std::multimap<int, std::string> notes = notes_by_line(findings);
  std::string text;
  for (int number = 1; !source.empty(); ++number) {
    const std::string_view line = source.substr(0, source.find('\n'));
    source.remove_prefix(std::min(line.size() + 1, source.size()));
    text += line.substr(0, line.find_last_not_of('\r') + 1);
    const auto [first, end] = notes.equal_range(number);
    for (auto note = first; note != end; ++note) text += (note == first ? "  // " : "; ") + note->second;
    text += '\n';
  }
  return text;
}

std::string shard_text(const std::string& file_name, std::string_view source, Strategy strategy, bool json, Emit emit) {
  const Token tokens = tokenize(source);
  const Module module = parse_module(tokens);
  FlatProgram program = flatten(module);
  prepare(program);
  std::vector<Sharding> shardings = propagate_program(program, strategy);
  if (emit == Emit::partitioned) settle_for_partitioning(module.entry(), program, shardings);
  const ProgramPlan plan = plan_program(program, shardings);
  std::string text;
  if (emit == Emit::mlir) text = annotate(source, module, program, shardings);
  if (emit == Emit::partitioned) text = partition(module, program, shardings, plan);
  for (const auto& [name, place] : program.unknown_ops) {
    warn(fmt::format("{}:{}:{}: {} is unknown, so no sharding crosses it; give it an sdy.sharding_rule attribute",
                     file_name, place->line, place->column, name));
  }
  const Findings findings{program.mesh, named_values(program, shardings), plan.collectives};
  if (!json)
    return (emit == Emit::comments ? with_comments(findings, source) : text) + "\n" + collectives_as_text(findings);
  Json output = as_json(findings, module.entry().body);
  if (emit != Emit::comments) output["program"] = text;
  return dump_json(output) + "\n";
}

}  // namespace
}  // namespace weft::stablehlo

namespace weft {

std::string shard_stablehlo(const fs::path& path, Strategy strategy, bool json, Emit emit) {
  const std::string source = read_text(path);
  try {
    return stablehlo::shard_text(path.string(), source, strategy, json, emit);
  } catch (const InputError& error) {
    refuse("{}:{}", path.string(), error.what());
  }
}

}  // namespace weft

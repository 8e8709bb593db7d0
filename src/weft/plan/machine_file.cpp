#include "weft/plan/machine_file.h"

#include <fmt/ranges.h>
#include <toml++/toml.h>

#include <algorithm>
#include <sstream>

#include "weft/base/error.h"
#include "weft/base/limits.h"
#include "weft/base/text.h"
#include "weft/plan/kernel_work.h"

namespace weft {
namespace {

constexpr int64_t machine_version = 2;

constexpr std::pair<std::string_view, std::string_view> shipped_machines[] = {
#include <shipped_machines.inc>
};

/// A figure whose range leaves out its default of 0 must be given.
struct FigureRange {
  double least, most;
};
constexpr FigureRange any_speed{1, 1e24}, any_delay{0, 1e3}, any_share{0, 1}, any_factor{1e-6, 1e6}, any_size{0, 1e18};

// Each of these lists the fields of a table once, for the reader and for the writer.

void visit_fields(auto& visit, KernelRate& kernel) {
  visit("rate", kernel.rate, any_speed);
  visit("by_size", kernel.by_size);
  visit("by_rows", kernel.by_rows);
  visit("by_columns", kernel.by_columns);
  visit("by_depth", kernel.by_depth);
}

void visit_fields(auto& visit, MachineLink& link) {
  visit("latency_s", link.latency_s, any_delay);
  visit("bandwidth", link.bandwidth, any_speed);
  visit("by_size", link.by_size);
  visit("by_hosts", link.by_hosts);
  visit("reducing", link.reducing, any_factor);
  visit("interference", link.interference, any_share);
}

void visit_fields(auto& visit, LaunchTimes& launch) {
  visit("kernel_s", launch.kernel_s, any_delay);
  visit("transfer_s", launch.transfer_s, any_delay);
  visit("member_s", launch.member_s, any_delay);
  visit("piped_member_s", launch.piped_member_s, any_delay);
}

void visit_fields(auto& visit, Machine& machine) {
  visit("name", machine.name);
  visit("device", machine.device);
  visit("precision", machine.precision);
  visit("measured", machine.measured);
  visit("fitted", machine.fitted);
  visit("has_back_end", machine.has_back_end);
  visit("ranks_per_host", machine.ranks_per_host, FigureRange{1, 1 << 20});
  visit("hosts_per_rack", machine.hosts_per_rack, FigureRange{1, 1 << 20});
  visit("threads", machine.threads, FigureRange{1, 1024});
  visit("peak_flops", machine.peak_flops, any_speed);
  visit("memory_bytes", machine.memory_bytes, any_size);
  visit("host_memory_bytes", machine.host_memory_bytes, any_size);
  visit("reserved_bytes", machine.reserved_bytes, any_size);
  visit("kernel_s", machine.kernel_s, any_delay);
  visit("step_s", machine.step_s, any_delay);
  visit("spread", machine.spread, any_share);
  visit("by_arena", machine.by_arena);
  visit("expert_skew", machine.expert_skew);
}

class ProfileReader {
 public:
  ProfileReader(const toml::table& table, const std::string& source, std::string prefix)
      : table_(table), source_(source), prefix_(std::move(prefix)) {}

  template <typename Number>
  void operator()(const char* key, Number& target, FigureRange range) {
    const toml::node* node = find(key);
    if (node == nullptr && static_cast<double>(target) < range.least) refuse_missing(key);
    if (node == nullptr) return;
    if (std::is_integral_v<Number> && !node->is_integer()) refuse_at(*node, key, "must be a whole number");
    target = static_cast<Number>(number(*node, key, range));
  }

  void operator()(const char* key, std::string& target) {
    const toml::node* node = find(key);
    if (node != nullptr && !node->is_string()) refuse_at(*node, key, "must be text in quotes");
    if (node != nullptr) target = node->as_string()->get();
  }

  void operator()(const char* key, bool& target) {
    const toml::node* node = find(key);
    if (node != nullptr && !node->is_boolean()) refuse_at(*node, key, "must be true or false");
    if (node != nullptr) target = node->as_boolean()->get();
  }

  void operator()(const char* key, Curve& target) {
    const toml::node* node = find(key);
    if (node == nullptr) return;
    const char* form = "must be pairs of a size and a factor, with rising sizes, such as [[64, 0.5], [1024, 1]]";
    if (!node->is_array()) refuse_at(*node, key, form);
    for (const toml::node& item : *node->as_array()) {
      const toml::array* pair = item.as_array();
      if (pair == nullptr || pair->size() != 2) refuse_at(item, key, form);
      const double size = number((*pair)[0], key, any_speed);
      if (!target.points.empty() && size <= target.points.back().first) refuse_at(item, key, form);
      target.points.emplace_back(size, number((*pair)[1], key, any_factor));
    }
  }

  std::optional<ProfileReader> section(const std::string& key) {
    const toml::node* node = find(key);
    if (node == nullptr) return std::nullopt;
    if (!node->is_table()) refuse_at(*node, key, fmt::format("must be a section, [{}{}]", prefix_, key));
    return ProfileReader(*node->as_table(), source_, prefix_ + key + ".");
  }

  ProfileReader needed_section(const std::string& key) {
    if (std::optional<ProfileReader> found = section(key)) return *found;
    refuse_missing(key);
  }

  template <typename Fields>
  Fields read() {
    Fields fields;
    visit_fields(*this, fields);
    refuse_unknown_keys();
    return fields;
  }

  std::vector<std::string> keys() const {
    std::vector<std::string> keys;
    for (const auto& [key, node] : table_) keys.emplace_back(key.str());
    return keys;
  }

  void refuse_unknown_keys() const {
    for (const auto& [key, node] : table_) {
      if (std::ranges::count(known_, key.str()) > 0) continue;
      refuse_at(node, key.str(), fmt::format("is unknown; the keys here are {}", fmt::join(known_, ", ")));
    }
  }

  const toml::node* find(const std::string& key) {
    known_.push_back(key);
    return table_.get(key);
  }

  [[noreturn]] void refuse_at(const toml::node& node, std::string_view key, std::string_view problem) const {
    refuse("{}:{}: {}{} {}", source_, node.source().begin.line, prefix_, key, problem);
  }

 private:
  double number(const toml::node& node, std::string_view key, FigureRange range) const {
    const std::optional<double> value = node.is_number() ? node.value<double>() : std::nullopt;
    if (value && *value >= range.least && *value <= range.most) return *value;
    refuse_at(node, key, fmt::format("must be a number from {:g} to {:g}", range.least, range.most));
  }

  [[noreturn]] void refuse_missing(std::string_view key) const {
    refuse("{}: {}{} is missing; docs/formats.md describes a whole profile", source_, prefix_, key);
  }

  const toml::table& table_;
  const std::string& source_;
  std::string prefix_;
  std::vector<std::string> known_;
};

std::string toml_string(const std::string& text) {
  std::ostringstream quoted;
  quoted << toml::toml_formatter(toml::value(text), toml::format_flags::allow_unicode_strings);
  return quoted.str();
}

struct ProfileWriter {
  std::string text;

  template <typename Number>
  void operator()(const char* key, Number value, FigureRange /*range*/) {
    text += fmt::format("{} = {}\n", key, value);
  }
  void operator()(const char* key, const std::string& value) {
    text += fmt::format("{} = {}\n", key, toml_string(value));
  }
  void operator()(const char* key, bool value) { text += fmt::format("{} = {}\n", key, value); }
  void operator()(const char* key, const Curve& curve) {
    std::vector<std::string> points;
    for (const auto& [size, factor] : curve.points) points.push_back(fmt::format("[{}, {}]", size, factor));
    if (!points.empty()) text += fmt::format("{} = [{}]\n", key, fmt::join(points, ", "));
  }

  template <typename Fields>
  void section(const std::string& name, Fields fields) {
    if (!name.empty()) text += fmt::format("\n[{}]\n", name);
    visit_fields(*this, fields);
  }
};

double highest_factor(const Curve& curve) {
  return curve.points.empty() ? 1 : std::ranges::max(curve.points, {}, &std::pair<double, double>::second).second;
}

/// A measured rate may pass a measured peak by noise, or at a shape that was not timed. The simulator caps those.
void check_rates(const Machine& machine, const std::string& source) {
  // `weft bench` leaves `measured` off where it could not time the link.
  if (machine.measured || machine.name == "local") return;
  for (const auto& [name, kernel] : machine.kernels) {
    const auto is_named = [&name = name](const char* word) { return name.find(word) != std::string::npos; };
    if (!is_named("matmul") && !is_named("linear") && !is_named("attention")) continue;
    double rate = kernel.rate;
    for (const Curve* curve :
         {&kernel.by_size, &kernel.by_rows, &kernel.by_columns, &kernel.by_depth, &machine.by_arena}) {
      rate *= highest_factor(*curve);
    }
    if (rate <= machine.peak_flops) continue;
    refuse("{}: kernels.{} reaches {:g} FLOP/s, but peak_flops is {:g}; lower its rate or curves, or raise the peak",
           source, name, rate, machine.peak_flops);
  }
}

Machine read_machine(const toml::table& table, const std::string& source) {
  ProfileReader top(table, source, "");
  const toml::node* version = top.find("version");
  if (version != nullptr && !version->is_number())
    top.refuse_at(*version, "version", "must be a number, without quotes");
  if (version == nullptr || (version->value<double>() != 1 && version->value<double>() != machine_version)) {
    refuse("{}: is not a machine profile of version 1 or {}; `weft bench` writes one", source, machine_version);
  }
  Machine machine;
  visit_fields(top, machine);
  if (machine.name.empty()) machine.name = source;
  machine.device = lower_case(machine.device);
  if (machine.device != "cpu" && !machine.is_gpu()) {
    top.refuse_at(*table.get("device"), "device", R"(must be "cpu" or "gpu")");
  }
  machine.precision = table.contains("precision") ? lower_case(machine.precision) : machine.is_gpu() ? "bf16" : "fp32";
  if (machine.precision != "bf16" && (machine.is_gpu() || machine.precision != "fp32")) {
    top.refuse_at(*table.get("precision"), "precision", R"(must be "bf16", or on a CPU "fp32")");
  }
  if (std::optional<ProfileReader> launch = top.section("launch")) machine.launch = launch->read<LaunchTimes>();

  ProfileReader kernels = top.needed_section("kernels");
  for (const std::string_view family : families::all) kernels.needed_section(std::string(family));
  for (const std::string& name : kernels.keys())
    machine.kernels[name] = kernels.needed_section(name).read<KernelRate>();

  ProfileReader links = top.needed_section("links");
  machine.inside_host = links.needed_section("inside_host").read<MachineLink>();
  if (std::optional<ProfileReader> link = links.section("between_hosts"))
    machine.between_hosts = link->read<MachineLink>();
  if (std::optional<ProfileReader> link = links.section("inside_rack")) machine.inside_rack = link->read<MachineLink>();
  links.refuse_unknown_keys();
  top.refuse_unknown_keys();
  if (machine.inside_rack.has_value() != (machine.hosts_per_rack > 1) ||
      (machine.inside_rack && !machine.between_hosts)) {
    refuse("{}: racks need hosts_per_rack above 1, [links.inside_rack] and [links.between_hosts]; add what is missing",
           source);
  }
  check_rates(machine, source);
  return machine;
}

}  // namespace

Machine parse_machine(std::string_view text, const std::string& source) {
  check_toml_limits(text, source);
  try {
    return read_machine(toml::parse(text), source);
  } catch (const toml::parse_error& error) {
    refuse("{}:{}:{}: is not valid TOML: {}; `weft bench` writes a sound profile", source, error.source().begin.line,
           error.source().begin.column, error.description());
  }
}

std::string machine_text(const Machine& machine) {
  ProfileWriter writer{fmt::format("version = {}\n", machine_version)};
  writer.section("", machine);
  if (machine.launch != LaunchTimes{}) writer.section("launch", machine.launch);
  for (const auto& [name, kernel] : machine.kernels) writer.section("kernels." + name, kernel);
  writer.section("links.inside_host", machine.inside_host);
  if (machine.inside_rack) writer.section("links.inside_rack", *machine.inside_rack);
  if (machine.between_hosts) writer.section("links.between_hosts", *machine.between_hosts);
  return writer.text;
}

std::vector<std::string> shipped_machine_names() {
  std::vector<std::string> names;
  for (const auto& [name, text] : shipped_machines) names.emplace_back(name);
  return names;
}

std::optional<std::string_view> shipped_machine_text(std::string_view name) {
  for (const auto& [shipped, text] : shipped_machines) {
    if (shipped == lower_case(name)) return text;
  }
  return std::nullopt;
}

}  // namespace weft

#include "weft/report/timeline.h"

#include <algorithm>
#include <cmath>
#include <fstream>
#include <map>
#include <nlohmann/json.hpp>

#include "weft/base/error.h"
#include "weft/base/text.h"
#include "weft/runtime/trace.h"

namespace weft {
namespace {

constexpr size_t most_drawn_ranks = 16;
/// Neighbours that together take less than this share of a step are drawn as one.
constexpr double finest_share = 1.0 / 1500;

struct DrawnSpan {
  double begin, end;
  std::string kind, name, detail;
};

/// One rank's events of one step. The step's own comes first, and that of a pass after its instructions.
struct RankStep {
  int64_t rank = -1;
  int64_t step = 0;
  double begin = 0, end = 0;
  std::vector<DrawnSpan> spans, flights;
  size_t first_of_pass = 0;
  std::vector<std::pair<double, double>> memory;
  double state_bytes = 0;
};

double to_microsecond(double milliseconds) { return std::round(milliseconds * 1e3) / 1e3; }

std::string describe_arguments(const Json& arguments) {
  if (!arguments.contains("bytes")) return arguments.value("scope", "") + " " + arguments.value("shape", "");
  return fmt::format("{}, {}", format_bytes(arguments["bytes"]), arguments.value("cause", ""));
}

/// A fused kernel counts for its first part, and a collective's start and wait for the collective.
std::string work_name(const std::string& name) {
  const bool is_half = name.starts_with("start ") || name.starts_with("await ");
  return is_half ? name.substr(name.find(' ') + 1) : name.substr(0, name.find(" + "));
}

class TimelineReader {
 public:
  void add(const Json& event) {
    const auto& phase = event.at("ph").get_ref<const std::string&>();
    if (phase != "X" && phase != "C") return;
    const double begin = event.at("ts").get<double>() / 1e3;
    const Json& arguments = event.at("args");
    if (phase == "C") {
      now_.state_bytes = arguments.at("state");
      now_.memory.emplace_back(begin, arguments.at("activations"));
      return;
    }
    const double end = begin + event.at("dur").get<double>() / 1e3;
    const auto& category = event.at("cat").get_ref<const std::string&>();
    const auto& name = event.at("name").get_ref<const std::string&>();
    if (category == "step") {
      const int64_t rank = event.at("pid").get<int>() - int64_t{1};
      if (rank != now_.rank) finish_rank();
      now_ = {rank, arguments.at("step"), begin, end};
    } else if (category == "pass") {
      end_pass(name);
    } else {
      (category == "in_flight" ? now_.flights : now_.spans)
          .push_back({begin, end, category, name, describe_arguments(arguments)});
    }
  }

  Json finish() {
    finish_rank();
    if (ranks_.empty()) return {};
    Json by_name = Json::object();
    for (const auto& [name, time] : by_name_) by_name[name] = time / static_cast<double>(ranks_.size());
    return {{"step", now_.step}, {"begin", begin_}, {"end", end_}, {"ranks", ranks_}, {"by_name", by_name}};
  }

 private:
  void end_pass(const std::string& name) {
    const char* kind = name.starts_with("forward") ? "forward" : (name == "update" ? "update" : "backward");
    for (; now_.first_of_pass < now_.spans.size(); ++now_.first_of_pass) {
      DrawnSpan& span = now_.spans[now_.first_of_pass];
      if (span.kind == "compute") span.kind = kind;
      span.detail += " · " + name;
    }
  }

  void finish_rank() {
    if (now_.rank < 0) return;
    begin_ = std::min(begin_, now_.begin);
    end_ = std::max(end_, now_.end);
    std::map<std::string, double> totals;
    for (const DrawnSpan& span : now_.spans) {
      totals[span.kind] += span.end - span.begin;
      by_name_[work_name(span.name)] += span.end - span.begin;
    }
    Json rank = {{"rank", now_.rank}, {"totals", totals}, {"state_bytes", now_.state_bytes}};
    if (ranks_.size() < most_drawn_ranks) {
      rank.update({{"spans", coarsen(now_.spans)}, {"flights", coarsen(now_.flights)}, {"memory", memory_peaks()}});
    }
    ranks_.push_back(std::move(rank));
  }

  Json coarsen(const std::vector<DrawnSpan>& spans) const {
    const double finest = (now_.end - now_.begin) * finest_share;
    Json drawn = Json::array();
    for (auto first = spans.begin(), last = first; first != spans.end(); first = last) {
      last = std::find_if(first + 1, spans.end(), [&](const DrawnSpan& span) {
        return span.begin < first->begin || span.end - first->begin > finest;
      });
      const auto longest =
          std::ranges::max_element(first, last, {}, [](const DrawnSpan& s) { return s.end - s.begin; });
      const std::string more = last - first > 1 ? fmt::format(" and {} more", last - first - 1) : "";
      drawn.push_back({to_microsecond(first->begin), to_microsecond((last - 1)->end), longest->kind,
                       fmt::format("{}{}\n{}", longest->name, more, longest->detail)});
    }
    return drawn;
  }

  /// Of readings that lie close together, the highest and the last remain.
  Json memory_peaks() const {
    const double finest = (now_.end - now_.begin) * finest_share * 2;
    Json points = Json::array();
    for (auto first = now_.memory.begin(), last = first; first != now_.memory.end(); first = last) {
      last = std::find_if(first + 1, now_.memory.end(),
                          [&](const auto& one) { return one.first - first->first > finest; });
      const auto highest = std::ranges::max_element(first, last, {}, &std::pair<double, double>::second);
      points.push_back({to_microsecond(first->first), highest->second});
      if (highest != last - 1) points.push_back({to_microsecond((last - 1)->first), (last - 1)->second});
    }
    return points;
  }

  RankStep now_;
  Json ranks_ = Json::array();
  std::map<std::string, double> by_name_;
  double begin_ = INFINITY, end_ = 0;
};

}  // namespace

Json read_timeline(const fs::path& path) {
  if (!fs::is_regular_file(path)) refuse("{}: is not a file", path.string());
  std::ifstream file(path);
  if (!file) refuse("{}: cannot be read: {}", path.string(), system_reason());
  TimelineReader reader;
  // Each event is dropped once it is read.
  const auto take = [&](int depth, Json::parse_event_t what, const Json& parsed) {
    constexpr int event_depth = 2, deepest = 8;
    if (depth > deepest) refuse("{}: is nested more deeply than a trace", path.string());
    if (depth != event_depth || what != Json::parse_event_t::object_end) return true;
    reader.add(parsed);
    return false;
  };
  try {
    const Json rest = Json::parse(file, take);
    if (const Json& version = rest.at("otherData").at("version"); version != trace_version) {
      refuse("{}: has version {}, and this Weft reads {}", path.string(), dump_json(version), trace_version);
    }
  } catch (const Json::exception& error) {
    refuse("{}: is cut short, or is no trace of Weft's ({})", path.string(), error.what());
  }
  return reader.finish();
}

}  // namespace weft

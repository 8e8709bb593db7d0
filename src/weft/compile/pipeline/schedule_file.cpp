#include "weft/compile/pipeline/schedule_file.h"

#include <algorithm>
#include <charconv>
#include <map>
#include <utility>

#include "weft/base/error.h"
#include "weft/base/text.h"
#include "weft/compile/pipeline/check.h"

namespace weft {
namespace {

constexpr std::string_view schedule_magic = "weft-schedule";
constexpr int schedule_version = 1;

/// One line, without its comment and in lower case.
class ScheduleLine {
 public:
  ScheduleLine(const fs::path& path, int number, std::string_view text)
      : path_(path), number_(number), text_(lower_case(text.substr(0, text.find('#')))) {}

  /// Skips blanks, and says whether anything follows them.
  bool more() {
    column_ = std::min(text_.find_first_not_of(" \t", column_), text_.size());
    return column_ < text_.size();
  }

  bool take(std::string_view word) {
    if (!std::string_view(text_).substr(column_).starts_with(word)) return false;
    column_ += word.size();
    return true;
  }

  int take_number(std::string_view meaning) {
    constexpr unsigned largest = 999'999'999;
    unsigned number = 0;
    const auto [end, error] = std::from_chars(text_.data() + column_, text_.data() + text_.size(), number);
    if (error == std::errc::invalid_argument) expected(meaning);
    if (error != std::errc() || number > largest) refuse("{}: the number is too large for {}", place(), meaning);
    column_ = end - text_.data();
    return static_cast<int>(number);
  }

  std::string place() const { return fmt::format("{}:{}:{}", path_.string(), number_, column_ + 1); }
  [[noreturn]] void expected(std::string_view what) const { refuse("{}: expected {}", place(), what); }

 private:
  const fs::path& path_;
  int number_;
  std::string text_;
  size_t column_ = 0;
};

void read_schedule_header(ScheduleLine& line) {
  if (!line.take(schedule_magic)) {
    line.expected(fmt::format("`{} {}`, with which a schedule file starts", schedule_magic, schedule_version));
  }
  line.more();
  const std::string place = line.place();
  const int version = line.take_number("the format's version");
  if (version != schedule_version) {
    refuse("{}: the file has version {}, and this Weft reads version {}", place, version, schedule_version);
  }
  if (line.more()) line.expected("the end of the line");
}

Work read_work(ScheduleLine& line) {
  // BW comes before B, with which it starts.
  for (const Work work : {Work::forward, Work::backward, Work::input_gradient, Work::weight_gradient}) {
    if (line.take(lower_case(work_letters(work)))) return work;
  }
  line.expected("a call such as F0.1: F, B, W or BW, then the stage, a dot and the micro-batch");
}

StageCall read_stage_call(ScheduleLine& line) {
  const Work work = read_work(line);
  const int stage = line.take_number("a stage, as the 0 in F0.1");
  if (!line.take(".")) line.expected("a dot between the stage and the micro-batch, as in F0.1");
  return {work, stage, line.take_number("a micro-batch, as the 1 in F0.1")};
}

void read_rank_line(ScheduleLine& line, std::map<int, std::vector<StageCall>>& ranks) {
  const std::string place = line.place();
  const int rank = line.take_number("a rank, as in `0: F0.0 BW0.0`");
  if (ranks.contains(rank)) refuse("{}: rank {} already has a line; put all its calls on one", place, rank);
  if (!line.more() || !line.take(":")) line.expected("a colon after the rank");
  std::vector<StageCall>& calls = ranks[rank];
  while (line.more()) calls.push_back(read_stage_call(line));
}

std::map<int, std::vector<StageCall>> read_rank_lines(const fs::path& path) {
  const std::string text = read_text(path);
  std::map<int, std::vector<StageCall>> ranks;
  bool has_header = false;
  int number = 0;
  for (size_t start = 0, end = 0; start < text.size(); start = end + 1) {
    end = std::min(text.find('\n', start), text.size());
    ScheduleLine line(path, ++number, std::string_view(text).substr(start, end - start));
    if (!line.more()) continue;
    std::exchange(has_header, true) ? read_rank_line(line, ranks) : read_schedule_header(line);
  }
  return ranks;
}

}  // namespace

std::string_view work_letters(Work work) {
  if (work == Work::backward) return "BW";
  if (work == Work::forward) return "F";
  return work == Work::input_gradient ? "B" : "W";
}

std::string call_name(const StageCall& call) {
  return fmt::format("{}{}.{}", work_letters(call.work), call.stage, call.micro_batch);
}

std::string schedule_text(const Schedule& schedule) {
  std::string text = fmt::format("{} {}\n", schedule_magic, schedule_version);
  text +=
      "# F2.5 is the forward of stage 2 for micro-batch 5. B is the input gradient, W the weight gradient, BW both.\n";
  for (size_t rank = 0; rank < schedule.ranks.size(); ++rank) {
    text += fmt::format("{}:", rank);
    for (const StageCall& call : schedule.ranks[rank]) text += " " + call_name(call);
    text += '\n';
  }
  return text;
}

Schedule read_schedule(const fs::path& path) {
  Schedule schedule;
  for (auto& [rank, calls] : read_rank_lines(path)) {
    if (rank != schedule.ranks.size()) {
      refuse("{}: rank {} has no line; number the ranks from 0", path.string(), schedule.ranks.size());
    }
    for (const StageCall& call : calls) {
      schedule.stages = std::max(schedule.stages, call.stage + 1);
      schedule.micro_batches = std::max(schedule.micro_batches, call.micro_batch + 1);
    }
    schedule.ranks.push_back(std::move(calls));
  }
  if (schedule.stages == 0) {
    refuse("{}: the file has no calls; `weft schedule --save FILE` writes one to start from", path.string());
  }
  check_schedule(schedule, path.string());
  return schedule;
}

}  // namespace weft

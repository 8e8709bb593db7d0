#include "weft/compile/pipeline/drawing.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <set>

#include "weft/base/text.h"
#include "weft/compile/pipeline/schedule_file.h"

namespace weft {
namespace {

struct WorkStyle {
  std::string_view meaning;
  /// One character, for a call that has no room for its label.
  std::string_view fill;
  /// The terminal's number for a background, on an unshaded and on a shaded stage.
  std::array<int, 2> terminal;
  std::array<std::string_view, 2> svg;
};

/// In the order of `Work`.
constexpr std::array<WorkStyle, 4> work_styles = {{
    {"forward", "F", {153, 75}, {"#b3d7f5", "#5fa8e8"}},
    {"input gradient", "B", {223, 214}, {"#fbd9a5", "#f2a33c"}},
    {"weight gradient", "W", {151, 71}, {"#bfe5bf", "#68b868"}},
    {"both gradients", "G", {218, 175}, {"#f3c6dd", "#d983b3"}},
}};

const WorkStyle& style_of(Work work) { return work_styles[static_cast<size_t>(work)]; }

struct DrawnCall {
  StageCall call;
  CallTime time;
  /// Every second one of a rank's stages is.
  bool shaded;
};

struct DrawnSchedule {
  std::vector<std::vector<DrawnCall>> rows;
  std::set<Work> works;
  bool any_shaded = false;
  /// The time that one character may stand for if each call is to have room for its letters, its number and a space.
  double character_time = INFINITY;
};

std::string short_label(const StageCall& call) {
  return fmt::format("{}{}", work_letters(call.work), call.micro_batch);
}

DrawnSchedule arrange_calls(const Schedule& schedule, const Timeline& timeline) {
  DrawnSchedule drawn;
  for (size_t rank = 0; rank < schedule.ranks.size(); ++rank) {
    std::set<int> stages;
    for (const StageCall& call : schedule.ranks[rank]) stages.insert(call.stage);
    drawn.any_shaded |= stages.size() > 1;
    std::vector<DrawnCall>& row = drawn.rows.emplace_back();
    for (const StageCall& call : schedule.ranks[rank]) {
      const CallTime time = timeline.ranks[rank][row.size()];
      row.push_back({call, time, std::distance(stages.begin(), stages.find(call.stage)) % 2 == 1});
      drawn.works.insert(call.work);
      const double each = (time.end - time.start) / static_cast<double>(short_label(call).size() + 1);
      if (each > 0) drawn.character_time = std::min(drawn.character_time, each);
    }
  }
  return drawn;
}

/// A call in exactly `width` characters: its label, or else its fill.
std::string text_cell(const DrawnCall& drawn, size_t width, bool labelled, bool colour) {
  std::string text = labelled ? short_label(drawn.call) : std::string(style_of(drawn.call.work).fill);
  if (drawn.shaded) text = lower_case(text);
  text.resize(width, labelled ? ' ' : text.front());
  if (!colour || width == 0) return text;
  return fmt::format("\x1b[38;5;16;48;5;{}m{}\x1b[0m", style_of(drawn.call.work).terminal[drawn.shaded ? 1 : 0], text);
}

std::string text_legend(const DrawnSchedule& drawn, bool labelled) {
  std::string legend;
  for (const Work work : drawn.works) {
    legend += fmt::format("{} {}, ", labelled ? work_letters(work) : style_of(work).fill, style_of(work).meaning);
  }
  legend += ". idle\n";
  if (drawn.any_shaded) legend += "Small letters mark every second stage of a rank.\n";
  return legend + (labelled ? "Numbers are micro-batches.\n" : "--svg FILE has room for the micro-batches' numbers.\n");
}

std::string escape_xml(std::string_view text) {
  std::string escaped;
  for (const char c : text) {
    const bool special = c == '<' || c == '>' || c == '&';
    escaped += special ? fmt::format("&#{};", static_cast<int>(c)) : std::string(1, c);
  }
  return escaped;
}

// The SVG's measures, in pixels.
constexpr double svg_margin = 16;
constexpr double svg_left = 80;
constexpr double svg_top = 44;
constexpr double svg_row = 26;
constexpr double svg_character = 7;
constexpr double svg_narrowest = 760;
constexpr double svg_widest = 16000;

std::string svg_box(double x, double y, double width, std::string_view fill, std::string_view tip) {
  return fmt::format(R"(<rect x="{:.2f}" y="{}" width="{:.2f}" height="{}" fill="{}" stroke="white"><title>{}</title>)"
                     "</rect>\n",
                     x, y, width, svg_row - 2, fill, tip);
}

/// Text in the row that starts at `y`.
std::string svg_text(double x, double y, std::string_view text, std::string_view anchor = "start") {
  return fmt::format("<text x=\"{:.2f}\" y=\"{}\" text-anchor=\"{}\">{}</text>\n", x, y + 16, anchor, escape_xml(text));
}

std::string svg_call(const DrawnCall& drawn, double y, double scale) {
  const auto& [call, time, shaded] = drawn;
  const double x = svg_left + time.start * scale;
  const double width = (time.end - time.start) * scale;
  const std::string tip = fmt::format("{}, from {:g} to {:g}", call_name(call), time.start, time.end);
  const std::string box = svg_box(x, y, width, style_of(call.work).svg[shaded ? 1 : 0], tip);
  const std::string number = std::to_string(call.micro_batch);
  const bool fits = width >= svg_character * static_cast<double>(number.size());
  return fits ? box + svg_text(x + width / 2, y, number, "middle") : box;
}

std::string svg_legend(const DrawnSchedule& drawn, double y) {
  std::string legend;
  double x = svg_left;
  for (const Work work : drawn.works) {
    const WorkStyle& style = style_of(work);
    legend += svg_box(x, y, svg_row, style.svg[0], style.meaning) + svg_text(x + svg_row + 6, y, style.meaning);
    x += 2 * svg_row + svg_character * static_cast<double>(style.meaning.size());
  }
  return legend + (drawn.any_shaded ? svg_text(x, y, "darker: every second stage of a rank") : "");
}

}  // namespace

std::string draw_schedule_text(const Schedule& schedule, const Timeline& timeline, int width, bool colour) {
  const DrawnSchedule drawn = arrange_calls(schedule, timeline);
  const int digits = static_cast<int>(std::to_string(drawn.rows.size() - 1).size());
  const double room = std::max(1, width - digits - 2);
  const bool labelled = std::round(timeline.end / drawn.character_time) <= room;
  const double character_time = labelled ? drawn.character_time : timeline.end / room;
  // The nudge keeps times that differ only by rounding in one column.
  const auto column = [&](double time) { return static_cast<size_t>(time / character_time + 0.499); };
  std::string text;
  for (size_t rank = 0; rank < drawn.rows.size(); ++rank) {
    text += fmt::format("{:>{}}: ", rank, digits);
    size_t reached = 0;
    for (const DrawnCall& call : drawn.rows[rank]) {
      text.append(column(call.time.start) - reached, '.');
      reached = column(call.time.end);
      text += text_cell(call, reached - column(call.time.start), labelled, colour);
    }
    text.append(column(timeline.end) - reached, '.');
    text += '\n';
  }
  return text + '\n' + text_legend(drawn, labelled);
}

std::string draw_schedule_svg(const Schedule& schedule, const Timeline& timeline, std::string_view title) {
  const DrawnSchedule drawn = arrange_calls(schedule, timeline);
  const double width = std::clamp(svg_character * timeline.end / drawn.character_time, svg_narrowest, svg_widest);
  std::string body = svg_text(svg_margin, svg_margin / 2, title);
  double y = svg_top;
  for (size_t rank = 0; rank < drawn.rows.size(); ++rank, y += svg_row) {
    body += svg_text(svg_margin, y, fmt::format("rank {}", rank)) + svg_box(svg_left, y, width, "#eeeeee", "idle");
    for (const DrawnCall& call : drawn.rows[rank]) body += svg_call(call, y, width / timeline.end);
  }
  body += svg_text(svg_left, y, "0") + svg_text(svg_left + width, y, fmt::format("time {:g}", timeline.end), "end");
  body += svg_legend(drawn, y + svg_row);
  return fmt::format(
      R"(<svg xmlns="http://www.w3.org/2000/svg" width="{0:.0f}" height="{1}" viewBox="0 0 {0:.0f} {1}" )"
      R"(font-family="sans-serif" font-size="12">)"
      "\n<rect width=\"100%\" height=\"100%\" fill=\"white\"/>\n{2}</svg>\n",
      svg_left + width + svg_margin, y + 2 * svg_row + svg_margin, body);
}

}  // namespace weft

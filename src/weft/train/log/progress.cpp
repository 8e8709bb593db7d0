#include "weft/train/log/progress.h"
#include "weft/base/error.h"

#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdio>

namespace weft {
namespace {

constexpr std::string_view clear_line = "\r\033[K";

void print_progress(const std::string& text) { std::fputs(text.c_str(), stderr); }

std::string format_duration(double seconds) {
  const int64_t whole = std::llround(seconds);
  if (whole < 3600) return fmt::format("{}:{:02}", whole / 60, whole % 60);
  return fmt::format("{}:{:02}:{:02}", whole / 3600, whole / 60 % 60, whole % 60);
}

/// A line that wraps could not be overwritten, so the bar takes only the room that the text leaves.
std::string with_bar(const std::string& text, double done) {
  winsize window{};
  const int columns = (::ioctl(STDERR_FILENO, TIOCGWINSZ, &window) == 0 && window.ws_col > 0 ? window.ws_col : 80) - 1;
  const int width = std::min(30, columns - static_cast<int>(text.size()) - 1);
  if (width < 5) return text.substr(0, columns);
  std::string bar;
  for (int cell = 0; cell < width; ++cell) bar += cell < std::lround(done * width) ? "█" : "░";
  return bar + " " + text;
}

}  // namespace

Progress::Progress(int64_t last_step) : last_step_(last_step), on_terminal_(::isatty(STDERR_FILENO) != 0) {}

Progress::~Progress() {
  if (bar_is_open_) std::fputc('\n', stderr);
}

void Progress::show(const StepMetrics& metrics) {
  smooth_step_s_ = smooth_step_s_ == 0 ? metrics.step_s : std::lerp(smooth_step_s_, metrics.step_s, 0.1);
  const auto now = std::chrono::steady_clock::now();
  if (now < next_show_ && metrics.step < last_step_) return;
  next_show_ = now + std::chrono::milliseconds(on_terminal_ ? 100 : 5000);
  // GRPO's loss says nothing of its progress.
  const auto reward = std::ranges::find(metrics.scalars, "reward", &NamedScalar::name);
  const NamedScalar shown = reward != metrics.scalars.end() ? *reward : NamedScalar{"loss", metrics.loss};
  const std::string text =
      fmt::format("step {}/{}  {} {:.4f}  {:.0f} tokens/s  MFU {:.0f}%  {} left", metrics.step, last_step_, shown.name,
                  shown.value, metrics.tokens_per_s, 100 * metrics.mfu,
                  format_duration(smooth_step_s_ * static_cast<double>(last_step_ - metrics.step)));
  if (!on_terminal_) {
    note(text);
    return;
  }
  print_progress(fmt::format("{}{}", clear_line,
                             with_bar(text, static_cast<double>(metrics.step) / static_cast<double>(last_step_))));
  bar_is_open_ = true;
}

void Progress::note(std::string_view text) {
  if (bar_is_open_) print_progress(std::string(clear_line));
  tell(text);
  bar_is_open_ = false;
}

}  // namespace weft

#include "weft/runtime/tracer.h"

#include <algorithm>
#include <cmath>

#include "weft/transfer/gather.h"

namespace weft {
namespace {

constexpr int64_t most_traced_steps = 3;
/// The first steps fault their memory in, and so are not typical.
constexpr int64_t untraced_steps = 2;
/// A rank sends its events to rank 0 in pieces, so that no process holds a whole trace.
constexpr size_t trace_piece_bytes = 32 << 10;
constexpr uint32_t trace_tag = 0x7ace;

void send_time(Communicator& communicator, int peer, double seconds) {
  communicator.send(peer, trace_tag, std::as_bytes(std::span(&seconds, 1))).wait();
}

double receive_time(Communicator& communicator, int peer) {
  double seconds = 0;
  communicator.receive(peer, trace_tag, std::as_writable_bytes(std::span(&seconds, 1))).wait();
  return seconds;
}

/// What to add to this rank's clock to get rank 0's. Each reading of that one lies within a round trip of this one.
double offset_to_first_clock(Communicator& communicator) {
  constexpr int round_trips = 8;
  if (communicator.rank() == 0) {
    for (int trip = round_trips; trip < communicator.size() * round_trips; ++trip) {
      receive_time(communicator, trip / round_trips);
      send_time(communicator, trip / round_trips, Executor::clock_s());
    }
    return 0;
  }
  double least = -INFINITY, most = INFINITY;
  for (int trip = 0; trip < round_trips; ++trip) {
    const double asked = Executor::clock_s();
    send_time(communicator, 0, asked);
    const double theirs = receive_time(communicator, 0);
    least = std::max(least, theirs - Executor::clock_s());
    most = std::min(most, theirs - asked);
  }
  const bool shares_the_clock = least <= 0 && most >= 0;
  return shares_the_clock ? 0 : (least + most) / 2;
}

}  // namespace

size_t tracer_bytes(const Program& program) {
  // While it writes: the memory in use at each instruction, and the pieces.
  constexpr size_t for_each_instruction = most_traced_steps * sizeof(InstructionTime) + 2 * sizeof(size_t);
  return step_instructions(program) * for_each_instruction + 8 * trace_piece_bytes;
}

Tracer::Tracer(Executor& executor, Communicator& communicator, fs::path path, int64_t first_step, int64_t last_step)
    : executor_(executor),
      communicator_(communicator),
      path_(std::move(path)),
      first_traced_(std::clamp(last_step + 1 - most_traced_steps, first_step, first_step + untraced_steps)),
      steps_(std::min(most_traced_steps, last_step + 1 - first_step)),
      times_(steps_.size() * step_instructions(executor.program())) {}

void Tracer::begin_step(int64_t step) {
  const int64_t index = step - first_traced_;
  if (index < 0 || index >= std::ssize(steps_)) return;
  const size_t count = times_.size() / steps_.size();
  const std::span times = std::span(times_).subspan(index * count, count);
  steps_[index] = {step, Executor::clock_s(), 0, times};
  executor_.time_instructions(times);
}

void Tracer::end_step(int64_t step) {
  const int64_t index = step - first_traced_;
  if (index < 0 || index >= std::ssize(steps_)) return;
  steps_[index].end_s = Executor::clock_s();
  if (index + 1 < std::ssize(steps_)) return;
  align_clock();
  write();
  communicator_.barrier();
}

void Tracer::align_clock() {
  double offset = offset_to_first_clock(communicator_);
  offset -= std::ranges::min(gather_values(steps_[0].begin_s + offset, communicator_));
  for (StepTimes& step : steps_) {
    step.begin_s = std::max(0.0, step.begin_s + offset);
    step.end_s += offset;
  }
  for (InstructionTime& time : times_) time = {time.begin_s + offset, time.end_s + offset};
}

void Tracer::write() {
  const auto write_own = [&](const TraceSink& sink) {
    std::string waiting;
    write_rank_trace(executor_.program(), steps_, [&](std::string_view text) {
      for (waiting += text; waiting.size() > trace_piece_bytes; waiting.erase(0, trace_piece_bytes)) {
        sink(std::string_view(waiting).substr(0, trace_piece_bytes));
      }
    });
    sink(waiting);
  };
  if (communicator_.rank() != 0) {
    // Asked in turn, so that the others' pieces do not pile up at rank 0. An empty piece is the last.
    receive_time(communicator_, 0);
    const auto send = [&](std::string_view piece) {
      communicator_.send(0, trace_tag, std::as_bytes(std::span(piece))).wait();
    };
    write_own(send);
    return send({});
  }
  const fs::path draft = path_.string() + ".partial";
  File file = File::create(draft);
  file.write(trace_head(false));
  write_own([&](std::string_view piece) { file.write(piece); });
  std::vector<std::byte> room(trace_piece_bytes);
  for (int peer = 1; peer < communicator_.size(); ++peer) {
    send_time(communicator_, peer, 0);
    while (const uint64_t bytes = communicator_.receive(peer, trace_tag, room).wait()) file.write(room.data(), bytes);
  }
  file.write(trace_tail);
  fs::rename(draft, path_);
}

}  // namespace weft

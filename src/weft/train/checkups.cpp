#include "weft/train/checkups.h"

#include <utility>
#include <vector>

#include "weft/transfer/gather.h"

namespace weft {
namespace {

constexpr double checkup_interval_s = 3;
/// A large job's record takes a while to gather, and so is written less often.
constexpr double most_share_for_records = 0.005;

constexpr float vote_for_checkup = 1, vote_for_record_too = 2;

}  // namespace

Checkups::Checkups(const RunView& run, std::function<void()> write_record)
    : run_(run),
      write_record_(std::move(write_record)),
      finder_(run.communicator.topology().host_names, run.plan.training.pipeline.mesh_size()) {}

double Checkups::work_clock_s() const { return Executor::clock_s() - run_.rank.executor.held_up_s(); }

void Checkups::begin_step() {
  if (steps_++ == 0) next_checkup_s_ = Executor::clock_s() + checkup_interval_s;
  work_s_ -= work_clock_s();
}

void Checkups::end_step() { work_s_ += work_clock_s(); }

float Checkups::vote() const {
  const double now_s = Executor::clock_s();
  if (run_.communicator.rank() != 0 || steps_ == 0 || now_s < next_checkup_s_) return 0;
  return now_s < next_record_s_ ? vote_for_checkup : vote_for_record_too;
}

void Checkups::follow(float votes) {
  if (votes >= vote_for_checkup) look_for_slow_rank();
  if (votes >= vote_for_record_too) {
    const double began_s = Executor::clock_s();
    write_record_();
    next_record_s_ = began_s + (Executor::clock_s() - began_s) / most_share_for_records;
  }
}

void Checkups::look_for_slow_rank() {
  const double own_s = std::exchange(work_s_, 0) / static_cast<double>(std::exchange(steps_, 0));
  const std::vector<double> work_s = gather_values(own_s, run_.communicator);
  if (run_.communicator.rank() != 0) return;
  if (const std::string news = finder_.judge(work_s); !news.empty()) run_.progress.note(news);
}

}  // namespace weft

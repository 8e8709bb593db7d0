// tests/conformance/test_viewers.py reads real runs with TensorBoard itself.
#include "weft/train/log/tensorboard.h"

#include <nlohmann/json.hpp>

#include "support/scratch.h"
#include "weft/train/log/metrics_log.h"

namespace weft {
namespace {

/// The Events of a run's event files, less the time that each starts with.
std::vector<std::string> events_of(const fs::path& out) {
  std::string bytes;
  for (const fs::directory_entry& file : fs::directory_iterator(out / "tensorboard")) bytes += read_file(file);
  constexpr size_t head = 12, time = 9, checksum = 4;
  std::vector<std::string> events;
  for (size_t at = 0; at < bytes.size(); at += head + time + events.back().size() + checksum) {
    events.push_back(bytes.substr(at + head + time, static_cast<uint8_t>(bytes[at]) - time));
  }
  return events;
}

TEST(TensorBoard, ARecordHasTheBytesThatTensorBoardWrites) {
  const Scratch out;
  EventLog(out.path()).add({{"step", 300}, {"loss", 1.5}, {"grad_norm", nullptr}, {"expert_load", {1, 2}}});
  using namespace std::string_literals;
  EXPECT_THAT(events_of(out.path()), testing::ElementsAre("\x1a\rbrain.Event:2", ":\x02\x08\x01",
                                                          "\x10\xac\x02*\r\n\x0b\n\x04loss\x15\0\0\xc0?"s));
  // The length 24, and its checksum.
  EXPECT_THAT(read_file(fs::directory_iterator(out / "tensorboard")->path()),
              testing::StartsWith("\x18\0\0\0\0\0\0\0\xa3\x7fK\""s));
}

TEST(TensorBoard, AfterAResumeEachStepStandsOnce) {
  const Scratch resumed, whole;
  const auto log = [](const fs::path& out, int64_t done, int64_t last) {
    MetricsLog metrics(out, done);
    for (int64_t step = done + 1; step <= last; ++step)
      metrics.add({{"step", step}, {"val_loss", 1.0 / static_cast<double>(step)}});
  };
  log(resumed.path(), 0, 4);
  log(resumed.path(), 2, 5);
  log(whole.path(), 0, 5);
  EXPECT_EQ(events_of(whole.path()).size(), 7);
  EXPECT_EQ(events_of(resumed.path()), events_of(whole.path()));
}

}  // namespace
}  // namespace weft

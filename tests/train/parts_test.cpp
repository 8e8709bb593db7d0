#include <cmath>
#include <nlohmann/json.hpp>

#include "support/scratch.h"
#include "weft/commands/check.h"
#include "weft/compile/passes/update.h"
#include "weft/infer/generate.h"
#include "weft/train/job/memory.h"

namespace weft {
namespace {

TEST(Memory, TheTightestControlGroupCounts) {
  const Scratch root;
  root.write("proc/meminfo", "MemTotal: 9000 kB\nMemAvailable:   8000 kB\n");
  EXPECT_EQ(available_memory(root.path()), 8000 * 1024);
  root.write("proc/self/cgroup", "0::/job/task\n");
  root.write("sys/fs/cgroup/job/memory.max", "5000\n");
  root.write("sys/fs/cgroup/job/memory.stat", "anon 1000\nfile 3000\n");
  root.write("sys/fs/cgroup/job/task/memory.max", "max\n");
  EXPECT_EQ(available_memory(root.path()), 4000);
}

Checkpoint saved_gradients(const fs::path& run, const std::map<std::string, float>& gradients) {
  std::vector<Piece> pieces;
  for (const auto& entry : gradients) {
    const auto fetch = [&](uint64_t, std::span<std::byte> into) { std::memcpy(into.data(), &entry.second, 4); };
    pieces.push_back({kept_gradient.name_for(entry.first), {1}, Box::whole({1}), fetch});
  }
  DraftShare(run, 1, 0, pieces).finish();
  return Checkpoint(commit_checkpoint(run, 1, 1, {{"loss", 1}, {"grad_norm", 1}}, {}));
}

TEST(Check, NamesTheFirstGradientOfTheBackwardPassThatDiffers) {
  const Scratch scratch;
  const Checkpoint right = saved_gradients(scratch / "right", {{"a", 1}, {"b", 1}, {"c", 1}});
  const Checkpoint wrong = saved_gradients(scratch / "wrong", {{"a", NAN}, {"b", 1.01}, {"c", 1}});
  CheckResult result;
  compare_gradients(wrong, right, std::vector<std::string>{"a", "b", "c"}, result);
  ASSERT_TRUE(result.first);
  EXPECT_EQ(result.first->name, "b");
  EXPECT_EQ(result.largest.name, "a");
}

TEST(Check, WithoutToleranceFindsTheLastBit) {
  const Scratch scratch;
  const Checkpoint right = saved_gradients(scratch / "right", {{"a", 1}, {"b", 0}});
  const Checkpoint wrong = saved_gradients(scratch / "wrong", {{"a", 1 + 0x1p-23F}, {"b", 0}});
  CheckResult result{{0, 0}};
  compare_gradients(wrong, right, std::vector<std::string>{"a", "b"}, result);
  ASSERT_TRUE(result.first);
  EXPECT_EQ(result.first->name, "a");
}

}  // namespace
}  // namespace weft

#include "weft/train/training_data.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "weft/base/error.h"

namespace weft {
namespace {

/// A resumed run would read its own files as data.
void check_out_is_no_data(const fs::path& out, const std::vector<std::string>& paths) {
  for (const std::string& path : paths) {
    if (!fs::is_directory(path)) continue;
    const fs::path inside = fs::canonical(out).lexically_relative(fs::canonical(path));
    // Readers pass over hidden folders, and ".." leads outside.
    const auto is_unread = [](const fs::path& part) { return part != "." && part.string().starts_with('.'); };
    if (std::any_of(inside.begin(), inside.end(), is_unread)) continue;
    refuse("--out {}: lies in the data folder {}; name a folder outside it", out.string(), path);
  }
}

}  // namespace

TrainingData open_training_data(TrainingPlan& plan, const fs::path& scratch) {
  const TrainConfig& config = plan.config;
  check_out_is_no_data(scratch, config.data);
  check_out_is_no_data(scratch, config.val_data);
  // Ranks that Weft starts itself do not run yet, so all their threads can tokenize.
  const int64_t threads = *config.threads * (config.joined_free_bytes ? 1 : *config.ranks);
  TrainingData data;
  const Tokens all = open_tokens(config.data, config, threads, plan.source, scratch, &data.fingerprint);

  int64_t held_out = 0;
  if (!config.val_data.empty()) {
    data.validation = open_tokens(config.val_data, config, threads, plan.source, scratch);
    if (data.validation.size < 2) refuse("{}: has under 2 tokens; give more to validate on", config.val_data[0]);
  } else if (config.validates()) {
    held_out = std::max<int64_t>(2, std::llround(config.val_fraction * static_cast<double>(all.size)));
    data.validation = all.part(all.size - held_out, held_out);
  }
  if (config.tokenizer.empty() && plan.source.tokenizer) {
    const bool is_models = fs::exists(plan.source.folder / "tokenizer.json") && !plan.source.folder.empty();
    plan.config.tokenizer = is_models ? plan.source.folder.string() : "bytes";
  }
  data.training = all.part(0, all.size - held_out);

  const int64_t step_tokens = config.batch * *config.seq;
  if (data.training.size <= step_tokens) {
    refuse(
        "{}: has {} tokens to train on, but one step of --batch {} and --seq {} takes {}; give more data, or lower "
        "those",
        fmt::join(config.data, " "), std::max<int64_t>(0, data.training.size), config.batch, *config.seq,
        step_tokens + 1);
  }
  if (data.validation.size / step_tokens >= config.eval_batches) {
    data.validation.size = std::min(data.validation.size, config.eval_batches * step_tokens + 1);
  }
  return data;
}

}  // namespace weft

#include "weft/config/options/layout.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>

#include "weft/base/error.h"
#include "weft/base/shape.h"
#include "weft/base/text.h"
#include "weft/compile/pipeline/schedule.h"
#include "weft/plan/machine_file.h"

namespace weft {

Options layout_rows(LayoutConfig& config) {
  Options rows = {
      {"ranks", "N", &config.ranks,
       "Processes to start. Default: those of mpirun, srun or torchrun, else --dp times --tp times --pp times --cp, or "
       "with --device cuda the visible GPUs.",
       1, most_ranks},
      choice_option("layout", config.layout, "auto has the planner choose the options below that are not given.",
                    {"given", "auto"}),
      {"machine", "NAME|FILE", &config.machine,
       fmt::format("The profile to predict with: local, a file, or one of {}. `weft explain` also takes its memory.",
                   fmt::join(shipped_machine_names(), ", "))},
      {"dp", "N", &config.dp, "Data-parallel ranks. Default: those that --tp, --pp and --cp leave.", 1, most_ranks},
      {"tp", "N", &config.tp, "Tensor-parallel ranks, which split heads, MLP and vocabulary.", 1, most_ranks},
      {"sp", "", &config.sp, "Split the sequence over the tensor ranks, outside attention and the MLP."},
      {"cp", "N", &config.cp, "Context-parallel ranks, which split the sequence.", 1, most_ranks},
      choice_option("cp-mode", config.cp_mode, "How attention gets the keys of other context ranks.",
                    {"ring", "ulysses", "gather"}),
      {"ep", "N", &config.ep, "Split the experts over groups of N data and context ranks.", 1, most_ranks},
      {"expert-tp", "N", &config.expert_tp,
       "Split each expert over only N of the tensor ranks. For experts the others are data ranks, which --ep may take. "
       "Default: --tp.",
       1, most_ranks},
      {"pp", "N", &config.pp, "Pipeline-parallel ranks, which split the layers.", 1, 1024},
      {"pipeline", "NAME|FILE", &config.pipeline,
       fmt::format("A schedule file, or one of {}.", fmt::join(schedule_names(), ", "))},
      {"vpp", "N", &config.vpp, "Stages on each rank when interleaved: 2 unless given.", 1, 64},
      {"max-activations", "N", &config.max_activations,
       "A limit in micro-batches of one rank's share. `auto` searches under it, or else under what 1f1b needs."},
      {"cut", "LAYERS...", &config.cut, "How many layers each stage has. Default: cut by cost."},
      {"zero", "STAGE", &config.zero,
       "Split over data and context ranks: 1 the optimizer's state, 2 also gradients, 3 also weights.", 0, 3},
      {"zero-group", "N", &config.zero_group, "Split within groups of N such ranks, and replicate across them.", 1},
      {"shard", "RULE...", &config.shard,
       "Your own sharding of named tensors, such as `*.up_proj.weight: mlp=tp, embed=dp`."},
      choice_option("overlap", config.overlap, "Whether transfers run while the ranks compute.", {"on", "off"}),
      choice_option("recompute", config.recompute,
                    "What the backward pass makes again. gathers: only those of --sp, so that a rank keeps its shard. "
                    "selective: also what is cheap for its size. auto: as little as fits.",
                    {"none", "gathers", "selective", "full", "auto"}),
      choice_option(
          "offload", config.offload,
          "optimizer keeps a GPU's master weights and moments in the host's memory, and updates them on its CPU. It "
          "has not yet run on a GPU.",
          {"none", "optimizer"}),
      {"decode-batch", "N", &config.decode_batch, "The most sequences that a rank generates at once.", 1, 1 << 16},
      {"memory", "SIZE", &config.memory,
       "The most that each rank may take, such as 2GiB: on a GPU, of its memory. Default: the ranks share what is "
       "free."},
  };
  const Options transfers = config.transfer.rows();
  rows.insert(rows.end(), transfers.begin(), transfers.end());
  for (Option& row : rows) row.inherited = false;
  return rows;
}

int64_t LayoutConfig::least_dp() const {
  return ep / std::gcd(ep, cp * std::max<int64_t>(1, tp / expert_tp.value_or(tp)));
}

void resolve_ranks(LayoutConfig& config) {
  const int64_t model_ranks = config.tp * config.pp * config.cp;
  if (static_cast<double>(model_ranks) > most_ranks) {
    refuse("--tp {} --pp {} --cp {}: make more than {} ranks; lower one", config.tp, config.pp, config.cp, most_ranks);
  }

  const int64_t ranks = config.ranks.value_or(config.dp.value_or(config.least_dp()) * model_ranks);
  const int64_t dp = config.dp.value_or(std::max<int64_t>(1, ranks / model_ranks));
  // The planner deals out the ranks that are left over.
  const bool has_spare = config.layout == "auto" && ranks % (config.dp.value_or(1) * model_ranks) == 0;
  if (dp * model_ranks != ranks && !has_spare) {
    refuse(
        "--ranks {0}: is not --dp {1} times --tp {2} times --pp {3} times --cp {4}; try --ranks {5} --dp {1} --tp {2} "
        "--pp {3} --cp {4}",
        ranks, dp, config.tp, config.pp, config.cp, dp * model_ranks);
  }
  if (static_cast<double>(ranks) > most_ranks) refuse("--dp {}: makes more than {} ranks; lower it", dp, most_ranks);
  config.ranks = ranks;
  config.dp = dp;
}

int64_t decode_rows(const LayoutConfig& config, int64_t sequences) {
  return std::min(config.decode_batch, ceil_div(sequences, *config.dp * config.cp));
}

uint64_t memory_bytes(const LayoutConfig& config) {
  if (const std::optional<uint64_t> bytes = parse_bytes(config.memory)) return *bytes;
  refuse("--memory: cannot be '{}'; give a size such as 512MiB, 1.5GiB or 2GB", config.memory);
}

}  // namespace weft

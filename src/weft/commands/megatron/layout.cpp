#include <nlohmann/json.hpp>
#include <numeric>

#include "weft/base/error.h"
#include "weft/commands/megatron/parts.h"

namespace weft::megatron {
namespace {

int64_t stages_on_a_rank(Flags& flags, int64_t pp) {
  const std::string name = "num-layers-per-virtual-pipeline-stage";
  if (!flags.has(name)) return flags.size("num-virtual-stages-per-pipeline-rank", 1);
  // These count the embedding and the loss as a layer each.
  const int64_t layers = nominal_layer_count(flags) + (flags.has("account-for-embedding-in-pipeline-split") ? 1 : 0) +
                         (flags.has("account-for-loss-in-pipeline-split") ? 1 : 0);
  if (layers % (pp * flags.size(name)) != 0) flags.refuse_flag(name, "must divide the layers of one pipeline rank");
  return layers / (pp * flags.size(name));
}

std::vector<int64_t> uneven_cut(Flags& flags, int64_t pp) {
  const std::string first_name = "decoder-first-pipeline-num-layers", last_name = "decoder-last-pipeline-num-layers";
  const std::optional<int64_t> first = flags.whole(first_name, 0), last = flags.whole(last_name, 0);
  if (!first && !last) return {};
  const int64_t others = pp - (first ? 1 : 0) - (last ? 1 : 0);
  const int64_t rest = layer_count(flags) - first.value_or(0) - last.value_or(0);
  if (rest < 0 || (others == 0 ? rest : rest % others) != 0) {
    flags.refuse_flag(first ? first_name : last_name,
                      fmt::format("leaves {} layers for {} other stages; make them divide", rest, others));
  }
  std::vector<int64_t> cut(others, others == 0 ? 0 : rest / others);
  if (first) cut.insert(cut.begin(), *first);
  if (last) cut.push_back(*last);
  return cut;
}

void translate_pipeline(Flags& flags, int64_t pp, Json& run) {
  if (flags.has("schedules-method")) {
    flags.choice("schedules-method", {"dualpipev"});
    run["pipeline"] = "dualpipe-v";
  } else if (const int64_t vpp = stages_on_a_rank(flags, pp); vpp > 1) {
    run["pipeline"] = "interleaved";
    run["vpp"] = vpp;
    for (const char* name : {"decoder-first-pipeline-num-layers", "decoder-last-pipeline-num-layers"}) {
      flags.note(name, "Weft cuts interleaved stages by their cost");
    }
  } else if (const std::vector<int64_t> cut = uneven_cut(flags, pp); !cut.empty()) {
    run["cut"] = cut;
  }
}

int zero_stage(Flags& flags) {
  if (flags.on("use-torch-fsdp2") || flags.on("layerzero")) return 3;
  if (!flags.on("use-megatron-fsdp") && !flags.on("use-custom-fsdp"))
    return flags.on("use-distributed-optimizer") ? 1 : 0;
  const std::string kept =
      flags.choice("data-parallel-sharding-strategy", {"optim_grads_params", "optim_grads", "optim", "no_shard"});
  return kept == "no_shard" ? 0 : kept == "optim" ? 1 : kept == "optim_grads" ? 2 : 3;
}

/// Megatron takes a kind for each layer, and Weft the first for all.
std::string context_mode_of(Flags& flags) {
  if (flags.has("context-parallel-algo")) {
    const std::string algorithm =
        flags.choice("context-parallel-algo", {"ulysses_cp_algo", "megatron_cp_algo", "hybrid_cp_algo",
                                               "adaptive_cp_algo", "hybrid_adaptive_cp_algo", "kvallgather_cp_algo"});
    return algorithm == "ulysses_cp_algo" ? "ulysses" : algorithm == "kvallgather_cp_algo" ? "gather" : "ring";
  }
  const std::vector<std::string> kinds = flags.list("cp-comm-type");
  if (kinds.empty() || kinds[0] == "p2p" || kinds[0] == "a2a+p2p") return "ring";
  if (kinds[0] == "allgather" || kinds[0] == "all_gather") return "gather";
  if (kinds[0] != "a2a") flags.refuse_flag("cp-comm-type", "give p2p, a2a, allgather or a2a+p2p");
  return "ulysses";
}

void translate_memory(Flags& flags, Json& run) {
  for (const char* name : {"recompute-activations", "recompute-activation-function", "recompute-norm"}) {
    if (flags.on(name)) run["recompute"] = "selective";
  }
  if (flags.has("recompute-granularity") && !flags.has("recompute-activations"))
    run["recompute"] = flags.choice("recompute-granularity", {"selective", "full"});
  for (const char* name : {"optimizer-cpu-offload", "swap-optimizer"}) {
    if (!flags.on(name)) continue;
    if (flags.choice("device", {"cpu", "cuda"}) == "cuda") {
      run["offload"] = "optimizer";
    } else {
      flags.note(name, "without --device cuda, the optimizer is on the CPU already");
    }
  }
}

}  // namespace

void translate_layout(Flags& flags, std::optional<int64_t> ranks, Json& run) {
  const auto degree = [&](const char* own, const char* name, int64_t fallback = 1) {
    return flags.whole(flags.has(own) ? own : name, 1, 1024).value_or(fallback);
  };
  const int64_t tp = degree("tp", "tensor-model-parallel-size"), pp = degree("pp", "pipeline-model-parallel-size");
  const int64_t cp = degree("cp", "context-parallel-size");
  const bool extends = flags.on("moe-tp-extend-ep");
  const int64_t ep = degree("ep", "expert-model-parallel-size") * (extends && !flags.has("ep") ? tp : 1);
  const int64_t expert_tp = degree("expert-tp", "expert-tensor-parallel-size", extends ? 1 : tp);
  const int64_t replica = tp * pp * cp;
  if (ranks.value_or(replica) % replica != 0) {
    refuse("the job has {} ranks, but the tensor, pipeline and context sizes multiply to {}; start a multiple of that",
           *ranks, replica);
  }
  const int64_t dp = ranks ? *ranks / replica : ep / std::gcd(ep, cp * tp / std::gcd(expert_tp, tp));
  // Experts take only tensor ranks for their own split, and leave --ep those that it needs.
  const int64_t fitting = std::gcd(expert_tp, tp / std::gcd(tp, ep / std::gcd(ep, dp * cp)));
  if (fitting != expert_tp && flags.has("expert-tensor-parallel-size")) {
    flags.note("expert-tensor-parallel-size", fmt::format("Weft takes {}, which leaves the result alone", fitting));
  }
  if (fitting != tp && flags.has("num-experts")) run["expert-tp"] = fitting;
  run.update({{"dp", dp}, {"tp", tp}, {"pp", pp}, {"cp", cp}, {"ep", ep}, {"zero", zero_stage(flags)}});
  if (tp > 1 && flags.on("sequence-parallel")) run["sp"] = true;
  if (cp > 1) run["cp-mode"] = context_mode_of(flags);
  if (pp > 1) translate_pipeline(flags, pp, run);
  translate_memory(flags, run);
  if (const std::optional<double> minutes = flags.number("distributed-timeout-minutes", 1e4)) {
    run["peer-timeout"] = 60 * *minutes;
  }
}

}  // namespace weft::megatron

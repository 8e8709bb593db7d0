#include "weft/train/job/joined_job.h"

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>
#include <numeric>
#include <thread>

#include "weft/config/saved_options.h"
#include "weft/device/cpu/cpu_device.h"
#include "weft/runtime/launcher.h"
#include "weft/train/job/gpus.h"
#include "weft/train/job/memory.h"
#include "weft/train/job/planning.h"
#include "weft/transfer/gather.h"
#include "weft/transfer/group.h"
#include "weft/transfer/launch_environment.h"
#include "weft/transfer/measure.h"

namespace weft {
namespace {

/// Paths may differ from host to host, so it is what lies there that is compared.
Json options_without_paths(TrainConfig config) {
  Json options = options_to_json(train_options(config));
  for (const char* name : {"model", "adapter", "tokenizer", "data", "val_data", "chat_template", "token_cache", "out",
                           "resume_from", "machine"})
    options.erase(name);
  return options;
}

/// All ranks come here alike. Parting in order keeps one that is behind from taking the others' end for a failure.
[[noreturn]] void refuse_together(Communicator& peers, const std::string& reason) {
  peers.close();
  throw InputError(reason);
}

/// Returns its memory.
uint64_t claim_own_gpu(Communicator& peers) {
  GpuInfo own;
  on_all_ranks(peers, [&] { own = gpu_of_rank(peers); });
  const std::vector<std::string>& hosts = peers.topology().host_names;
  std::map<std::pair<std::string, decltype(own.uuid)>, int> owners;
  for (int rank = 0; const auto& uuid : gather_values(own.uuid, peers)) {
    if (const auto [owner, is_new] = owners.emplace(std::pair(hosts[rank], uuid), rank); !is_new) {
      refuse_together(peers, fmt::format("--device cuda: ranks {} and {} would share a GPU of {}; start at most one "
                                         "rank for each GPU that a host shows",
                                         owner->second, rank, hosts[rank]));
    }
    ++rank;
  }
  return own.memory_bytes;
}

Json from_first_rank(Communicator& peers, const std::function<Json()>& make) {
  std::string text;
  on_all_ranks(peers, [&] {
    if (peers.rank() == 0) text = dump_json(make());
  });
  return Json::parse(gather_texts(text, peers)[0]);
}

void agree_on_precision(TrainConfig& config, Communicator& peers) {
  on_all_ranks(peers, [&] { resolve_precision(config); });
  const std::vector<std::string> choices = gather_texts(config.precision, peers);
  const auto slow = std::ranges::find(choices, "fp32");
  if (slow == choices.end() || config.precision == *slow) return;
  config.precision = *slow;
  config.precision_reason = fmt::format("the CPU of rank {} is no faster in bf16", slow - choices.begin());
}

/// A network file system may show a new file only after a while.
bool appears_soon(const fs::path& file) {
  std::error_code error;
  for (int attempt = 0; attempt < 30 && !fs::exists(file, error); ++attempt) {
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
  }
  return fs::exists(file, error);
}

/// The same on all ranks. Within a host it counts as 0, because there a transfer is work that nothing hides.
double time_tp_byte(Communicator& peers, int tp) {
  const std::vector<int>& hosts = peers.topology().hosts;
  bool crosses = false;
  for (int rank = 0; rank < peers.size(); ++rank) crosses = crosses || hosts[rank] != hosts[rank / tp * tp];
  if (!crosses) return 0;
  std::vector<int> members(tp);
  std::iota(members.begin(), members.end(), peers.rank() / tp * tp);
  const int64_t part = (2 << 20) / tp;
  std::vector<std::byte> own(part), all(part * tp);
  Group group(peers, members);
  const double seconds = time_on_all_ranks(peers, 0.05, [&] { group.all_gather(own.data(), all.data(), part).wait(); });
  return seconds / static_cast<double>(part * (tp - 1));
}

}  // namespace

Communicator join_job(TrainConfig& config) {
  const std::optional<Launch> launch = find_launch();
  if (!launch || launch->size == 1) {
    inherit_options(options_to_inherit(config), config);
    TrainConfig resolved = config;
    if (config.on_gpu()) claim_local_gpus(resolved);
    resolve_ranks(resolved);
    restart_under_mpirun_if_needed(static_cast<int>(*resolved.ranks), config.transfer.options());
    return {};
  }
  TransferOptions options = config.transfer.options();
  options.secret_folder = config.out;
  Communicator peers = Communicator::join(options);
  on_all_ranks(peers, [&] {
    if (config.ranks.value_or(peers.size()) == peers.size()) return;
    refuse("--ranks {}: but {} started {}; drop the option", *config.ranks, launch->launcher, peers.size());
  });
  config.ranks = peers.size();
  check_ranks_agree(peers, options_without_paths(config), "--");
  inherit_options(from_first_rank(peers, [&] { return options_to_inherit(config); }), config);

  // The weakest host decides, so that all ranks plan alike.
  agree_on_precision(config, peers);
  const Topology& topology = peers.topology();
  const uint64_t neighbours = std::ranges::count(topology.host_names, topology.host_names[peers.rank()]);
  config.transfer.spans_hosts = topology.spans_hosts();
  const uint64_t memory = config.on_gpu() ? claim_own_gpu(peers) : available_memory() / neighbours;
  config.joined_free_bytes = std::ranges::min(gather_values(memory, peers)) * peers.size();
  const int threads = std::ranges::min(gather_values(default_cpu_threads(topology.core_sharers), peers));
  config.threads = config.threads.value_or(threads);
  config.joined_neighbours = std::ranges::max(gather_values(neighbours, peers));
  // Hosts measure themselves differently, so one rank chooses for all.
  if (config.layout == "auto") apply_layout(from_first_rank(peers, [&] { return choose_layout(config); }), config);
  if (config.overlap == "on" && !config.on_gpu() && config.tp > 1 && peers.size() % config.tp == 0) {
    config.transfer.tp_byte_s = time_tp_byte(peers, static_cast<int>(config.tp));
  }
  return peers;
}

void on_all_ranks(Communicator& peers, const std::function<void()>& work) {
  if (peers.size() == 1) return work();
  std::string refusal;
  try {
    work();
  } catch (const InputError& error) {
    refusal = error.what();
  }
  const std::vector<std::string> refusals = gather_texts(refusal, peers);
  for (size_t rank = 0; rank < refusals.size(); ++rank) {
    if (!refusals[rank].empty()) refuse_together(peers, fmt::format("rank {}: {}", rank, refusals[rank]));
  }
}

void check_ranks_agree(Communicator& peers, const Json& values, std::string_view prefix) {
  const std::vector<std::string> texts = gather_texts(dump_json(values), peers);
  for (size_t rank = 1; rank < texts.size(); ++rank) {
    if (texts[rank] == texts[0]) continue;
    const nlohmann::json first = nlohmann::json::parse(texts[0]);
    const nlohmann::json other = nlohmann::json::parse(texts[rank]);
    for (const nlohmann::json* side : {&first, &other}) {
      for (const auto& item : side->items()) {
        const nlohmann::json expected = first.value(item.key(), nlohmann::json());
        const nlohmann::json found = other.value(item.key(), nlohmann::json());
        if (expected == found) continue;
        refuse_together(peers, fmt::format("{}{}: is {} on rank 0, but {} on rank {}; give all ranks the same", prefix,
                                           item.key(), expected.dump(), found.dump(), rank));
      }
    }
  }
}

void check_same_run(Communicator& peers, const TrainingPlan& plan, const TrainingData& data, const Json& identity) {
  if (peers.size() == 1) return;
  check_ranks_agree(peers, plan.source.model.config.json(), "--model: its config's ");
  Json run = identity;
  run["val-data"] = fmt::format("tokens with hash {:016x}", data.validation.hash(plan.settings.seq));
  // In this order, so that other training data is not reported as other validation data.
  for (const Json& values : {identity, run, options_without_paths(plan.config)}) check_ranks_agree(peers, values, "--");
}

void check_shared_folder(Communicator& peers, const TrainConfig& config) {
  if (peers.size() == 1) return;
  const fs::path marker = fs::path(config.out) / (".seen-" + gather_texts(make_secret(), peers)[0]);
  const bool needed = !config.no_save || config.resume;
  if (needed && peers.rank() == 0) write_file(marker, "");
  peers.barrier();
  const std::vector<char> seen = gather_values<char>(!needed || appears_soon(marker), peers);
  if (needed && peers.rank() == 0) fs::remove(marker);
  const size_t blind = std::ranges::find(seen, 0) - seen.begin();
  if (blind < seen.size()) {
    refuse_together(
        peers,
        fmt::format(
            "--out {}: rank {} on {} does not see rank 0's folder; name one that all hosts share, or give --no-save",
            config.out, blind, peers.topology().host_names[blind]));
  }
  // Tokens are spooled there.
  fs::create_directories(config.out);
}

}  // namespace weft

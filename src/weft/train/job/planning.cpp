#include "weft/train/job/planning.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "weft/base/error.h"
#include "weft/base/text.h"
#include "weft/device/cpu/cpu_device.h"
#include "weft/plan/machine_file.h"
#include "weft/plan/search.h"
#include "weft/train/calibration/local_machine.h"
#include "weft/train/job/command_line.h"
#include "weft/train/job/gpus.h"
#include "weft/train/job/memory.h"
#include "weft/train/job/training_plan.h"

namespace weft {
namespace {

/// Nothing measures the link between hosts, so a job that spans some is taken to have plain 10 Gbit/s Ethernet.
const MachineLink assumed_network{.latency_s = 50e-6, .bandwidth = 1.1e9, .interference = 0.3};

Machine this_machine(const TrainConfig& config, bool may_be_rough) {
  const int ranks = static_cast<int>(*config.ranks);
  const int neighbours = static_cast<int>(config.joined_neighbours.value_or(ranks));
  const int threads = static_cast<int>(config.threads.value_or(default_cpu_threads(neighbours)));
  // Measuring in earnest starts ranks of its own, which one of a launcher's must not do.
  Machine machine = local_machine(
      {neighbours, threads, config.compiled_precision(), config.transfer.options().route.value_or(Route::shm)},
      may_be_rough || config.joins_a_job());
  machine.ranks_per_host = neighbours;
  machine.threads = threads;
  machine.memory_bytes = static_cast<double>(config.joined_free_bytes.value_or(available_memory())) / ranks;
  if (neighbours < ranks && !machine.between_hosts) {
    machine.between_hosts = assumed_network;
    machine.between_hosts->bandwidth /= neighbours;
    machine.measured = false;
  }
  return machine;
}

Machine read_machine_option(const std::string& name) {
  if (const std::optional<std::string_view> text = shipped_machine_text(name)) return parse_machine(*text, name);
  if (std::error_code error; fs::exists(name, error)) return parse_machine(read_text(name), name);
  std::vector<std::string> names = shipped_machine_names();
  names.insert(names.begin(), "local");
  const std::string nearest = nearest_word(name, names);
  refuse(
      "--machine {}: is neither a profile nor a file; {}", name,
      nearest.empty() ? fmt::format("the profiles are {}", fmt::join(names, ", ")) : "did you mean " + nearest + "?");
}

MemoryModel process_memory_model(const TrainConfig& config, int64_t threads, const ModelSource& source) {
  return [options = ProcessOptions::of(config, threads), &source](const Pipeline& pipeline,
                                                                  std::span<const Program> programs) {
    return process_memories(pipeline, programs, options, source);
  };
}

OpenChoices open_choices(const TrainConfig& config) {
  const auto is_open = [&](const char* name) { return config.is_open(name); };
  return {.dp = is_open("dp"),
          .tp = is_open("tp"),
          .pp = is_open("pp"),
          .cp = is_open("cp"),
          .ep = is_open("ep"),
          // Who gives both means the experts to be split as the rest is.
          .expert_tp = is_open("expert-tp") && (is_open("tp") || is_open("ep")),
          // No flag turns it off, so --tp without --sp means just that.
          .sequence_parallel = is_open("sp") && is_open("tp"),
          .cp_mode = is_open("cp-mode"),
          .zero = is_open("zero"),
          .pipeline = is_open("pipeline"),
          .vpp = is_open("vpp"),
          .micro_batch = is_open("micro-batch"),
          .recompute = config.recompute == "auto"};
}

}  // namespace

bool names_a_profile(const TrainConfig& config) { return lower_case(config.machine) != "local"; }

Machine open_machine(const TrainConfig& config, bool may_be_rough) {
  if (!names_a_profile(config)) return config.on_gpu() ? gpu_machine(config) : this_machine(config, may_be_rough);
  Machine machine = read_machine_option(config.machine);
  if (config.ranks > machine.ranks_per_host && !machine.between_hosts) {
    refuse("--machine {}: has hosts of {} ranks and no [links.between_hosts], but --ranks is {}; add that section",
           config.machine, machine.ranks_per_host, *config.ranks);
  }
  if (config.offload != "none" && !machine.is_gpu())
    refuse("--offload {}: frees a GPU's memory, but --machine {} has CPUs; drop one", config.offload, config.machine);
  if (config.given.contains("threads") && (machine.is_gpu() || config.threads != machine.threads)) {
    refuse("--threads {}: --machine {} is a profile of {}; drop the option", *config.threads, config.machine,
           machine.is_gpu() ? "GPUs" : fmt::format("ranks with {} threads", machine.threads));
  }
  return machine;
}

void adopt_machine(const Machine& machine, TrainConfig& config) {
  if (config.exact && machine.is_gpu())
    refuse("--exact: has no kernels for the GPUs of --machine {}; give a profile of CPUs, or drop it", config.machine);
  if (config.precision == "auto" || !config.precision_reason.empty()) config.precision = machine.precision;
  if (!machine.has_back_end && config.given.contains("device")) {
    refuse("--device {}: cannot run on --machine {}, for which Weft has no back end; drop the option", config.device,
           config.machine);
  }
  const auto imply = [&](const char* name, std::string& value, std::string_view implied) {
    if (config.given.contains(name) && value != implied) {
      refuse("--{} {}: --machine {} implies {}; drop the option", name, value, config.machine, implied);
    }
    value = implied;
  };
  if (machine.is_gpu() && config.precision != "fp8") imply("precision", config.precision, "bf16");
  // Any accelerator is planned for as a GPU is.
  imply("device", config.device, machine.is_gpu() ? "cuda" : "cpu");
  if (!machine.is_gpu() && names_a_profile(config)) config.threads = machine.threads;
}

uint64_t rank_memory_limit(const TrainConfig& config, const Machine& machine) {
  if (!config.memory.empty()) return memory_bytes(config);
  if (machine.memory_bytes <= machine.reserved_bytes) {
    refuse("--machine {}: has no memory_bytes{}; add it, or give --memory", config.machine,
           machine.memory_bytes > 0 ? " above its reserved_bytes" : "");
  }
  const auto whole = static_cast<uint64_t>(machine.memory_bytes);
  return std::min(machine.is_gpu() ? usable_gpu_bytes(whole) : whole,
                  whole - static_cast<uint64_t>(machine.reserved_bytes));
}

PlanRequest plan_request(const TrainConfig& config, const ModelSource& source, Machine machine) {
  const auto mode = std::ranges::find(recompute_modes, config.recompute, &RecomputeMode::name);
  PlanRequest request{.model = source.model,
                      .ranks = *config.ranks,
                      .settings = training_settings(config, source.model),
                      .given = {layout_options(config), config.micro_batch.value_or(1),
                                static_cast<size_t>(mode == std::end(recompute_modes) ? 0 : mode - recompute_modes)},
                      .open = open_choices(config),
                      .memory_limit = rank_memory_limit(config, machine),
                      .memory_model = process_memory_model(config, machine.threads, source)};
  TrainingSettings& settings = request.settings;
  settings.is_only_simulated = machine.is_gpu();
  if (!machine.is_gpu() && settings.overlap != Overlap::off && request.ranks > machine.ranks_per_host) {
    settings.overlap = Overlap::chunked;
  }
  request.machine = std::move(machine);
  return request;
}

Json layout_json(const Candidate& candidate) {
  const LayoutOptions& layout = candidate.layout;
  return {{"dp", layout.dp},
          {"tp", layout.tp},
          {"sp", layout.sequence_parallel},
          {"pp", layout.pp},
          {"cp", layout.cp},
          {"cp_mode", context_mode_names[static_cast<size_t>(layout.cp_mode)]},
          {"ep", layout.ep},
          {"expert_tp", layout.expert_tp > 0 ? Json(layout.expert_tp) : Json()},
          {"zero", layout.zero},
          {"pipeline", layout.pipeline},
          {"vpp", layout.vpp ? Json(*layout.vpp) : Json()},
          {"micro_batch", candidate.micro_batch},
          {"recompute", recompute_modes[candidate.recompute].name}};
}

void apply_layout(const Json& layout, TrainConfig& config) {
  config.micro_batch_is_planned = !config.micro_batch;
  const Options options = train_options(config);
  for (const auto& item : layout.items()) {
    if (item.value().is_null()) continue;
    const std::string name = option_name(item.key());
    std::ranges::find(options, name, &Option::name)->set(value_words(item.value()), "--" + name);
  }
  config.layout = "given";
}

Json choose_layout(TrainConfig config) {
  const ModelSource source = open_planned_model(config, Purpose::look_at);
  const PlanRequest request = plan_request(config, source, open_machine(config, false));
  const Prediction best = search_layouts(request, 1).best.front();
  Json layout = layout_json(best.candidate);
  // Fitting the run may find that only some layers need to recompute.
  layout.erase("recompute");
  tell("layout: " + layout_words(layout));
  return layout;
}

void check_machine_kind(const Machine& machine, const TrainConfig& config) {
  if (!machine.has_back_end) {
    refuse("--machine {}: Weft has no back end for this hardware; drop the option, or try it in `weft plan`",
           config.machine);
  }
  if (machine.is_gpu() == config.on_gpu()) return;
  refuse("--machine {}: is a profile of {}, but --device is {}; change one of them, or try the profile in `weft plan`",
         config.machine, machine.is_gpu() ? "GPUs" : "CPUs", config.device);
}

}  // namespace weft

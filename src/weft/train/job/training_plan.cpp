#include "weft/train/job/training_plan.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "weft/base/error.h"
#include "weft/base/text.h"
#include "weft/compile/program/verifier.h"
#include "weft/config/rates.h"
#include "weft/device/cpu/cpu_device.h"
#include "weft/load/lora_options.h"
#include "weft/load/teacher_source.h"
#include "weft/models/teacher.h"
#include "weft/train/job/fit.h"
#include "weft/train/job/gpus.h"
#include "weft/train/job/memory.h"
#include "weft/train/job/objective.h"
#include "weft/train/job/planning.h"

namespace weft {
namespace {

/// How many of its tokens a rank needs to bring each of its experts one row.
int64_t tokens_per_expert_row(const Model& model, int64_t ep) {
  return model.experts == 0 ? 1 : ceil_div(model.experts, model.experts_per_token * ep);
}

std::shared_ptr<const Optimizer> make_optimizer(const TrainConfig& config) {
  const AdamWSettings settings{config.betas[0], config.betas[1], config.eps, config.weight_decay, config.clip};
  const std::shared_ptr<const Optimizer> optimizer = (config.optimizer == "muon" ? make_muon : make_adamw)(settings);
  return config.wrap_optimizer ? config.wrap_optimizer(optimizer) : optimizer;
}

Overlap overlap_of(const TrainConfig& config) {
  if (config.overlap == "off") return Overlap::off;
  // Chunks pay on a network that is slow beside the kernels, not on a GPU's own links.
  if (config.on_gpu()) return Overlap::reordered;
  return config.transfer.spans_hosts || config.transfer.transport == "net" ? Overlap::chunked : Overlap::reordered;
}

double link_byte_cost(const TrainConfig& config) {
  const std::optional<double>& seconds = config.transfer.tp_byte_s;
  return seconds ? *seconds * cost_of_core_second * static_cast<double>(*config.threads) : cost_of_network_byte;
}

Model with_dropout(const Model& model, double probability) {
  Config config = model.config;
  for (const std::string& key : model.dropout_keys) config = config.with_number(key, probability);
  return model.lora ? with_lora(make_model(config), *model.lora) : make_model(config);
}

void resolve_balance_weight(TrainConfig& config, Model& model, bool is_pretrained) {
  const bool has_bias = model.has_selection_bias();
  config.router_bias_rate = config.router_bias_rate.value_or(has_bias && !is_pretrained && !model.lora ? 1e-3 : 0);
  if (config.router_bias_rate > 0 && (!has_bias || model.lora)) {
    refuse("--router-bias-rate {}: {}; drop it", *config.router_bias_rate,
           has_bias ? "adapters cannot hold a router's bias"
                    : config.model_name() + " has no router with a selection bias");
  }
  // Left to itself, a new router sends all tokens to a few experts.
  if (model.experts > 0 && !is_pretrained)
    model.balance_weight = model.config.number("router_aux_loss_coef", has_bias ? 1e-4 : 0.01);
  config.aux_loss = model.balance_weight = config.aux_loss.value_or(model.balance_weight);
  if (model.balance_weight > 0 && model.experts == 0) {
    refuse("--aux-loss {}: balances experts, but {} has none; drop it", model.balance_weight, config.model_name());
  }
  model.router_z_weight = config.router_z_loss;
  if (config.router_z_loss > 0 && model.experts == 0) {
    refuse("--router-z-loss {}: is for the routers of experts, but {} has none; drop it, or give --z-loss",
           config.router_z_loss, config.model_name());
  }
}

void add_mtp(const TrainConfig& config, ModelSource& source) {
  if (config.mtp_loss == 0) return;
  const auto reject = [&](const std::string& cause) { refuse("--mtp-loss {}: {}; drop it", config.mtp_loss, cause); };
  if (source.model.mtp_scopes.empty()) reject(config.model_name() + " has no layers for multi-token prediction");
  if (config.lora || source.model.lora) reject("PEFT has no adapters for multi-token prediction");
  source.model = with_mtp(std::move(source.model), config.mtp_loss);
  if (!source.weights) return;
  if (std::ranges::none_of(source.weights->names(),
                           [&](const std::string& name) { return source.model.is_for_mtp(name); })) {
    reject(fmt::format("the weights of {} lack {}", config.model_name(), source.model.mtp_scopes[0]));
  }
  source.weights->check(stored_tensors(source.model));
}

uint64_t free_bytes(const TrainConfig& config) { return config.joined_free_bytes.value_or(available_memory()); }

/// A plan to look at may be for any machine, so only --memory or a profile limits it.
MemoryLimit memory_limit(const TrainConfig& config, Purpose purpose) {
  if (purpose == Purpose::look_at && names_a_profile(config)) {
    return {.each_rank = rank_memory_limit(config, open_machine(config, true))};
  }
  if (config.on_gpu() && purpose == Purpose::run_here) {
    const uint64_t available = gpu_bytes(config);
    if (config.memory.empty()) return {.each_rank = usable_gpu_bytes(available)};
    if (memory_bytes(config) > available) {
      refuse("--memory {}: a GPU here has only {}; lower it, or leave it out", config.memory, format_bytes(available));
    }
  }
  if (!config.memory.empty()) return {.each_rank = memory_bytes(config)};
  return purpose == Purpose::run_here ? MemoryLimit{.job = free_bytes(config)} : MemoryLimit{};
}

/// --memory holds for each rank, and does not make the machine any larger.
void check_machine(const TrainingPlan& plan) {
  if (plan.config.on_gpu()) return;
  const Pipeline& pipeline = plan.training.pipeline;
  const uint64_t available = free_bytes(plan.config);
  if (plan.config.memory.empty() || memory_bytes(plan.config) <= available / *plan.config.ranks) return;
  uint64_t needed = 0;
  const ProcessOptions options = ProcessOptions::of(plan.config, *plan.config.threads);
  for (const MemoryUse& memory : process_memories(pipeline, plan.programs, options, plan.source)) {
    needed += memory.total() * pipeline.mesh_size();
  }
  if (needed > available) refuse_size(plan.config.model_name(), needed, available, "lower --memory, or leave it out");
}

void check_host_memory(const TrainingPlan& plan) {
  uint64_t needed = 0;
  for (const Program& program : plan.programs) needed += program.host_bytes * program.mesh.size();
  if (const std::optional<int64_t> neighbours = plan.config.joined_neighbours)
    needed = std::min<uint64_t>(
        needed, *neighbours * std::ranges::max_element(plan.programs, {}, &Program::host_bytes)->host_bytes);
  if (const uint64_t available = available_memory(); needed > available) {
    refuse(
        "--offload optimizer: needs {} of the host's memory, but {} is free; try --optimizer-dtype int8, --lora, "
        "--zero 1 on several ranks, or more hosts",
        format_bytes(needed), format_bytes(available));
  }
}

void verify(const TrainingPlan& plan) {
  const Pipeline& pipeline = plan.training.pipeline;
  std::vector<Program> programs;
  for (const Module& module : pipeline.modules) {
    programs.push_back(plan.programs[module.pipeline_rank()]);
    for (int rank = 1; rank < pipeline.mesh_size(); ++rank) programs.push_back(compile_program(module, rank));
  }
  verify_programs(programs);
}

TrainingPlan fit_plan(TrainConfig config, ModelSource source, TrainConfig asked, Purpose purpose) {
  const Layout layout(layout_options(config), all_parameters(source.model));
  TrainingSettings settings = training_settings(config, source.model);
  settings.saves_frozen_weights = !source.weights || !source.model.lora;
  FittedTraining fitted = fit_training(config, source, layout, settings, memory_limit(config, purpose));
  settings.micro_batch = fitted.micro_batch;
  TrainingPlan plan{std::move(config),          std::move(source),          layout, settings,
                    std::move(fitted.training), std::move(fitted.programs), {},     std::move(asked)};
  if (purpose == Purpose::run_here) {
    check_machine(plan);
    check_host_memory(plan);
    verify(plan);
  }
  if (plan.config.zero > 0 && !plan.config.zero_group) plan.config.zero_group = *plan.config.dp * plan.config.cp;
  if (lower_case(plan.config.pipeline) == "interleaved")
    plan.config.vpp = plan.training.schedule.stages / plan.config.pp;
  plan.config.cut = plan.training.partition.layers;
  plan.config.micro_batch = plan.settings.micro_batch;
  return plan;
}

}  // namespace

LayoutOptions layout_options(const TrainConfig& config) {
  return {
      .dp = static_cast<int>(*config.dp),
      .tp = static_cast<int>(config.tp),
      .cp = static_cast<int>(config.cp),
      .cp_mode = static_cast<ContextMode>(std::ranges::find(context_mode_names, config.cp_mode) - context_mode_names),
      .ep = static_cast<int>(config.ep),
      .sequence_parallel = config.sp,
      .zero = static_cast<int>(config.zero),
      .zero_group = static_cast<int>(config.zero_group.value_or(0)),
      .overrides = config.shard,
      .pp = static_cast<int>(config.pp),
      .pipeline = config.pipeline,
      .vpp = config.vpp,
      .max_activations = config.max_activations,
      .cut = config.cut,
      .expert_tp = static_cast<int>(config.expert_tp.value_or(0)),
      .exact = config.exact};
}

TrainingSettings training_settings(const TrainConfig& config, const Model& model) {
  const int64_t rows = config.batch * config.rows_per_example(), seq = row_tokens(config);
  return {.batch = rows,
          .seq = seq,
          .micro_batch = config.micro_batch.value_or(
              default_micro_batch(ceil_div(rows, *config.dp), ceil_div(seq, config.cp), config.pp,
                                  config.on_gpu() ? gpu_row_factor : tokens_per_expert_row(model, config.ep))),
          .seed = static_cast<uint64_t>(config.seed),
          .optimizer = make_optimizer(config),
          // DPO scores its reference with that graph, and GRPO validates by drawing.
          .evaluates = config.has_pair_rows() ? config.objective == "dpo" : config.validates(),
          .overlap = overlap_of(config),
          .precision = config.compiled_precision(),
          .quantization = config.quantization(),
          .base_dtype = config.base_dtype.empty() ? std::nullopt
                                                  : std::optional(config.base_dtype == "bf16"   ? DType::bf16
                                                                  : config.base_dtype == "int8" ? DType::q8
                                                                                                : DType::q4),
          .state_dtype = config.optimizer_dtype == "int8" ? std::optional(DType::q8_power) : std::nullopt,
          .link_byte_cost = link_byte_cost(config),
          .embedding_rate = config.embedding_lr.has_value(),
          // Only cuDNN gains by it. Chat data breaks the promise too, but shows only when it is opened.
          .whole_samples = config.device == "cuda" && !config.doc_mask && !config.has_pair_rows(),
          .router_bias_rate = config.router_bias_rate.value_or(0),
          .offloads_optimizer = config.offload == "optimizer",
          .limits_norm = config.skip_outliers > 0,
          .objective = make_objective(config),
          .generation = generation_settings(config, model)};
}

int64_t default_micro_batch(int64_t rank_samples, int64_t seq, int64_t pp, int64_t tokens_per_row) {
  // Enough rows to pay for packing each weight, and few enough that activations stay small beside the weights.
  const int64_t tokens = 512 * tokens_per_row;
  // With four micro-batches for each of its ranks, even 1f1b idles for only a fifth of the time.
  const int64_t most = pp == 1 ? tokens / seq : std::min(tokens / seq, rank_samples / (4 * pp));
  return ceil_div(rank_samples, ceil_div(rank_samples, std::max<int64_t>(1, most)));
}

ModelSource open_planned_model(TrainConfig& config, Purpose purpose) {
  resolve_options(config);
  resolve_objective(config);
  const Weights weights = purpose == Purpose::run_here ? Weights::optional : Weights::unused;
  ModelSource source = open_student(config, weights);
  if (needs_own_copy(config)) source.teacher = open_starting_model(config, weights);
  if (config.dropout) source.model = with_dropout(source.model, *config.dropout);
  add_mtp(config, source);
  add_lora(config, source);
  resolve_balance_weight(config, source.model, source.is_pretrained());
  const double usual_lr = source.model.lora ? 2e-4 : source.is_pretrained() ? 2e-5 : 3e-4;
  // A few comparisons can move a model far from its reference.
  config.lr = config.lr.value_or(config.has_pair_rows() ? usual_lr / 10 : usual_lr);
  resolve_rates(config);
  config.seq = source.resolve_seq(config.seq);
  if (config.cp > *config.seq) refuse("--cp {}: is more than the {} tokens of --seq; lower it", config.cp, *config.seq);
  resolve_prompt_sharing(config, source.model);
  attach_teacher(config, source);
  return source;
}

TrainingPlan plan_training(TrainConfig config, Purpose purpose) {
  if (config.on_gpu() && purpose == Purpose::run_here && !config.joined_free_bytes) claim_local_gpus(config);
  if (names_a_profile(config)) {
    const Machine machine = open_machine(config, true);
    purpose == Purpose::look_at ? adopt_machine(machine, config) : check_machine_kind(machine, config);
  }
  if (config.layout == "auto") apply_layout(choose_layout(config), config);
  TrainConfig asked = config;
  ModelSource source = open_planned_model(config, purpose);
  if (!config.threads) config.threads = default_cpu_threads(static_cast<int>(*config.ranks));
  return fit_plan(std::move(config), std::move(source), std::move(asked), purpose);
}

void plan_again(TrainingPlan& plan) {
  TrainConfig config = plan.config;
  config.micro_batch = config.micro_batch_is_planned ? std::nullopt : plan.asked.micro_batch;
  config.cut = plan.asked.cut;
  config.vpp = plan.asked.vpp;
  config.zero_group = plan.asked.zero_group;
  add_lora(config, plan.source);
  attach_teacher(config, plan.source);
  RunPrediction prediction = std::move(plan.prediction);
  plan = fit_plan(std::move(config), std::move(plan.source), std::move(plan.asked), Purpose::run_here);
  plan.prediction = std::move(prediction);
}

void promise_whole_samples(TrainingPlan& plan, bool are_whole) {
  if (std::exchange(plan.settings.whole_samples, are_whole) == are_whole) return;
  plan.training = TrainingCompiler(plan.source.model, plan.layout, plan.settings).compile(plan.training.recompute);
  plan.programs = first_programs(plan.training.pipeline);
}

}  // namespace weft

#include "weft/compile/training.h"

#include <algorithm>

#include "weft/base/error.h"
#include "weft/base/parallel_for.h"
#include "weft/base/text.h"
#include "weft/compile/layout/whole_blocks.h"
#include "weft/compile/overlap/pairs.h"
#include "weft/compile/passes/backward.h"
#include "weft/compile/passes/update.h"
#include "weft/compile/pipeline/calls.h"
#include "weft/models/teacher.h"
#include "weft/ops/attention.h"
#include "weft/sharding/explicit_reshards.h"

namespace weft {
namespace {

void show(const TrainingSettings& settings, std::string_view pass, const std::string& name, const ShardedGraph& graph) {
  if (settings.after_pass) settings.after_pass(pass, name, graph);
}

BufferType mixed_types_of(const std::set<std::string>& weights) {
  return [&weights](const std::string& buffer) { return weights.contains(buffer) ? DType::bf16 : DType::f32; };
}

/// A reshard's gradient would regroup the terms of a sum, so here the reshards come last.
WholeGraph compile_exactly(const ShardedForward& forward, const Mesh& mesh, const TrainingSettings& settings,
                           const BatchSpec& spec) {
  WholeGraph whole{spec.name, forward.sharded, forward.weights};
  std::set<std::string> metrics;
  if (spec.training) {
    for (const Output& output : forward.sharded.graph.outputs()) {
      whole.sums[*metrics.insert(output.name).first] = forward.sharded.graph.value(output.value).type.shape;
    }
    whole.sharded = differentiated(std::move(whole.sharded), forward.trained);
    whole.digit_bits = digit_bits_for(whole.sharded.graph, metrics, settings.batch);
  }
  whole.sharded = with_exact_sums(whole.sharded, metrics, whole.digit_bits);
  if (settings.precision == Precision::mixed)
    whole.sharded = with_pinned_types(whole.sharded, mixed_types_of(whole.weights));
  if (spec.training) show(settings, "differentiate", spec.name, whole.sharded);
  whole.sharded = insert_reshards(whole.sharded, mesh, whole.weights, splits_exactly);
  show(settings, "insert-reshards", spec.name, whole.sharded);
  return whole;
}

WholeGraph compile_graph(const Model& model, const Layout& layout, const TrainingSettings& settings,
                         const BatchSpec& spec) {
  const ShardedForward forward = shard_forward(model, settings.objective, layout, spec, settings.quantization);
  show(settings, "shard", spec.name, forward.sharded);
  if (layout.options().exact) return compile_exactly(forward, layout.mesh(), settings, spec);
  WholeGraph whole{spec.name, insert_reshards(forward.sharded, layout.mesh(), forward.weights), forward.weights};
  show(settings, "insert-reshards", spec.name, whole.sharded);
  if (!spec.training) return whole;
  const Graph& graph = forward.sharded.graph;
  for (const Output& output : graph.outputs()) whole.sums[output.name] = graph.value(output.value).type.shape;
  whole.sharded = with_gradients(std::move(whole.sharded), layout.mesh(), forward.weights, forward.trained);
  show(settings, "differentiate", spec.name, whole.sharded);
  return whole;
}

std::vector<Recomputation> choose_recompute(const Recomputer& recomputer, const RecomputePlan& plan) {
  std::vector<Recomputation> recomputations;
  for (const std::string& layer : recomputer.layers()) {
    if (!plan.contains(layer)) continue;
    if (Recomputation recomputation = recomputer.choose(layer, plan.at(layer)); !recomputation.nodes.empty())
      recomputations.push_back(recomputation);
  }
  return recomputations;
}

void count_flops(const Graph& graph, double runs, int64_t seq, CompiledTraining& training) {
  for (const Node& node : graph.nodes()) {
    const double flops = runs * node.op->flops(graph.types(node.inputs));
    training.step_flops += flops;
    const auto* attention = node.as<AttentionOp>();
    if (attention == nullptr && node.place.needs_up_to == TokenRole::target) training.target_flops += flops;
    if (attention == nullptr) continue;
    training.attention_flops[attention->settings.window > 0 ? std::min(attention->settings.window, seq) : seq] += flops;
  }
}

/// What a frozen weight is held as, or a trained one's moments.
std::optional<DType> narrow_type(const Parameter& parameter, const TrainingSettings& settings) {
  if (parameter.frozen) return parameter.is_projection ? settings.base_dtype : std::nullopt;
  return parameter.decays ? settings.state_dtype : std::nullopt;
}

/// A gradient's accumulator is partial over all the axes that any of its terms is, so that none needs a transfer.
std::map<std::string, ParameterShardings> shard_parameters(std::span<const Parameter> parameters, const Layout& layout,
                                                           const ShardedGraph& sharded,
                                                           const TrainingSettings& settings) {
  std::map<std::string, Sharding> accumulators;
  for (const Output& output : sharded.graph.outputs()) {
    const Sharding& term = sharded.shardings[output.value];
    Sharding& all = accumulators.emplace(output.name, term).first->second;
    all.partial = partial_union(layout.mesh(), all, term);
  }
  std::map<std::string, Sharding> inputs;
  for (const ValueId id : sharded.graph.inputs()) inputs[sharded.graph.value(id).name] = sharded.shardings[id];
  std::map<std::string, ParameterShardings> shardings;
  for (const Parameter& parameter : parameters) {
    const Sharding& made =
        parameter.frozen ? inputs.at(parameter.name()) : accumulators.at(gradient_name(parameter.name()));
    // Under --exact, context ranks may split a gradient whose weight they do not.
    Sharding used = layout.options().exact ? inputs.at(parameter.name()) : made;
    used.partial = partial_union(layout.mesh(), used, made);
    shardings[parameter.name()] = parameter.is_buffer ? ParameterShardings{used, used, used}
                                                      : layout.parameter_shardings(parameter.shape(), used);
    if (layout.options().zero < 2) shardings[parameter.name()].gradient = made;
    if (!has_blocks(narrow_type(parameter, settings).value_or(DType::f32))) continue;
    ParameterShardings& own = shardings[parameter.name()];
    Sharding& narrow = parameter.frozen ? own.stored : own.optimizer;
    narrow = in_whole_blocks(parameter.shape(), narrow);
  }
  return shardings;
}

/// For each input of the stages, the pipeline ranks that read it, in rising order.
std::map<std::string, std::vector<int>> find_holders(const Schedule& schedule, const Stages& stages) {
  std::map<std::string, std::vector<int>> holders;
  for (int rank = 0; rank < schedule.ranks.size(); ++rank) {
    std::set<int> own_stages;
    for (const StageCall& call : schedule.ranks[rank]) own_stages.insert(call.stage);
    for (const int stage : own_stages) {
      const Graph& graph = stages.graphs[stage].graph;
      for (const ValueId id : graph.inputs()) {
        std::vector<int>& ranks = holders[graph.value(id).name];
        if (ranks.empty() || ranks.back() != rank) ranks.push_back(rank);
      }
    }
  }
  return holders;
}

void declare_state(Module& module, const HeldParameter& held, const TrainingSettings& settings) {
  const std::string& name = held.parameter.name();
  const Shape& shape = held.parameter.shape();
  const bool is_copy = held.holders.front() != module.pipeline_rank(), is_frozen = held.parameter.frozen;
  module.declare(name,
                 {{held.parameter.is_buffer ? DType::f32 : factor_type_of(settings.precision), shape},
                  held.shardings.stored,
                  BufferKind::weight,
                  is_copy,
                  !is_frozen || (settings.saves_frozen_weights && !is_teachers(name))},
                 is_frozen ? narrow_type(held.parameter, settings) : std::nullopt);
  if (is_frozen) return;
  module.declare(
      gradient_name(name),
      {{module.options().exact ? DType::binned : DType::f32, shape}, held.shardings.gradient, BufferKind::gradient});
  const auto state_buffer = [&](DType dtype, bool is_saved) {
    Buffer buffer{{dtype, shape}, held.shardings.optimizer, BufferKind::optimizer, is_copy, is_saved};
    buffer.on_host = settings.offloads_optimizer;
    return buffer;
  };
  for (const StateSpec& state : settings.optimizer->state(held.parameter)) {
    module.declare(state.name_for(name), state_buffer(state.dtype, state.is_saved),
                   state.may_be_narrowed ? narrow_type(held.parameter, settings) : std::nullopt);
  }
  if (settings.precision == Precision::mixed) module.declare(master_name(name), state_buffer(DType::f32, false));
}

void add_start(Module& module, std::span<const HeldParameter> trained, std::span<const HeldParameter> frozen,
               const TrainingSettings& settings) {
  const auto add = [&](std::string_view name, const ShardedGraph& sharded) {
    module.add_graph(std::string(name), sharded);
  };
  add(graphs::random_weights, random_weights_graph(trained, settings.seed, settings.precision));
  add(graphs::random_frozen_weights, random_weights_graph(frozen, settings.seed, settings.precision));
  add(graphs::initial_state, initial_state_graph(trained, *settings.optimizer));
  if (settings.precision == Precision::mixed) add(graphs::round_weights, rounded_weights_graph(trained));
}

bool is_dual_pipe(const std::string& pipeline) {
  return lower_case(pipeline) == "dualpipe" || lower_case(pipeline) == "dualpipe-v";
}

Schedule schedule_for(const LayoutOptions& options, int64_t micro_batches, const StagePartition& partition) {
  return make_schedule(options.pipeline, {.pp = options.pp,
                                          .micro_batches = static_cast<int>(micro_batches),
                                          .vpp = options.vpp,
                                          .times = partition.times,
                                          .max_activations = options.max_activations});
}

}  // namespace

BatchSpec micro_batch_spec(const Layout& layout, const TrainingSettings& settings) {
  const int64_t samples = std::min(settings.batch, settings.micro_batch * layout.options().dp);
  return {std::string(graphs::micro_batch), samples, settings.seq, true, settings.whole_samples};
}

TrainingCompiler::TrainingCompiler(const Model& model, const Layout& layout, const TrainingSettings& settings)
    : layout_(layout), settings_(settings), parameters_(all_parameters(model)) {
  const LayoutOptions& options = layout.options();
  const BatchSpec full = micro_batch_spec(layout, settings);
  graphs_.push_back(compile_graph(model, layout, settings, full));
  if (const int64_t rest = settings.batch % full.samples; rest > 0) {
    graphs_.push_back(compile_graph(model, layout, settings,
                                    {std::string(graphs::remainder), rest, full.seq, true, full.whole_samples}));
  }
  const BufferType mixed_types = mixed_types_of(graphs_[0].weights);
  for (const WholeGraph& whole : graphs_)
    recomputers_.emplace_back(whole.sharded, layout.mesh(),
                              settings.precision == Precision::mixed ? mixed_types : nullptr);
  if (settings.evaluates) {
    evaluation_ = compile_graph(model, layout, settings,
                                {std::string(graphs::evaluate), full.samples, full.seq, false, full.whole_samples});
  }

  if (settings.generation) generation_ = shard_generation(model, layout, *settings.generation, settings.quantization);

  const ShardedGraph& whole = graphs_.front().sharded;
  CompiledTraining& training = training_;
  count_flops(whole.graph, static_cast<double>(settings.batch) / static_cast<double>(full.samples), settings.seq,
              training);
  training.shardings = shard_parameters(parameters_, layout, whole, settings);
  training.partition =
      partition_stages(whole.graph, stage_count(options.pipeline, options.pp, options.vpp), options.cut);
  training.schedule = schedule_for(options, ceil_div(settings.batch, full.samples), training.partition);
}

RecomputePlan TrainingCompiler::in_every_layer(RecomputeRule rule) const {
  if (rule.most == Replay::gathers && !layout_.options().sequence_parallel) {
    refuse("--recompute gathers: makes those of --sp again, but --sp is off; add it, or give --recompute none");
  }
  RecomputePlan plan;
  for (const std::string& layer : recomputer().layers()) plan[layer] = rule;
  return plan;
}

CompiledTraining TrainingCompiler::compile(const RecomputePlan& plan) const {
  const LayoutOptions& options = layout_.options();
  const Mesh& mesh = layout_.mesh();
  const WholeGraph& whole = graphs_.front();
  CompiledTraining training = training_;
  training.recompute = plan;
  const Schedule& schedule = training.schedule;

  std::vector<StagedGraph> staged;
  for (size_t i = 0; i < graphs_.size(); ++i) {
    const WholeGraph& whole = graphs_[i];
    const std::vector<Recomputation> recomputations = choose_recompute(recomputers_[i], plan);
    if (i == 0) training.recomputations = recomputations;
    std::optional<WholeGraph> recomputing;
    if (!recomputations.empty())
      recomputing = {whole.name, recomputers_[i].with_recompute(recomputations), whole.weights};
    const WholeGraph& chosen = recomputing ? *recomputing : whole;
    show(settings_, "recompute", whole.name, chosen.sharded);
    const StagedGraph& stages = staged.emplace_back(stage_graph(chosen, mesh, training.partition, schedule));
    for (int stage = 0; stage < schedule.stages; ++stage)
      show(settings_, "split-stages", stages.graph_name(stage), stages.stages.graphs[stage]);
  }

  const std::map<std::string, std::vector<int>> holders = find_holders(schedule, staged.front().stages);
  std::vector<std::vector<HeldParameter>> held(options.pp), frozen(options.pp);
  for (const Parameter& parameter : parameters_) {
    // A trained copy may stand in for it.
    if (parameter.frozen && !holders.contains(parameter.name())) continue;
    const std::vector<int>& ranks = holders.at(parameter.name());
    const bool is_embedding =
        settings_.embedding_rate && (parameter.dim_names[0] == "vocab" || parameter.dim_names[0] == "position");
    for (const int rank : ranks) {
      (parameter.frozen ? frozen : held)[rank].push_back(
          {parameter, training.shardings.at(parameter.name()), ranks, is_embedding});
    }
  }
  Pipeline& pipeline = training.pipeline;
  for (int rank = 0; rank < options.pp; ++rank) {
    Module& module =
        pipeline.modules.emplace_back(mesh, rank,
                                      ModuleOptions{settings_.overlap, settings_.link_byte_cost, settings_.precision,
                                                    settings_.after_pass, options.exact});
    for (const HeldParameter& parameter : held[rank]) declare_state(module, parameter, settings_);
    for (const HeldParameter& parameter : frozen[rank]) declare_state(module, parameter, settings_);
    if (!settings_.is_only_simulated) add_start(module, held[rank], frozen[rank], settings_);
  }

  const auto graph_of = [&](int micro_batch) -> const StagedGraph& {
    return micro_batch + 1 == schedule.micro_batches ? staged.back() : staged.front();
  };
  const bool pairs = settings_.overlap != Overlap::off && options.ep > 1 && is_dual_pipe(options.pipeline);
  const Pairing pairing = pairs ? pair_calls(schedule, training.partition.times)
                                : Pairing{.timeline = simulate_schedule(schedule, training.partition.times, 0)};
  auto calls = add_stages(pipeline, schedule, pairing.timeline, graph_of, settings_.compile_threads);
  parallel_for(options.pp, settings_.compile_threads, [&](int rank) {
    Module& module = pipeline.modules[rank];
    for (size_t call = 0; pairs && call < calls[rank].size(); ++call) {
      calls[rank][call].leads_pair = pairing.leads[rank][call];
    }
    std::vector<StepSum> sums;
    for (const auto& [name, shape] : whole.sums) sums.push_back({name, shape, module.buffers().contains(name)});
    module.add_graph(
        std::string(graphs::update),
        insert_reshards(update_graph(held[rank], {frozen[rank], settings_.router_bias_rate}, *settings_.optimizer, mesh,
                                     {rank, options.pp}, sums, settings_.overlap, settings_.precision,
                                     settings_.limits_norm, whole.digit_bits),
                        mesh, {}, options.exact ? splits_exactly : nullptr));
    calls[rank].push_back({std::string(graphs::update)});
    module.add_sequence(sequences::step, std::move(calls[rank]));
  });

  if (evaluation_) add_forward_sequence(pipeline, *evaluation_, training.partition, schedule);
  if (generation_) add_generation(pipeline, *generation_, training.partition, schedule);
  return training;
}

CompiledTraining compile_training(const Model& model, const Layout& layout, const TrainingSettings& settings) {
  return TrainingCompiler(model, layout, settings).compile({});
}

Pipeline compile_evaluation(const Model& model, int64_t samples, int64_t seq, Precision precision) {
  const Layout layout({}, model.parameters());
  const WholeGraph whole = compile_graph(model, layout, {}, {std::string(graphs::evaluate), samples, seq});
  const StagePartition partition = partition_stages(whole.sharded.graph, 1);
  Pipeline pipeline{{Module({}, 0, {.precision = precision})}};
  pipeline.modules[0].declare_frozen(model.parameters());
  add_forward_sequence(pipeline, whole, partition, schedule_for(layout.options(), 1, partition));
  return pipeline;
}

}  // namespace weft

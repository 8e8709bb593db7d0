#include "weft/plan/probe.h"

#include <algorithm>
#include <memory>
#include <set>

#include "weft/base/parallel_for.h"
#include "weft/compile/layout/layout_check.h"
#include "weft/models/teacher.h"

namespace weft {
namespace {

constexpr double PartCosts::*figures[] = {&PartCosts::forward_s,     &PartCosts::pass_s,  &PartCosts::update_s,
                                          &PartCosts::update_link_s, &PartCosts::weights, &PartCosts::gradients,
                                          &PartCosts::optimizer,     &PartCosts::buffers, &PartCosts::saved,
                                          &PartCosts::late,          &PartCosts::host};

Model with_layers(Model model, std::span<const int64_t> layers) {
  model.forward = [forward = model.forward, kept = std::set(layers.begin(), layers.end())](ModelBuilder& builder) {
    builder.keep_layers(kept);
    return forward(builder);
  };
  return model;
}

Model with_teacher_layers(Model model, std::span<const int64_t> layers) {
  if (model.teacher) model.teacher = std::make_shared<Model>(with_layers(*model.teacher, layers));
  return model;
}

double weight_gradient_input_bytes(const Module& module) {
  const ShardedGraph& sharded = module.graphs().at(std::string(graphs::micro_batch));
  const Graph& graph = sharded.graph;
  std::set<ValueId> read;
  for (const Node& node : graph.nodes()) {
    if (node.place.phase != Phase::weight_gradient) continue;
    for (ValueId id : node.inputs) {
      NodeId maker = graph.value(id).producer;
      for (; maker != no_node && graph.nodes()[maker].op->is_view(); maker = graph.value(id).producer) {
        id = graph.nodes()[maker].inputs[0];
      }
      if (maker != no_node && graph.nodes()[maker].place.phase != Phase::weight_gradient) read.insert(id);
    }
  }
  size_t bytes = 0;
  for (const ValueId id : read) bytes += largest_part_bytes(sharded, module.mesh(), id);
  return static_cast<double>(bytes);
}

double update_link_seconds(const Workload& workload, const Machine& machine) {
  double inside_s = 0, outside_s = 0;
  for (const Activity& activity : workload.ranks[0].activities) {
    if (activity.kind != Activity::Kind::collective || !activity.is_of_update) continue;
    const TransferWork& work = workload.transfers[activity.index];
    (work.group.hosts > 1 ? outside_s : inside_s) += transfer_time(work, machine).busy_s;
  }
  return outside_s > 0 ? outside_s : inside_s;
}

/// What a step of two micro-batches shows.
struct ShallowStep {
  int64_t layers = 0;
  PartCosts all;
  /// Only the times.
  PartCosts embedding;
  double transient = 0, recomputed = 0, program = 0;
};

void time_first_pass(const Program& program, std::span<const SimulatedSpan> spans, ShallowStep& step) {
  std::set<std::string_view> before_layers;
  bool has_met_layer = false;
  auto span = spans.begin();
  for (const ProgramCall& call : program.sequences.find(sequences::step)->second) {
    if (call.micro_batch > 0) break;
    for (const Instruction& instruction : program.instructions_of(call)) {
      const Place& place = instruction.place;
      has_met_layer |= place.is_layer && instruction.is_kernel();
      if (!has_met_layer && !place.is_layer && instruction.is_kernel()) before_layers.insert(place.scope);
      const double seconds = span++->end_s - step.all.pass_s;
      const PartCosts time{call.work == Work::forward ? seconds : 0, seconds};
      step.all.add(time);
      if (before_layers.contains(place.scope)) step.embedding.add(time);
    }
  }
}

ShallowStep run_shallow(const PlanRequest& request, const Model& model, Candidate candidate, bool is_piped) {
  // The layers that are left may lack what the layout splits.
  const ModelUnits units = count_units(all_parameters(model));
  if (units.experts == 0) {
    candidate.layout.ep = 1;
    candidate.layout.expert_tp = 0;
  }
  if (!units.own.has_heads && candidate.layout.cp_mode == ContextMode::ulysses) {
    candidate.layout.cp_mode = ContextMode::ring;
    candidate.layout.exact = false;
  }
  TrainingSettings settings = request.settings;
  settings.batch = 2 * candidate.micro_batch * candidate.layout.dp;
  settings.compile_threads = 1;
  settings.evaluates = false;
  settings.generation.reset();
  const auto [training, programs] = compile_candidate(model, settings, candidate);
  const Program& program = programs.front();
  Workload workload = step_workload(programs, request.machine.ranks_per_host);
  workload.pipeline_crosses_hosts = is_piped && request.ranks > request.machine.ranks_per_host;
  workload.job_ranks = request.ranks;
  // The whole model's arena is another.
  workload.largest_arena_bytes = 1;
  const SimulatedStep simulated = simulate_step(workload, request.machine, true);

  const auto real = [](auto number) { return static_cast<double>(number); };
  const MemoryUse use = request.memory_model(training.pipeline, programs).front();
  ShallowStep step{.layers = training.partition.layers[0],
                   .all = {.update_link_s = update_link_seconds(workload, request.machine),
                           .weights = real(use.weights),
                           .gradients = real(use.gradients),
                           .optimizer = real(use.optimizer),
                           .buffers = real(use.buffers),
                           .saved = real(program.saved_bytes),
                           .late = weight_gradient_input_bytes(training.pipeline.modules[0]),
                           .host = real(use.host)},
                   .transient = real(use.activations) - real(program.saved_bytes),
                   .program = real(use.program)};
  for (const Recomputation& one : training.recomputations)
    step.recomputed = std::max(step.recomputed, real(one.freed_bytes));
  time_first_pass(program, simulated.spans[0], step);
  step.all.update_s = simulated.step_s - request.machine.step_s - 2 * step.all.pass_s;
  return step;
}

PartCosts excess(PartCosts more, const PartCosts& less) {
  for (const auto figure : figures) more.*figure = std::max(0.0, more.*figure - less.*figure);
  return more;
}

/// What all the teacher's layers add to the step of `shallow`, whose teacher has none. That step becomes the last
/// tried.
PartCosts cost_of_teacher(const PlanRequest& request, Model shallow, const Candidate& candidate, bool is_piped,
                          ShallowStep& step) {
  const LayerKinds kinds = find_layer_kinds(*request.model.teacher, request.settings.seq);
  shallow.teacher = request.model.teacher;
  std::vector<PartCosts> of_kind(kinds.count);
  for (size_t samples = 1; samples <= kinds.samples.size(); ++samples) {
    const Model model = with_teacher_layers(shallow, std::span(kinds.samples).first(samples));
    const PartCosts before = std::exchange(step, run_shallow(request, model, candidate, is_piped)).all;
    of_kind[kinds.of_layer[kinds.samples[samples - 1]]] = excess(step.all, before);
  }
  PartCosts all;
  for (const size_t kind : kinds.of_layer) all.add(of_kind[kind]);
  return all;
}

}  // namespace

void PartCosts::add(const PartCosts& other, double times) {
  for (const auto figure : figures) this->*figure += times * other.*figure;
}

Probe take_probe(const PlanRequest& request, const LayerKinds& kinds, const Candidate& candidate, bool is_piped) {
  const auto shallow = [&](size_t samples) {
    return with_teacher_layers(with_layers(request.model, std::span(kinds.samples).first(samples)), {});
  };
  Probe probe{std::vector<PartCosts>(kinds.count)};
  // Each run adds a layer. The first of a kind also pays for what all share, so a second takes its place.
  const size_t first =
      std::ranges::count(kinds.samples, size_t{0}, [&](int64_t layer) { return kinds.of_layer[layer]; }) > 1 ? 1 : 0;
  std::vector<ShallowStep> runs(kinds.samples.size() + 1);
  // The longest begin first.
  parallel_for(kinds.can_leave_out ? runs.size() - first : 1, request.settings.compile_threads, [&](size_t index) {
    const size_t samples = kinds.samples.size() - index;
    runs[samples] = run_shallow(request, shallow(samples), candidate, is_piped);
  });
  ShallowStep step = runs.back();
  PartCosts ends;
  if (!kinds.can_leave_out) {
    for (PartCosts& layer : probe.layers) layer.add(step.all, 1 / static_cast<double>(step.layers));
  } else {
    for (size_t samples = first; samples < kinds.samples.size(); ++samples)
      probe.layers[kinds.of_layer[kinds.samples[samples]]] = excess(runs[samples + 1].all, runs[samples].all);
    ends = step.all;
    for (const int64_t layer : kinds.samples) ends = excess(ends, probe.layers[kinds.of_layer[layer]]);
  }

  const double share = request.model.tied ? 1 : 0.5;
  probe.head = {.update_s = share * ends.update_s,
                .update_link_s = share * ends.update_link_s,
                .weights = share * ends.weights,
                .gradients = share * ends.gradients,
                .optimizer = share * ends.optimizer};
  probe.embedding = probe.head;
  probe.embedding.forward_s = std::min(step.embedding.forward_s, ends.forward_s);
  probe.embedding.pass_s = std::min(step.embedding.pass_s, ends.pass_s);
  probe.head.add({.forward_s = ends.forward_s - probe.embedding.forward_s,
                  .pass_s = ends.pass_s - probe.embedding.pass_s,
                  .buffers = ends.buffers,
                  .saved = ends.saved,
                  .late = ends.late / 2});
  if (request.model.teacher) {
    // Its layers are spread over the stages as evenly as the model's.
    const PartCosts teacher = cost_of_teacher(request, shallow(kinds.samples.size()), candidate, is_piped, step);
    for (PartCosts& layer : probe.layers) layer.add(teacher, 1 / static_cast<double>(kinds.layers()));
  }
  probe.head_transient = step.transient;
  probe.layer_transient = std::min(step.transient, step.recomputed);
  probe.program = step.program;
  return probe;
}

}  // namespace weft

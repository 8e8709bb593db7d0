#include "weft/stablehlo/partition.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "weft/sharding/axes.h"
#include "weft/stablehlo/local_op.h"
#include "weft/stablehlo/rules.h"

namespace weft::stablehlo {
namespace {

/// Every collective lists them all.
constexpr int64_t most_listed_devices = 1 << 16;

void check_partitionable(const Module& module, const FlatProgram& program) {
  const Token& place = module.meshes.empty() ? *module.entry().name : *module.meshes.back().place;
  if (program.meshes.count() != 1) {
    refuse_at(place, "a program on {} meshes cannot be partitioned; declare one sdy.mesh", program.meshes.count());
  }
  if (program.meshes.lists_devices(0)) {
    refuse_at(place,
              "a mesh with device_ids cannot be partitioned; remove them, and order the devices when you run it");
  }
  if (program.mesh.size() > most_listed_devices) {
    refuse_at(place, "a mesh of over {} devices cannot be partitioned; use a smaller one", most_listed_devices);
  }
  if (program.unknown_ops.empty()) return;
  const auto& [name, use] = *program.unknown_ops.begin();
  refuse_at(*use, "{} cannot be partitioned: it is unknown; give it an sdy.sharding_rule attribute", name);
}

std::string return_line(std::string_view name, const Locals& values) {
  return values.empty() ? std::string(name) : fmt::format("{} {} : {}", name, names_of(values), types_of(values));
}

class ProgramPartitioner {
 public:
  ProgramPartitioner(const Module& module, const FlatProgram& program, const std::vector<Sharding>& shardings,
                     const ProgramPlan& plan)
      : module_(module),
        program_(program),
        shardings_(shardings),
        plan_(plan),
        code_(program.mesh, program.regions.size()),
        locals_(program.values.size()) {}

  std::string run() && {
    const Locals parts = declare(program_.arguments);
    for (const FlatRegion& region : program_.regions) declare(region.variables);
    for (size_t at = 0; at < program_.ops.size(); ++at) {
      const FlatOp& op = program_.ops[at];
      if (op.kind == FlatKind::control) {
        write_control(at);
      } else if (op.kind != FlatKind::group && !op.leaves_region()) {
        write_op(at);
      }
    }
    code_.enter(0);
    code_.write({}, return_line("sdy.return", locals_of(program_.results)));
    return wrap(parts);
  }

 private:
  /// The arguments or the results of @main.
  struct Border {
    Locals wholes;
    std::vector<std::string> shardings;
    std::vector<std::string> declarations;
  };

  Locals declare(const std::vector<ValueId>& ids) {
    for (const ValueId id : ids) locals_[id] = code_.declare(local_type(program_.values[id].type, shardings_[id]));
    return locals_of(ids);
  }

  Locals locals_of(const std::vector<ValueId>& ids) const {
    Locals found;
    for (const ValueId id : ids) found.push_back(locals_[id]);
    return found;
  }

  Local read(size_t at, size_t input) {
    const FlatOp& op = program_.ops[at];
    const Route& route = plan_.ops[at].reads[input];
    auto& made = copies_[{op.inputs[input], op.region_of(input)}];
    for (const auto& [sharding, local] : made) {
      if (sharding == route.to()) return local;
    }
    code_.enter(op.region_of(input));
    return made.emplace_back(route.to(), code_.reshard(locals_[op.inputs[input]], route, "add")).second;
  }

  /// Terms can pass an op one by one only if it is linear in all of its operands together.
  void check_unreduced(const FlatOp& op, const Axes& carried) const {
    const auto has_terms = [&](ValueId id) { return outside_of(carried, shardings_[id].partial).empty(); };
    const bool is_linear =
        is_among(op.source->short_name(),
                 " add broadcast_in_dim concatenate convert negate reshape reverse slice subtract transpose ");
    const bool is_border = op.source->name == "sdy.manual_computation";
    if (is_border && op.outputs.empty()) refuse_to_partition(*op.source, "it has side effects only; remove it");
    if ((is_border && !shardings_[op.outputs[0]].partial.empty()) ||
        (!carried.empty() && !(is_linear && std::ranges::all_of(op.inputs, has_terms)))) {
      refuse_to_partition(*op.source, "unreduced axes cannot pass through it; reduce them first");
    }
  }

  void write_op(size_t at) {
    const FlatOp& op = program_.ops[at];
    const OpPlan& plan = plan_.ops[at];
    check_unreduced(op, plan.carried);
    const auto reads_evenly = [&](const Route& route, ValueId id) {
      return divides(route.to(), program_.values[id].type.shape);
    };
    const auto makes_evenly = [&](const Route& route, ValueId id) {
      return divides(route.from, program_.values[id].type.shape);
    };
    if (!std::ranges::equal(plan.reads, op.inputs, reads_evenly) ||
        !std::ranges::equal(plan.makes, op.outputs, makes_evenly)) {
      refuse_to_partition(*op.source, "its rule gives uneven parts; correct the sizes of its factors");
    }
    Locals values;
    for (size_t i = 0; i < op.inputs.size(); ++i) values.push_back(read(at, i));
    code_.enter(op.region);
    // A device's part is the same on both sides of a copy, and of a manual computation's border.
    if (op.computes() && op.source->name != "sdy.manual_computation") {
      values = write_local_op(code_, module_, *op.source, plan, std::move(values));
    } else if (op.source->short_name() == "optimization_barrier") {
      values = {code_.op("optimization_barrier", values, values[0].type)};
    }
    for (size_t i = 0; i < op.outputs.size(); ++i) {
      locals_[op.outputs[i]] = code_.reshard(values[i], plan.makes[i], combiner_of(*op.source));
    }
  }

  void write_control(size_t at) {
    const FlatOp& op = program_.ops[at];
    const std::vector<size_t> copies = program_.copies_after(at);
    const auto handed_over = [&](size_t input) {
      Locals values;
      for (const size_t copy : copies) values.push_back(read(copy, input));
      return values;
    };
    const bool is_loop = op.source->short_name() == "while";
    const Locals steering{read(at, 0)};
    const Locals operands = is_loop ? handed_over(0) : steering;
    std::vector<std::string> regions;
    for (size_t i = 0; i < op.regions.size(); ++i) {
      const Locals returned = is_loop && i == 0 ? steering : handed_over(i);
      code_.enter(op.regions[i]);
      code_.write({}, return_line("stablehlo.return", returned));
      const std::string variables = declarations_of(locals_of(program_.regions[op.regions[i]].variables));
      regions.push_back(
          fmt::format("{{\n{}{}}}", is_loop ? "^bb0(" + variables + "):\n" : "", code_.take(op.regions[i])));
    }
    std::vector<ValueId> outputs;
    for (const size_t copy : copies) outputs.push_back(program_.ops[copy].outputs[0]);
    const Locals results = declare(outputs);
    code_.enter(op.region);
    code_.write(results, fmt::format("\"{}\"({}) ({}) : ({}) -> ({})", op.source->name, names_of(operands),
                                     fmt::join(regions, ", "), types_of(operands), types_of(results)));
  }

  Border border(const std::vector<ValueId>& ids, std::string_view prefix, bool declares_names) const {
    Border made;
    for (const ValueId id : ids) {
      made.wholes.push_back({fmt::format("{}{}", prefix, made.wholes.size()), program_.values[id].type});
      made.shardings.push_back(program_.meshes.write_sharding(shardings_[id], 0));
      const Locals whole{made.wholes.back()};
      made.declarations.push_back(fmt::format("{} {{sdy.sharding = #sdy.sharding{}}}",
                                              declares_names ? declarations_of(whole) : types_of(whole),
                                              made.shardings.back()));
    }
    return made;
  }

  std::string wrap(const Locals& parts) {
    const Border in = border(program_.arguments, "%arg", true);
    const Border out = border(program_.results, "%result", false);
    Axes all;
    for (int axis = 0; axis < program_.mesh.axes().size(); ++axis) all.push_back(program_.mesh.whole(axis));
    const std::string body = code_.take(0);
    code_.write(out.wholes, fmt::format("sdy.manual_computation({}) in_shardings=[{}] out_shardings=[{}] "
                                        "manual_axes={{{}}} ({}) {{\n{}}} : ({}) -> ({})",
                                        names_of(in.wholes), fmt::join(in.shardings, ", "),
                                        fmt::join(out.shardings, ", "), program_.meshes.write_axes(all),
                                        declarations_of(parts), body, types_of(in.wholes), types_of(out.wholes)));
    code_.write({}, return_line("return", out.wholes));
    const std::string main = code_.take(0);
    for (const Operation& mesh : module_.meshes) code_.write({}, fmt::format("sdy.mesh {}", text_of(mesh.tokens)));
    code_.write({}, fmt::format("func.func public @main({}) -> ({}) {{\n{}}}", fmt::join(in.declarations, ", "),
                                fmt::join(out.declarations, ", "), main));
    return fmt::format("module attributes {{mhlo.num_partitions = {} : i32, mhlo.num_replicas = 1 : i32}} {{\n{}}}\n",
                       program_.mesh.size(), code_.take(0));
  }

  const Module& module_;
  const FlatProgram& program_;
  const std::vector<Sharding>& shardings_;
  const ProgramPlan& plan_;
  DeviceCode code_;
  Locals locals_;
  std::map<std::pair<ValueId, int>, std::vector<std::pair<Sharding, Local>>> copies_;  // by value and region
};

}  // namespace

std::string partition(const Module& module, const FlatProgram& program, const std::vector<Sharding>& shardings,
                      const ProgramPlan& plan) {
  check_partitionable(module, program);
  return ProgramPartitioner(module, program, shardings, plan).run();
}

}  // namespace weft::stablehlo

#include <algorithm>
#include <unordered_map>

#include "weft/base/limits.h"
#include "weft/sharding/manual_rule.h"
#include "weft/stablehlo/flat_program.h"
#include "weft/stablehlo/manual_border.h"
#include "weft/stablehlo/rules.h"

namespace weft::stablehlo {
namespace {

/// Calls can multiply a short text without limit.
constexpr size_t most_flat_ops = 1'000'000;

using Ids = std::vector<ValueId>;

void expect_count(const Operation& op, std::string_view what, size_t found, size_t wanted) {
  if (found != wanted) refuse_at(*op.place, "{} needs {} {}, but has {}", op.name, wanted, what, found);
}

bool keeps_constants(const Operation& op, const FactorRule& rule) {
  constexpr std::string_view cheap[] = {"constant", "iota", "broadcast_in_dim", "reshape", "slice"};
  return rule.role == OpRole::elementwise || std::ranges::count(cheap, op.name.substr(op.name.find('.') + 1)) > 0;
}

class Flattener {
 public:
  explicit Flattener(const Module& module) : module_(module), meshes_(module) {}

  FlatProgram run(const Function& main) && {
    for (const Declaration& argument : main.body.arguments) program_.arguments.push_back(declare(argument));
    const Ids returned = add_function_body(main, program_.arguments);
    const Operation& exit = main.body.operations.back();
    for (size_t i = 0; i < returned.size(); ++i) {
      const ValueId result = program_.add_value({main.results[i].type, nullptr, annotation_of(main.results[i])});
      add_copy(exit, {returned[i]}, result, OpRole::result);
      program_.results.push_back(result);
    }
    program_.mesh = meshes_.joint();
    program_.meshes = std::move(meshes_);
    return std::move(program_);
  }

 private:
  using Scope = std::unordered_map<std::string_view, ValueId>;

  FlatValue& value(ValueId id) { return program_.values[id]; }

  std::optional<Annotation> annotation_of(const Declaration& declaration) {
    if (declaration.attributes == nullptr) return std::nullopt;
    std::optional<Cursor> cursor = find_attribute(declaration.attributes->inside, "sdy.sharding");
    if (!cursor) return std::nullopt;
    cursor->expect("#sdy.sharding");
    return meshes_.read_sharding(cursor->expect("<"), declaration);
  }

  ValueId declare(const Declaration& declaration) {
    return program_.add_value({declaration.type, &declaration, annotation_of(declaration)});
  }

  Ids declare_results(const Operation& op) {
    Ids results;
    for (const Declaration& result : op.results) results.push_back(declare(result));
    if (std::optional<Cursor> cursor = find_attribute(op.tokens, "sdy.sharding")) {
      cursor->expect("#sdy.sharding_per_value");
      const std::vector annotations = meshes_.read_shardings(Cursor(cursor->expect("<")).expect("["), op.results);
      for (size_t i = 0; i < results.size(); ++i) value(results[i]).annotation = annotations[i];
    }
    return results;
  }

  void bind(const Declaration& declaration, ValueId id) {
    if (!names_.emplace(declaration.name, id).second) {
      refuse_at(*declaration.place, "{} is defined twice; rename one", declaration.name);
    }
  }

  Ids look_up_operands(const Operation& op) {
    if (!op.operand_types.empty()) expect_count(op, "operands", op.operands.size(), op.operand_types.size());
    Ids operands;
    for (const Token* name : op.operands) {
      auto found = names_.find(name->text);
      if (found == names_.end()) refuse_at(*name, "{} is not defined; define it before this use", name->text);
      if (!op.operand_types.empty() && op.name != "stablehlo.reduce") {
        expect_shape(*name, found->second, op.operand_types[operands.size()].shape);
      }
      operands.push_back(found->second);
    }
    return operands;
  }

  void expect_shape(const Token& place, ValueId id, const Shape& shape) {
    if (value(id).type.shape == shape) return;
    refuse_at(place, "{} has the shape {} where {} is needed; correct the types",
              value(id).declaration == nullptr ? "a value" : value(id).declaration->name,
              to_string(value(id).type.shape), to_string(shape));
  }

  /// Blocks count too, since a call without operands or results adds no op.
  void check_size(const Token& place) const {
    if (program_.ops.size() + block_count_ < most_flat_ops) return;
    refuse_at(place, "with its calls inlined, the program has over {} ops; shard a part", most_flat_ops);
  }

  FlatOp& add_op(FlatOp op) {
    check_size(*op.source->place);
    op.block = blocks_.empty() ? 0 : blocks_.back();
    op.region = region_;
    op.source_line = source_line_;
    return program_.ops.emplace_back(std::move(op));
  }

  void add_control(const Operation& op, const Ids& steering, std::vector<int> regions) {
    expect_count(op, "scalar that steers it", steering.size(), 1);
    expect_shape(*op.place, steering[0], {});
    add_op({&op, {.operands = {TensorFactors()}}, steering, {}, FlatKind::control}).regions = std::move(regions);
  }

  FlatOp& add_copy(const Operation& op, const Ids& sources, ValueId target, OpRole role = OpRole::handover) {
    for (const ValueId source : sources) expect_shape(*op.place, source, value(target).type.shape);
    FactorRule rule = elementwise_rule(value(target).type.shape, sources.size());
    rule.role = role;
    value(target).is_handed_over = role == OpRole::handover;
    return add_op({&op, std::move(rule), sources, {target}, FlatKind::copy});
  }

  /// Returns what the block returns.
  Ids add_graph(const Token& place, const Block& block, const Ids& arguments) {
    if (block.operations.empty() || !block.operations.back().is_return()) {
      refuse_at(place, "a block of {} does not end with a return; add one", place.text);
    }
    if (blocks_.size() >= deepest_nesting) refuse_at(place, "calls nest without end; rewrite the recursion as a loop");
    check_size(place);
    blocks_.push_back(++block_count_);
    for (size_t i = 0; i < arguments.size(); ++i) bind(block.arguments[i], arguments[i]);
    for (const Operation& op : std::span(block.operations).first(block.operations.size() - 1)) add_operation(op);
    Ids returned = look_up_operands(block.operations.back());
    for (const Declaration& argument : block.arguments) names_.erase(argument.name);
    for (const Operation& op : block.operations) {
      for (const Declaration& result : op.results) names_.erase(result.name);
    }
    blocks_.pop_back();
    return returned;
  }

  /// Returns what the region returns, and adds its index to `regions`.
  Ids add_region(const Operation& op, const Block& block, const Ids& variables, std::vector<int>& regions) {
    regions.push_back(static_cast<int>(program_.regions.size()));
    program_.regions.push_back({region_, variables});
    const int outer = std::exchange(region_, regions.back());
    Ids returned = add_graph(*op.place, block, variables);
    region_ = outer;
    return returned;
  }

  /// A body that sees no values from outside.
  Ids add_isolated_block(const Token& place, const Block& block, const Ids& arguments, size_t results) {
    Scope outer = std::exchange(names_, {});
    Ids returned = add_graph(place, block, arguments);
    names_ = std::move(outer);
    expect_count(block.operations.back(), "operands", returned.size(), results);
    return returned;
  }

  Ids add_function_body(const Function& function, const Ids& arguments) {
    return add_isolated_block(*function.name, function.body, arguments, function.results.size());
  }

  void add_operation(const Operation& op) {
    const Ids operands = look_up_operands(op);
    const Ids results = declare_results(op);
    if (op.is_return()) refuse_at(*op.place, "ops follow this return; remove them");
    // A value of dynamic shape can only go from the arguments straight to the results.
    for (const Ids& ids : {operands, results}) {
      for (const ValueId id : ids) value(id).type.expect_static();
    }
    const std::string outer_line = source_line_;
    if (std::string line = op.tokens.empty() ? "" : module_.source_line(op.tokens.back()); !line.empty()) {
      source_line_ = std::move(line);
    }
    if (op.name == "call" || op.name == "func.call") {
      add_call(op, operands, results);
    } else if (op.name == "stablehlo.while") {
      add_while(op, operands, results);
    } else if (op.name == "stablehlo.case" || op.name == "stablehlo.if") {
      add_branches(op, operands, results);
    } else if (op.name == "stablehlo.optimization_barrier") {
      expect_count(op, "operands", operands.size(), results.size());
      for (size_t i = 0; i < results.size(); ++i) add_copy(op, {operands[i]}, results[i]);
    } else if (op.name == "sdy.manual_computation") {
      add_manual_computation(op, operands, results);
    } else if (op.name == "sdy.sharding_group") {
      expect_count(op, "operands", operands.size(), 1);
      expect_count(op, "results", results.size(), 0);
      add_op({&op, barrier_rule(op, std::vector<TensorType>{value(operands[0]).type}), operands, {}, FlatKind::group});
    } else if (op.name == "sdy.sharding_constraint" || op.name == "sdy.reshard" ||
               op.name == "sdy.propagation_barrier") {
      add_marker(op, operands, results);
    } else {
      add_plain(op, operands, results);
    }
    for (size_t i = 0; i < results.size(); ++i) bind(op.results[i], results[i]);
    source_line_ = outer_line;
  }

  void add_plain(const Operation& op, const Ids& operands, const Ids& results) {
    std::vector<TensorType> types;
    for (const ValueId operand : operands) types.push_back(value(operand).type);
    std::optional<FactorRule> rule = find_rule(op, types);
    if (!rule) {
      const std::string_view target = op.symbol();
      program_.unknown_ops.emplace(fmt::format("{}{}{}", op.name, target.empty() ? "" : " ", target), op.place);
      rule = barrier_rule(op, types);
    }
    const bool cheap = results.size() == 1 && keeps_constants(op, *rule);
    if (cheap) value(results[0]).is_constant = all_constant(operands);
    costly_ops_ += cheap ? 0 : 1;
    const FlatKind kind = op.name == "stablehlo.concatenate" ? FlatKind::concatenation : FlatKind::plain;
    add_op({&op, std::move(*rule), operands, results, kind}).collective_axes = collective_axes(op);
  }

  bool all_constant(const Ids& ids) {
    return std::ranges::all_of(ids, [&](ValueId id) { return value(id).is_constant; });
  }

  /// The manual axes along which the devices of one replica group, or of one pair, differ.
  Axes collective_axes(const Operation& op) const {
    for (const std::string_view name : {"replica_groups", "source_target_pairs"}) {
      std::optional<Cursor> cursor = find_attribute(op.tokens, name);
      if (!cursor || !cursor->accept("dense")) continue;
      Cursor rows(cursor->expect("<"));
      if (rows.at("[")) return meshes_.axes_within(rows.expect("["), manual_axes_);
    }
    return {};
  }

  void add_marker(const Operation& op, const Ids& operands, const Ids& results) {
    expect_count(op, "operands", operands.size(), 1);
    expect_count(op, "results", results.size(), 1);
    FlatOp& marker = add_copy(op, operands, results[0], OpRole::elementwise);
    const bool is_constraint = op.name == "sdy.sharding_constraint";
    value(results[0]).is_constant = !is_constraint && all_constant(operands);
    costly_ops_ += is_constraint ? 1 : 0;
    if (op.name == "sdy.propagation_barrier") {
      Cursor direction = op.attribute("allowed_direction");
      marker.rule.role = OpRole::handover;
      marker.rule.allowed = direction.accept("FORWARD") ? Direction::forward : Direction::backward;
      if (direction.accept("NONE")) marker.rule.allowed = Direction::none;
      if (marker.rule.allowed == Direction::backward) direction.expect("BACKWARD");
      return;
    }
    Cursor cursor(op.tokens, *op.place);
    cursor.expect_sigil('%', "an operand");
    value(results[0]).annotation = meshes_.read_sharding(cursor.expect("<"), op.results[0]);
    if (is_constraint) {
      marker.kind = FlatKind::constraint;
    } else {
      marker.rule.allowed = Direction::none;
    }
  }

  void add_call(const Operation& op, const Ids& operands, const Ids& results) {
    const auto found = module_.functions.find(op.symbol());
    if (found == module_.functions.end()) refuse_at(*op.place, "there is no function {}; define it", op.symbol());
    const Function& callee = found->second;
    expect_count(op, "operands", operands.size(), callee.body.arguments.size());
    expect_count(op, "results", results.size(), callee.results.size());
    const size_t first_value = program_.values.size();
    const size_t costly_before = costly_ops_;
    Ids arguments;
    for (const Declaration& argument : callee.body.arguments) {
      arguments.push_back(declare(argument));
      value(arguments.back()).splits_evenly = true;
      add_copy(op, {operands[arguments.size() - 1]}, arguments.back());
    }
    const Ids returned = add_function_body(callee, arguments);
    const bool is_constant = costly_ops_ == costly_before && all_constant(operands);
    for (size_t i = 0; i < results.size(); ++i) {
      add_copy(op, {returned[i]}, results[i]).kind = FlatKind::call_result;
      if (!value(results[i]).annotation) value(results[i]).annotation = annotation_of(callee.results[i]);
      value(results[i]).is_constant = is_constant;
      value(results[i]).splits_evenly = true;
    }
    for (size_t id = first_value; is_constant && id < program_.values.size(); ++id) {
      program_.values[id].is_constant = true;
    }
  }

  void add_while(const Operation& op, const Ids& operands, const Ids& results) {
    expect_count(op, "regions", op.regions.size(), 2);
    expect_count(op, "operands", operands.size(), results.size());
    ++costly_ops_;
    std::vector<Ids> groups(results.size());
    std::vector<Ids> returned;
    std::vector<int> regions;
    for (const Block& block : op.regions) {
      expect_count(op, "loop variables", block.arguments.size(), results.size());
      Ids variables;
      for (size_t i = 0; i < results.size(); ++i) {
        variables.push_back(declare(block.arguments[i]));
        expect_shape(*op.place, variables[i], op.results[i].type.shape);
        value(variables[i]).is_handed_over = true;
        value(variables[i]).annotation = value(results[i]).annotation;
        groups[i].push_back(variables[i]);
      }
      returned.push_back(add_region(op, block, variables, regions));
    }
    add_control(op, returned[0], regions);
    program_.ops.back().read_in = {regions[0]};
    const Ids& yielded = returned[1];
    expect_count(op.regions[1].operations.back(), "operands", yielded.size(), results.size());
    for (size_t i = 0; i < results.size(); ++i) {
      add_copy(op, {operands[i], yielded[i]}, results[i]).read_in = {region_, regions[1]};
      groups[i].push_back(results[i]);
      program_.groups.push_back(groups[i]);
    }
  }

  void add_branches(const Operation& op, const Ids& operands, const Ids& results) {
    if (op.regions.empty()) refuse_at(*op.place, "{} has no branch; add one", op.name);
    std::vector<int> regions;
    ++costly_ops_;
    std::vector<Ids> sources(results.size());
    for (const Block& branch : op.regions) {
      const Ids returned = add_region(op, branch, {}, regions);
      expect_count(branch.operations.back(), "operands", returned.size(), results.size());
      for (size_t i = 0; i < results.size(); ++i) sources[i].push_back(returned[i]);
    }
    add_control(op, operands, regions);
    for (size_t i = 0; i < results.size(); ++i) add_copy(op, sources[i], results[i]).read_in = regions;
  }

  void add_manual_computation(const Operation& op, const Ids& operands, const Ids& results) {
    expect_count(op, "regions", op.regions.size(), 1);
    const Block& body = op.regions[0];
    expect_count(op, "operands", operands.size(), body.arguments.size());
    ++costly_ops_;
    const std::vector ins = meshes_.read_shardings(op.attribute("in_shardings").expect("["), body.arguments);
    const std::vector outs = meshes_.read_shardings(op.attribute("out_shardings").expect("["), op.results);
    if (ins.empty() && outs.empty()) {
      add_op({&op});
      return;
    }
    Axes manual = meshes_.read_axes(op.attribute("manual_axes").expect("{"), (ins.empty() ? outs : ins)[0].mesh);
    std::erase_if(manual, [](const AxisRef& axis) { return axis.size == 1; });
    Ids arguments;
    for (size_t i = 0; i < operands.size(); ++i) {
      const Type type = value(operands[i]).type;
      const ManualBorder border = manual_border(op, ins[i], type.shape, manual);
      const ValueId global = program_.add_value({type, nullptr, border.global});
      add_copy(op, {operands[i]}, global).kind = FlatKind::manual_input;
      arguments.push_back(program_.add_value({body.arguments[i].type, &body.arguments[i], border.local}));
      expect_shape(*body.arguments[i].place, arguments[i], border.local_shape);
      value(global).splits_evenly = value(arguments[i]).splits_evenly = true;
      add_op({&op, entry_rule(border.local_shape, border.manual_dims), {global}, {arguments[i]}});
    }
    const size_t outer_axes = manual_axes_.size();
    manual_axes_.insert(manual_axes_.end(), manual.begin(), manual.end());
    const Ids returned = add_isolated_block(*op.place, body, arguments, results.size());
    manual_axes_.resize(outer_axes);
    for (size_t i = 0; i < results.size(); ++i) {
      const ManualBorder border = manual_border(op, outs[i], op.results[i].type.shape, manual);
      expect_shape(*body.operations.back().place, returned[i], border.local_shape);
      value(results[i]).annotation = border.global;
      value(results[i]).splits_evenly = true;
      add_op({&op, exit_rule(border.local_shape, border.manual_dims), {returned[i]}, {results[i]}});
    }
  }

  const Module& module_;
  Meshes meshes_;
  FlatProgram program_;
  Scope names_;
  std::vector<int> blocks_;  // those being read, outermost first
  int block_count_ = 0;
  int region_ = 0;
  std::string source_line_;
  size_t costly_ops_ = 0;  // ops so far that keep a function from being constant
  Axes manual_axes_;
};

}  // namespace

FlatProgram flatten(const Module& module) { return Flattener(module).run(module.entry()); }

}  // namespace weft::stablehlo

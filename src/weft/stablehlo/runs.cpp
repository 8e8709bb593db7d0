#include "weft/stablehlo/runs.h"

#include <algorithm>

namespace weft::stablehlo {
namespace {

/// "LT", from `LT, %a, %b` or from `#stablehlo<comparison_direction LT>`.
std::string_view direction_of(const Operation& compare) {
  std::optional<Cursor> cursor = find_attribute(compare.tokens, "comparison_direction");
  if (!cursor) return compare.tokens.front().text;
  cursor->expect("#stablehlo");
  const Tokens words = cursor->expect("<").inside;
  return words.empty() ? "" : words.back().text;
}

class TripCounter {
 public:
  explicit TripCounter(const FlatProgram& program) : program_(program), producers_(program.values.size()) {
    for (const FlatOp& op : program.ops) {
      for (const ValueId output : op.outputs) producers_[output] = &op;
    }
    for (size_t at = 0; at < program.ops.size(); ++at) {
      if (program.ops[at].kind == FlatKind::control && program.ops[at].source->short_name() == "while") add_loop(at);
    }
  }

  std::optional<int64_t> trips(const FlatOp& control) const {
    const FlatOp* test = producers_[origin(control.inputs[0])];
    if (test == nullptr || test->source->short_name() != "compare" || test->inputs.size() != 2) return std::nullopt;
    const ValueId counter = origin(test->inputs[0]);
    if (std::ranges::count(program_.regions[control.regions[0]].variables, counter) == 0) return std::nullopt;
    const Variable& variable = variables_.at(counter);
    const std::optional<int64_t> start = constant(variable.start);
    const std::optional<int64_t> limit = constant(test->inputs[1]);
    const std::optional<int64_t> step = step_of(variable);
    const std::string_view direction = direction_of(*test->source);
    if (!start || !limit || !step || !is_among(direction, " LT LE GT GE ")) return std::nullopt;
    const int64_t sign = direction.starts_with('L') ? 1 : -1;
    const int64_t distance = sign * (*limit - *start) + (direction.ends_with('E') ? 1 : 0);
    if (distance <= 0) return 0;
    if (sign * *step <= 0) return std::nullopt;
    return (distance - 1) / (sign * *step) + 1;
  }

 private:
  struct Variable {
    ValueId start;
    ValueId in_body;
    ValueId next;
  };

  void add_loop(size_t control) {
    const std::vector<int>& regions = program_.ops[control].regions;
    const std::vector<size_t> copies = program_.copies_after(control);
    for (size_t i = 0; i < copies.size(); ++i) {
      const std::vector<ValueId>& inputs = program_.ops[copies[i]].inputs;
      for (const int region : regions) {
        variables_[program_.regions[region].variables[i]] = {inputs[0], program_.regions[regions[1]].variables[i],
                                                             inputs[1]};
      }
    }
  }

  /// Looks through the ops that pass a value on as it is.
  ValueId origin(ValueId id) const {
    for (const FlatOp* op = producers_[id]; op != nullptr && op->inputs.size() == 1; op = producers_[id]) {
      const bool same_type = program_.values[id].type.text == program_.values[op->inputs[0]].type.text;
      if (!same_type ||
          (op->kind == FlatKind::plain && !is_among(op->source->short_name(), " convert sdy.manual_computation ")))
        break;
      id = op->inputs[0];
    }
    return id;
  }

  std::optional<int64_t> constant(ValueId id) const {
    for (id = origin(id); variables_.contains(id); id = origin(variables_.at(id).start)) {
      if (origin(variables_.at(id).next) != variables_.at(id).in_body) return std::nullopt;
    }
    if (producers_[id] == nullptr || !producers_[id]->source->name.ends_with(".constant")) return std::nullopt;
    const Operation& op = *producers_[id]->source;
    Cursor cursor = find_attribute(op.tokens, "value").value_or(Cursor(op.tokens, *op.place));
    if (cursor.at("{")) cursor.expect("{");
    if (!cursor.accept("dense")) return std::nullopt;
    const Tokens number = cursor.expect("<").inside;
    constexpr size_t most_digits = 18;
    if (number.size() != 1 || !number[0].is_integer() || number[0].text.size() > most_digits) return std::nullopt;
    return to_integer(number[0]);
  }

  std::optional<int64_t> step_of(const Variable& variable) const {
    const FlatOp* op = producers_[origin(variable.next)];
    if (op == nullptr || op->inputs.size() != 2) return std::nullopt;
    const bool adds = op->source->short_name() == "add";
    if (adds && origin(op->inputs[1]) == variable.in_body) return constant(op->inputs[0]);
    const std::optional<int64_t> amount = constant(op->inputs[1]);
    if (!amount || origin(op->inputs[0]) != variable.in_body) return std::nullopt;
    if (op->source->short_name() == "subtract") return -*amount;
    return adds ? amount : std::nullopt;
  }

  const FlatProgram& program_;
  std::vector<const FlatOp*> producers_;
  std::map<ValueId, Variable> variables_;
};

}  // namespace

std::vector<Runs> count_runs(const FlatProgram& program) {
  const TripCounter counter(program);
  std::vector<Runs> runs(program.regions.size());
  for (const FlatOp& op : program.ops) {
    if (op.kind != FlatKind::control) continue;
    const std::optional<int64_t> trips = op.source->short_name() == "while" ? counter.trips(op) : std::nullopt;
    for (const int region : op.regions) runs[region] = {trips.value_or(1), trips.has_value()};
    // The condition runs once more, to end the loop.
    if (trips) ++runs[op.regions[0]].count;
  }
  for (size_t region = 1; region < runs.size(); ++region) {
    const Runs& outer = runs[program.regions[region].parent];
    Runs& own = runs[region];
    own.count = outer.count > 0 && own.count > Runs::most / outer.count ? Runs::most : own.count * outer.count;
    own.known = own.known && outer.known;
  }
  return runs;
}

}  // namespace weft::stablehlo

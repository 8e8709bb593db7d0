// A StableHLO program as one list of ops with their factor rules: calls are inlined, and the borders of calls, loops,
// branches and manual computations are ops that hand values over.
#pragma once

#include "weft/stablehlo/meshes.h"

namespace weft::stablehlo {

struct FlatValue {
  Type type;
  /// Where the text defines it. Copies share this, and values that the text does not name have none.
  const Declaration* declaration = nullptr;
  std::optional<Annotation> annotation;
  /// Whether it follows from constants by cheap ops alone.
  bool is_constant = false;
  /// Whether a call, loop, branch or manual computation hands it over.
  bool is_handed_over = false;
  /// Set at the borders of calls and manual computations, which cannot pass uneven parts.
  bool splits_evenly = false;

  std::string name() const { return declaration == nullptr ? "a value at its border" : declaration->name; }
};

enum class FlatKind : uint8_t {
  plain,
  concatenation,
  copy,          // its operands must arrive in its result's sharding
  call_result,   // a copy out of a function
  constraint,    // a copy whose annotation may also be given to its operand
  manual_input,  // likewise, into a manual computation
  group,         // has no result
  control,       // a loop or branch: reads the scalar that steers it, and is followed by a copy for each result
};

struct FlatOp {
  const Operation* source;
  FactorRule rule;
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
  FlatKind kind = FlatKind::plain;
  /// Tells the ops of one block from those of another.
  int block = 0;
  /// The axes of a collective that the program calls itself.
  Axes collective_axes;
  int region = 0;
  /// Of a control op: its regions.
  std::vector<int> regions;
  /// Of a loop's control op, and of the copies that follow a control op: the region that reads each input.
  std::vector<int> read_in;
  /// As "model.py:12", if the text says where the op, or else a call around it, comes from.
  std::string source_line;

  bool computes() const { return kind == FlatKind::plain || kind == FlatKind::concatenation; }
  int region_of(size_t input) const { return read_in.empty() ? region : read_in[input]; }
  /// Whether it is one of the copies that follow a control op.
  bool leaves_region() const { return kind == FlatKind::copy && !read_in.empty(); }
};

/// The entry function, a branch, or a loop's condition or body. Calls and manual computations open none.
struct FlatRegion {
  int parent = 0;
  std::vector<ValueId> variables;
};

struct FlatProgram {
  Meshes meshes;
  Mesh mesh;
  std::vector<FlatValue> values;
  std::vector<FlatOp> ops;
  std::vector<ValueId> arguments;
  std::vector<ValueId> results;
  /// Parents come first.
  std::vector<FlatRegion> regions = std::vector<FlatRegion>(1);
  /// Values that share a sharding, as a loop's result and its variable do.
  std::vector<std::vector<ValueId>> groups;
  /// The first use of each op that has no rule.
  std::map<std::string, const Token*> unknown_ops;

  /// The indices of the copies that give a control op's results.
  std::vector<size_t> copies_after(size_t control) const {
    std::vector<size_t> copies;
    for (size_t at = control; copies.size() < ops[control].source->results.size(); ++at) {
      if (ops[at].leaves_region()) copies.push_back(at);
    }
    return copies;
  }

  ValueId add_value(FlatValue value) {
    values.push_back(std::move(value));
    return static_cast<ValueId>(values.size()) - 1;
  }
};

FlatProgram flatten(const Module& module);

/// What Shardy does before it propagates: gives each use of a constant a copy, passes closed constraints to their
/// operands, and turns sdy.sharding_group ops into groups.
void prepare(FlatProgram& program);

}  // namespace weft::stablehlo

#include "weft/stablehlo/annotate.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "weft/sharding/axes.h"
#include "weft/stablehlo/rewriter.h"

namespace weft::stablehlo {
namespace {

/// XLA takes such a variable out of its loop, and then fails on a list of shardings that is too long.
bool has_invariant_variable(const Operation& op) {
  if (op.short_name() != "while" || op.regions.size() != 2 || op.regions[1].operations.empty()) return false;
  const Block& body = op.regions[1];
  const std::vector<const Token*>& yielded = body.operations.back().operands;
  for (size_t i = 0; i < std::min({yielded.size(), body.arguments.size(), op.operands.size()}); ++i) {
    if (yielded[i]->is(body.arguments[i].name) || yielded[i]->is(op.operands[i]->text)) return true;
  }
  return false;
}

class Annotator {
 public:
  Annotator(const FlatProgram& program, const std::vector<Sharding>& shardings)
      : program_(program), shardings_(shardings) {}

  std::string run(std::string_view source, const Module& module) && {
    for (ValueId id = 0; id < shardings_.size(); ++id) note(program_.values[id].declaration, id);
    for (size_t i = 0; i < program_.results.size(); ++i) note(&module.entry().results[i], program_.results[i]);
    std::map<const Operation*, size_t> entered;
    for (const FlatOp& op : program_.ops) {
      if (op.kind != FlatKind::manual_input) continue;
      // in_shardings are global, so they take the place of those of the body's arguments.
      const std::vector<Declaration>& arguments = op.source->regions[0].arguments;
      const size_t index = entered[op.source]++;
      if (index < arguments.size()) found_.erase(&arguments[index]);
      note(&arguments[index % arguments.size()], op.outputs[0]);
    }
    for (const auto& [name, function] : module.functions) {
      for (const Declaration& argument : function.body.arguments) annotate_declaration(argument, false);
      for (const Declaration& result : function.results) annotate_declaration(result, function.has_bare_result);
      annotate_block(function.body);
    }
    return text_.apply(source);
  }

 private:
  struct Shared {
    Sharding sharding;
    bool open = false;
  };

  void note(const Declaration* declaration, ValueId id) {
    if (declaration == nullptr || declaration->type.dynamic != nullptr) return;
    const Sharding& sharding = shardings_[id];
    Shared& shared = found_.emplace(declaration, Shared{sharding}).first->second;
    if (shared.sharding == sharding) return;
    shared.open = true;
    if (shared.sharding.partial != sharding.partial) shared.sharding.partial.clear();
    for (size_t dim = 0; dim < sharding.dims.size(); ++dim) {
      shared.sharding.dims[dim] = common_prefix(shared.sharding.dims[dim], sharding.dims[dim]);
    }
  }

  /// Their shardings between commas. "" if there is nothing to say, or no one mesh to say it on.
  std::string written(std::span<const Declaration> values) const {
    int mesh = -1;
    bool has_dims = false;
    for (const Declaration& value : values) {
      if (!found_.contains(&value)) return "";
      const Sharding& sharding = found_.at(&value).sharding;
      has_dims = has_dims || !sharding.dims.empty();
      for (const Axes& axes : {splitting_axes(sharding), sharding.partial}) {
        if (axes.empty()) continue;
        if (mesh >= 0 && mesh != program_.meshes.mesh_of(axes[0])) return "";
        mesh = program_.meshes.mesh_of(axes[0]);
      }
    }
    if (mesh < 0 && (!has_dims || program_.meshes.count() != 1 || program_.mesh.axes().empty())) return "";
    std::vector<std::string> each;
    for (const Declaration& value : values) {
      const Shared& shared = found_.at(&value);
      each.push_back(program_.meshes.write_sharding(shared.sharding, std::max(mesh, 0), shared.open));
    }
    return fmt::format("{}", fmt::join(each, ", "));
  }

  void annotate_declaration(const Declaration& value, bool needs_parentheses) {
    const std::string sharding = written({&value, 1});
    if (sharding.empty()) return;
    const std::string attribute = "sdy.sharding = #sdy.sharding" + sharding;
    if (value.attributes != nullptr) return text_.change_attributes(*value.attributes, " sdy.sharding ", attribute);
    const std::string both = fmt::format("{} {{{}}}", value.type.text, attribute);
    text_.replace(value.type.text, needs_parentheses ? "(" + both + ")" : both);
  }

  void annotate_block(const Block& block) {
    for (const Operation& op : block.operations) {
      for (const Block& region : op.regions) annotate_block(region);
      const std::string results = written(op.results);
      if (op.name == "sdy.manual_computation") {
        replace_list(op, "in_shardings", op.regions.empty() ? "" : written(op.regions[0].arguments));
        replace_list(op, "out_shardings", results);
      } else if (results.empty() || has_invariant_variable(op)) {
        continue;
      } else if (op.name == "sdy.sharding_constraint" || op.name == "sdy.reshard") {
        text_.replace(text_of(op.tokens[1]), results);
      } else {
        add_attribute(op, "sdy.sharding = #sdy.sharding_per_value<[" + results + "]>");
      }
    }
  }

  void replace_list(const Operation& op, std::string_view name, const std::string& shardings) {
    if (!shardings.empty()) text_.replace(text_of(op.attribute(name).expect("[")), "[" + shardings + "]");
  }

  /// Attributes stand before the colon, except in the short forms of a few ops.
  void add_attribute(const Operation& op, const std::string& attribute) {
    const bool is_short = !op.place->starts('"');
    const bool is_loop = is_short && op.short_name() == "while";
    const bool come_first = is_short && (op.name.ends_with(".constant") || op.short_name() == "optimization_barrier");
    const auto next = is_loop ? std::ranges::find(op.tokens, "cond", &Token::text) : op.colon();
    const Tokens before(op.tokens.begin(), come_first ? op.tokens.begin() + (op.tokens[0].is("{") ? 1 : 0) : next);
    const bool has_attributes = !before.empty() && before.back().is("{") && !is_region(before.back()) &&
                                (before.size() == 1 || !before[before.size() - 2].is("="));
    if (has_attributes) return text_.change_attributes(before.back(), " sdy.sharding ", attribute);
    text_.insert_after(text_of(before.empty() ? *op.place : before.back()),
                       fmt::format(" {}{{{}}}", is_loop ? "attributes " : "", attribute));
  }

  const FlatProgram& program_;
  const std::vector<Sharding>& shardings_;
  std::map<const Declaration*, Shared> found_;
  Rewriter text_;
};

}  // namespace

std::string annotate(std::string_view source, const Module& module, const FlatProgram& program,
                     const std::vector<Sharding>& shardings) {
  return Annotator(program, shardings).run(source, module);
}

}  // namespace weft::stablehlo

#include <algorithm>
#include <list>
#include <set>

#include "weft/stablehlo/flat_program.h"

namespace weft::stablehlo {
namespace {

/// Each use of a constant gets a copy of all that the constant follows from, so the copies can outgrow the program.
constexpr size_t most_flat_values = 2'000'000;

/// The ops as a list that can be edited, with each value's producer and users.
class Editor {
 public:
  using Place = std::list<FlatOp>::iterator;

  explicit Editor(FlatProgram& program) : program(program) {
    for (FlatOp& op : program.ops) insert(ops.end(), std::move(op));
  }
  void finish() { program.ops.assign(std::make_move_iterator(ops.begin()), std::make_move_iterator(ops.end())); }

  FlatValue& value(ValueId id) { return program.values[id]; }
  std::vector<Place>& users(ValueId id) { return users_[id]; }
  bool has_producer(ValueId id) const { return producers_.contains(id); }
  Place producer(ValueId id) const { return producers_.at(id); }

  Place insert(Place before, FlatOp op) {
    const auto place = ops.insert(before, std::move(op));
    for (const ValueId input : place->inputs) users_[input].push_back(place);
    for (const ValueId output : place->outputs) producers_[output] = place;
    return place;
  }

  void erase(Place place) {
    for (const ValueId input : place->inputs) std::erase(users_[input], place);
    for (const ValueId output : place->outputs) value(output).declaration = nullptr;
    ops.erase(place);
  }

  void set_input(Place user, size_t index, ValueId id) {
    std::vector<Place>& old_users = users_[user->inputs[index]];
    old_users.erase(std::ranges::find(old_users, user));
    user->inputs[index] = id;
    users_[id].push_back(user);
  }

  template <typename Predicate>
  void replace_uses(ValueId old, ValueId fresh, Predicate applies_to) {
    for (const Place user : std::vector(users_[old])) {
      if (applies_to(user)) set_input(user, std::ranges::find(user->inputs, old) - user->inputs.begin(), fresh);
    }
  }

  /// Puts a constraint right after a value's definition, and lets all other users read the constraint's result.
  void interpose(ValueId id, const Operation* source, ValueId result) {
    const auto after = has_producer(id) ? std::next(producer(id)) : first_user(id);
    const int block = has_producer(id) ? producer(id)->block : after->block;
    const auto constraint =
        insert(after, {source, elementwise_rule(value(id).type.shape, 1), {id}, {result}, FlatKind::constraint, block});
    constraint->region = has_producer(id) ? producer(id)->region : region_of_variable(id);
    if (has_producer(id)) constraint->source_line = producer(id)->source_line;
    replace_uses(id, result, [&](Place user) { return user != constraint; });
  }

  FlatProgram& program;
  std::list<FlatOp> ops;

 private:
  Place first_user(ValueId id) {
    if (std::ranges::count(program.arguments, id) > 0) return ops.begin();
    auto user = std::ranges::find_if(ops, [&](const FlatOp& op) { return std::ranges::count(op.inputs, id) > 0; });
    // A loop reads the inputs of its copies at its control op.
    for (const bool is_copy = user->leaves_region(); is_copy && user->kind != FlatKind::control;) --user;
    return user;
  }

  int region_of_variable(ValueId id) const {
    const auto has_it = [&](const FlatRegion& region) { return std::ranges::count(region.variables, id) > 0; };
    const auto found = std::ranges::find_if(program.regions, has_it);
    return found == program.regions.end() ? 0 : static_cast<int>(found - program.regions.begin());
  }

  std::map<ValueId, Place> producers_;
  std::map<ValueId, std::vector<Place>> users_;
};

using Place = Editor::Place;

/// A constant must not tie the shardings of its users together.
class ConstantSplitter {
 public:
  explicit ConstantSplitter(Editor& editor) : editor_(editor) {}

  void run() {
    std::vector<Place> originals;
    std::vector<Place> users;
    for (auto op = editor_.ops.begin(); op != editor_.ops.end(); ++op) {
      const bool is_copied_op = op->outputs.size() == 1 && is_copied(op->outputs[0]);
      if (op->kind != FlatKind::group) (is_copied_op ? originals : users).push_back(op);
    }
    for (const Place user : users) {
      for (size_t i = 0; i < user->inputs.size(); ++i) {
        if (is_copied(user->inputs[i])) editor_.set_input(user, i, copy_with_sources(user->inputs[i]));
      }
    }
    std::ranges::for_each(originals.rbegin(), originals.rend(), [&](Place op) { erase_if_replaced(op); });
  }

 private:
  bool is_copied(ValueId id) {
    if (editor_.value(id).type.shape.empty() || !editor_.has_producer(id)) return false;
    const FlatOp& op = *editor_.producer(id);
    return editor_.value(id).is_constant ||
           (op.rule.role == OpRole::broadcast && editor_.value(op.inputs[0]).type.shape.empty());
  }

  ValueId copy_with_sources(ValueId root) {
    std::map<ValueId, ValueId> copies;
    for (std::vector pending{root}; !pending.empty();) {
      const size_t known = pending.size();
      const ValueId id = pending.back();
      for (const ValueId input : editor_.producer(id)->inputs) {
        if (is_copied(input) && !copies.contains(input)) pending.push_back(input);
      }
      if (pending.size() > known) continue;
      pending.pop_back();
      if (!copies.contains(id)) copies[id] = copy_one(id, copies);
    }
    return copies[root];
  }

  ValueId copy_one(ValueId id, const std::map<ValueId, ValueId>& copies) {
    const auto original = editor_.producer(id);
    if (editor_.program.values.size() > most_flat_values) {
      refuse_at(*original->source->place, "this constant has too many uses to copy; make it an argument");
    }
    FlatOp op = *original;
    for (ValueId& input : op.inputs) input = copies.contains(input) ? copies.at(input) : input;
    const ValueId copy = op.outputs[0] = editor_.program.add_value(editor_.value(id));
    editor_.insert(original, std::move(op));
    for (const Place user : editor_.users(id)) {
      if (user->kind == FlatKind::group) editor_.insert(original, {user->source, user->rule, {copy}, {}, user->kind});
    }
    replaced_.insert(id);
    return copy;
  }

  void erase_if_replaced(Place op) {
    const std::vector<Place> users = editor_.users(op->outputs[0]);
    const auto is_group = [](Place user) { return user->kind == FlatKind::group; };
    if (!replaced_.contains(op->outputs[0]) || !std::ranges::all_of(users, is_group)) return;
    for (const Place user : users) editor_.erase(user);
    editor_.erase(op);
  }

  Editor& editor_;
  std::set<ValueId> replaced_;
};

bool constrains(Place op) { return op->kind == FlatKind::constraint || op->kind == FlatKind::manual_input; }

/// After x -> constraint -> ... -> constraint, later users of x read the chain's end.
void follow_chain(Editor& editor, Place head) {
  const ValueId input = head->inputs[0];
  const bool is_head = !editor.has_producer(input) || editor.producer(input)->kind != FlatKind::constraint;
  if (!is_head || editor.value(input).annotation || std::ranges::count_if(editor.users(input), constrains) > 1) return;
  Place tail = head;
  while (editor.users(tail->outputs[0]).size() == 1 &&
         editor.users(tail->outputs[0])[0]->kind == FlatKind::constraint) {
    tail = editor.users(tail->outputs[0])[0];
  }
  if (tail == head || std::ranges::any_of(editor.users(tail->outputs[0]), constrains)) return;
  editor.replace_uses(input, tail->outputs[0], [&](Place user) {
    return user->block == tail->block && user->source > tail->source && !user->source->is_return();
  });
}

/// A closed constraint that no other contradicts is taken as a statement about its operand.
void pass_to_operand(Editor& editor, Place op) {
  const ValueId input = op->inputs[0];
  const Annotation annotation = editor.value(op->outputs[0]).annotation.value();
  const auto contradicts = [&](Place user) {
    return constrains(user) && !editor.value(user->outputs[0]).annotation.value().says_the_same(annotation);
  };
  if (editor.value(input).annotation || std::ranges::any_of(annotation.dims, &DimAnnotation::open) ||
      std::ranges::any_of(editor.users(input), contradicts)) {
    return;
  }
  if (!editor.value(input).is_handed_over) {
    editor.value(input).annotation = annotation;
    return;
  }
  // The value that is handed over stays free, since other places share its sharding.
  const ValueId constrained = editor.program.add_value({editor.value(input).type, nullptr, annotation});
  editor.interpose(input, op->source, constrained);
  if (op->kind != FlatKind::constraint) return;
  const ValueId result = op->outputs[0];
  editor.value(constrained).declaration = editor.value(result).declaration;
  editor.replace_uses(result, constrained, [](Place /*user*/) { return true; });
}

void apply_constraints(Editor& editor) {
  std::vector<Place> constraints;
  for (auto op = editor.ops.begin(); op != editor.ops.end(); ++op) {
    if (constrains(op)) constraints.push_back(op);
  }
  for (const Place op : constraints) {
    if (op->kind == FlatKind::constraint) follow_chain(editor, op);
    const ValueId input = op->inputs[0];
    pass_to_operand(editor, op);
    if (op->kind == FlatKind::constraint && op->inputs[0] != input) editor.erase(op);
  }
}

/// The group ops, with the groups that share a value joined.
std::vector<std::vector<Place>> joined_groups(Editor& editor) {
  std::map<int64_t, std::vector<Place>> by_id;
  for (auto op = editor.ops.begin(); op != editor.ops.end(); ++op) {
    if (op->kind == FlatKind::group) by_id[op->source->integer({"group_id"})].push_back(op);
  }
  std::vector<std::vector<Place>> groups;
  while (!by_id.empty()) {
    std::vector<Place>& group = groups.emplace_back(std::move(by_id.extract(by_id.begin()).mapped()));
    for (size_t i = 0; i < group.size(); ++i) {
      for (const Place user : editor.users(group[i]->inputs[0])) {
        if (user->kind != FlatKind::group) continue;
        if (const auto other = by_id.extract(user->source->integer({"group_id"}))) {
          group.insert(group.end(), other.mapped().begin(), other.mapped().end());
        }
      }
    }
  }
  return groups;
}

bool says_nothing(const Annotation& annotation) {
  return annotation.replicated.empty() && annotation.partial.empty() &&
         std::ranges::all_of(annotation.dims, [](const DimAnnotation& dim) { return dim.open && dim.axes.empty(); });
}

/// Members that are annotated differently keep their annotations, and the group holds open copies of them.
void form_group(Editor& editor, const std::vector<Place>& ops) {
  std::vector<ValueId> members;
  std::optional<Annotation> common;
  bool conflict = false;
  for (const Place op : ops) {
    const ValueId id = op->inputs[0];
    if (editor.value(id).type.shape != editor.value(ops[0]->inputs[0]).type.shape) {
      refuse_at(*op->source->place, "the values of this sharding group differ in shape; group values of one shape");
    }
    if (std::ranges::count(members, id) > 0) {
      editor.erase(op);
      continue;
    }
    members.push_back(id);
    std::optional<Annotation>& annotation = editor.value(id).annotation;
    if (annotation && says_nothing(*annotation)) annotation.reset();
    if (annotation && common && !common->says_the_same(*annotation)) conflict = true;
    if (!common) common = annotation;
  }
  for (size_t i = 0; conflict && i < members.size(); ++i) {
    const ValueId copy = editor.program.add_value({editor.value(members[i]).type});
    editor.interpose(std::exchange(members[i], copy), ops[0]->source, copy);
  }
  editor.program.groups.push_back(std::move(members));
}

/// A generator's state stays whole, also where it is put together from halves.
void keep_random_states_whole(Editor& editor) {
  for (const FlatOp& op : editor.ops) {
    if (op.source->short_name() != "rng_bit_generator" || op.inputs.empty() || !editor.has_producer(op.inputs[0]))
      continue;
    FlatOp& maker = *editor.producer(op.inputs[0]);
    if (maker.source->short_name() == "@X64Combine") maker.rule.allowed = Direction::none;
  }
}

}  // namespace

void prepare(FlatProgram& program) {
  Editor editor(program);
  keep_random_states_whole(editor);
  ConstantSplitter(editor).run();
  apply_constraints(editor);
  for (const std::vector<Place>& group : joined_groups(editor)) form_group(editor, group);
  editor.finish();
}

}  // namespace weft::stablehlo

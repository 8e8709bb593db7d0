#include "weft/data/jinja/template.h"

#include <algorithm>
#include <map>
#include <unordered_map>

#include "weft/base/error.h"
#include "weft/base/text.h"
#include "weft/data/jinja/builtins.h"
#include "weft/data/jinja/operators.h"
#include "weft/data/jinja/printing.h"
#include "weft/data/jinja/syntax.h"

namespace weft::jinja {
namespace {

constexpr size_t longest_source = 1 << 20;
constexpr int deepest_rendering = 500;

/// Real templates copy a conversation some tens of times, and a few go through all messages for each.
uint64_t work_allowed(const Value& variables) {
  return std::min((uint64_t{128} << 20) + 256 * variables.weight(), uint64_t{2} << 30);
}

struct Scope {
  const Scope* outer = nullptr;
  std::map<std::string_view, Value> variables;
};

class Renderer {
 public:
  explicit Renderer(Value variables) : variables_(std::move(variables)), budget_(work_allowed(variables_)) {
    for (const auto& [name, value] : *variables_.as<Dict>()) globals_.variables[name.need_text()] = value;
    const auto messages = globals_.variables.find("messages");
    if (messages == globals_.variables.end() || !messages->second.is<List>()) return;
    const List& items = *messages->second.as<List>();
    for (size_t i = 0; i < items.size(); ++i) {
      if (items[i].is<Dict>()) messages_[items[i].as<Dict>()] = i;
    }
  }

  Rendering render(const std::vector<Statement>& body) {
    run(body, globals_);
    return std::move(out_);
  }

  int line() const { return line_; }

 private:
  enum class Exit : uint8_t { normal, loop_break, loop_continue };

  /// One step deeper.
  struct Visit {
    explicit Visit(Renderer& renderer) : renderer(renderer) {
      renderer.budget_.spend(sizeof(Value));
      if (++renderer.depth_ > deepest_rendering) refuse("nests deeper than {} levels", deepest_rendering);
    }
    ~Visit() { --renderer.depth_; }
    Renderer& renderer;
  };

  Exit run(const std::vector<Statement>& body, Scope& scope) {
    const Visit visit(*this);
    for (const Statement& statement : body) {
      budget_.spend(sizeof(Value));
      if (const Exit exit = run(statement, scope); exit != Exit::normal) return exit;
    }
    return Exit::normal;
  }

  Exit run(const Statement& statement, Scope& scope) {
    switch (statement.kind) {
      case Statement::Kind::output: out_.text += to_text(evaluate(statement.expressions[0], scope), budget_); break;
      case Statement::Kind::branch: return run_branch(statement, scope);
      case Statement::Kind::loop: return run_loop(statement, scope);
      case Statement::Kind::assignment: assign(statement, scope); break;
      case Statement::Kind::macro: scope.variables[statement.name] = Function{statement.name, &statement}; break;
      case Statement::Kind::generation: return run_generation(statement, scope);
      case Statement::Kind::loop_break: return Exit::loop_break;
      case Statement::Kind::loop_continue: return Exit::loop_continue;
    }
    return Exit::normal;
  }

  Exit run_branch(const Statement& branch, Scope& scope) {
    for (size_t i = 0; i < branch.bodies.size(); ++i) {
      const bool is_else = i == branch.expressions.size();
      if (is_else || evaluate(branch.expressions[i], scope).is_true()) return run(branch.bodies[i], scope);
    }
    return Exit::normal;
  }

  Exit run_generation(const Statement& generation, const Scope& scope) {
    Scope inner{&scope};
    const size_t begin = out_.text.size();
    const Exit exit = run(generation.bodies[0], inner);
    out_.generations.push_back({begin, out_.text.size()});
    return exit;
  }

  Value loop_items(const Statement& loop, const Scope& scope) {
    Value all = items_of(evaluate(loop.expressions[0], scope), budget_);
    if (loop.expressions.size() == 1) return all;
    List chosen;
    for (const Value& item : *all.as<List>()) {
      Scope inner{&scope};
      bind(loop.targets, item, inner);
      if (evaluate(loop.expressions[1], inner).is_true()) chosen.push_back(item);
    }
    return chosen;
  }

  Exit run_loop(const Statement& loop, const Scope& scope) {
    const Value all = loop_items(loop, scope);
    const List& items = *all.as<List>();
    for (int64_t i = 0; i < std::ssize(items); ++i) {
      Scope inner{&scope, {{"loop", all.loop_at(i)}}};
      bind(loop.targets, items[i], inner);
      if (run_turn(loop.bodies[0], items[i], inner) == Exit::loop_break) break;
    }
    Scope inner{&scope};
    return items.empty() && loop.bodies.size() > 1 ? run(loop.bodies[1], inner) : Exit::normal;
  }

  Exit run_turn(const std::vector<Statement>& body, const Value& item, Scope& scope) {
    const Value* role = notes_turns_ && item.is<Dict>() ? find_entry(*item.as<Dict>(), "role", budget_) : nullptr;
    if (role == nullptr || !role->is<std::string>()) return run(body, scope);
    const size_t begin = out_.text.size();
    notes_turns_ = false;
    const Exit exit = run(body, scope);
    notes_turns_ = true;
    if (out_.text.size() == begin) return exit;
    const auto message = messages_.find(item.as<Dict>());
    out_.turns.push_back({message != messages_.end() ? std::optional(message->second) : std::nullopt,
                          to_text(*role, budget_),
                          {begin, out_.text.size()}});
    return exit;
  }

  /// What a body writes, as a value. It is written in place first, since transformers takes a generation block in
  /// it to stand there.
  Value capture(const std::vector<Statement>& body, Scope& scope) {
    const size_t begin = out_.text.size();
    const bool noted_turns = std::exchange(notes_turns_, false);
    run(body, scope);
    notes_turns_ = noted_turns;
    std::string text = out_.text.substr(begin);
    out_.text.resize(begin);
    return text;
  }

  void bind(const std::vector<std::string>& targets, const Value& value, Scope& scope) {
    budget_.spend(targets.size(), sizeof(Value));
    if (targets.size() == 1) {
      scope.variables[targets[0]] = value;
      return;
    }
    const auto* parts = value.as<List>();
    if (parts == nullptr || parts->size() != targets.size()) value.refuse_as(fmt::format("{} values", targets.size()));
    for (size_t i = 0; i < targets.size(); ++i) scope.variables[targets[i]] = (*parts)[i];
  }

  void assign(const Statement& statement, Scope& scope) {
    Scope inner{&scope};
    const bool has_body = !statement.bodies.empty();
    const Value value = has_body ? capture(statement.bodies[0], inner) : evaluate(statement.expressions[0], scope);
    if (statement.name.empty()) return bind(statement.targets, value, scope);
    const Value target = look_up(statement.name, scope);
    if (!target.is<Namespace>()) target.refuse_as("a namespace to assign to");
    set_entry(namespaces_[target.as<Namespace>()->index], statement.targets[0], value, budget_);
  }

  static Value look_up(const std::string& name, const Scope& scope) {
    for (const Scope* at = &scope; at != nullptr; at = at->outer) {
      if (const auto found = at->variables.find(name); found != at->variables.end()) return found->second;
    }
    return is_global_function(name) ? Value(Function{name}) : Value(Undefined{name});
  }

  Value evaluate(const Expression& expression, const Scope& scope) {
    using Kind = Expression::Kind;
    const Visit visit(*this);
    const auto operand = [&](size_t index) { return evaluate(expression.operands[index], scope); };
    line_ = expression.line;
    if (expression.kind == Kind::constant) return expression.constant;
    if (expression.kind == Kind::variable) return look_up(expression.name, scope);
    if (expression.kind == Kind::choice) return operand(operand(0).is_true() ? 1 : 2);
    if (expression.kind == Kind::binary && (expression.name == "and" || expression.name == "or")) {
      const Value left = operand(0);
      return left.is_true() == (expression.name == "or") ? left : operand(1);
    }
    List values;
    values.reserve(expression.operands.size());
    for (size_t i = 0; i < expression.operands.size(); ++i) values.push_back(operand(i));
    line_ = expression.line;
    return combine(expression, std::move(values));
  }

  Value combine(const Expression& expression, List values) {
    using Kind = Expression::Kind;
    const std::string& name = expression.name;
    const auto arguments = [&] { return Arguments{List(values.begin() + 1, values.end()), expression.keywords}; };
    switch (expression.kind) {
      case Kind::negation: return !values[0].is_true();
      case Kind::binary: return apply_operator(name, values[0], values[1], budget_);
      case Kind::mapping: return mapping_of(values);
      case Kind::attribute:
        return values[0].is<Dict>() && is_mapping_method(name) ? Function{name} : member(values[0], name);
      case Kind::item: return member(values[0], values[1]);
      case Kind::slice: return slice_of(values[0], values[1], values[2], values[3], budget_);
      case Kind::call: return call(values[0], arguments());
      case Kind::method: return call_method(name, values[0], arguments(), budget_);
      case Kind::filter: return apply_filter(name, values[0], arguments(), budget_);
      case Kind::test: return passes_test(name, values[0], arguments(), budget_);
      default: return Value(std::move(values));
    }
  }

  Value mapping_of(const List& values) {
    Dict entries;
    for (size_t i = 0; i < values.size(); i += 2) set_entry(entries, values[i], values[i + 1], budget_);
    return entries;
  }

  Value member(const Value& value, const Value& key) {
    if (!value.is<Namespace>()) return item_at(value, key, budget_);
    const Value* found = find_entry(namespaces_[value.as<Namespace>()->index], key, budget_);
    return found != nullptr ? *found : Undefined{to_text(key, budget_)};
  }

  Value call(const Value& callee, const Arguments& arguments) {
    const auto* function = callee.as<Function>();
    if (callee.is<Undefined>()) refuse("the function `{}` is not supported", callee.as<Undefined>()->name);
    if (function == nullptr) callee.refuse_as("a function");
    if (function->macro != nullptr) return call_macro(*function->macro, arguments);
    Value result = call_global_function(function->name, arguments, budget_);
    if (function->name != "namespace") return result;
    namespaces_.push_back(*result.as<Dict>());
    return Namespace{namespaces_.size() - 1};
  }

  Value call_macro(const Statement& macro, const Arguments& arguments) {
    const std::vector<std::string_view> parameters(macro.targets.begin(), macro.targets.end());
    budget_.spend(parameters.size(), sizeof(Value) + arguments.keywords.size());
    const List values = bind_arguments(macro.name, parameters, arguments);
    const size_t unnamed = arguments.values.size() - arguments.keywords.size();
    Scope scope{&globals_};
    for (size_t i = 0; i < parameters.size(); ++i) {
      const bool is_passed = i < unnamed || std::ranges::count(arguments.keywords, parameters[i]) > 0;
      scope.variables[parameters[i]] = is_passed ? values[i] : evaluate(macro.expressions[i], scope);
    }
    return capture(macro.bodies[0], scope);
  }

  Value variables_;
  Budget budget_;
  Scope globals_;
  std::vector<Dict> namespaces_;
  /// A message is known by its address, which survives slicing and filtering.
  std::unordered_map<const Dict*, size_t> messages_;
  Rendering out_;
  bool notes_turns_ = true;
  int depth_ = 0;
  int line_ = 1;
};

}  // namespace

Template::Template(std::string_view source, std::string name) : name_(std::move(name)) {
  if (source.size() > longest_source) refuse("{}: is longer than {}", name_, format_bytes(longest_source));
  const std::string text = TextDecoder(name_).decode(source, true);
  try {
    body_ = std::make_shared<const std::vector<Statement>>(parse_template(text));
  } catch (const InputError& error) {
    refuse("{}: {}", name_, error.what());
  }
}

Rendering Template::render(const Json& variables) const {
  Renderer renderer(from_json(variables));
  try {
    return renderer.render(*body_);
  } catch (const InputError& error) {
    refuse("{}: line {}: {}", name_, renderer.line(), error.what());
  }
}

}  // namespace weft::jinja

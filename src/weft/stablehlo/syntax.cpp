#include "weft/stablehlo/syntax.h"

#include <algorithm>
#include <cctype>

namespace weft::stablehlo {
namespace {

constexpr int64_t most_results = 1 << 16;

bool names_op(Tokens tokens) {
  const Token& first = tokens.front();
  const bool followed = tokens.size() > 1;
  if (first.starts('"')) return followed && tokens[1].is("(");
  if (!first.is_word() || std::isdigit(first.text.front()) != 0 || (followed && tokens[1].is("="))) return false;
  return first.text.find('.') != std::string_view::npos || first.is("return") || first.is("call") || first.is("module");
}

/// Whether the tokens start like "%a, %b:2 =".
bool lists_results(Tokens tokens) {
  size_t at = 0;
  while (at < tokens.size() && tokens[at].starts('%')) {
    at += at + 2 < tokens.size() && tokens[at + 1].is(":") && tokens[at + 2].is_integer() ? 3 : 1;
    if (at == tokens.size() || !tokens[at].is(",")) return at < tokens.size() && tokens[at].is("=");
    ++at;
  }
  return false;
}

/// How many of the tokens after an op's name are still its own.
size_t length_of_op(Tokens tokens) {
  for (size_t at = 0; at < tokens.size(); ++at) {
    const Tokens rest = tokens.subspan(at);
    const bool continues = at > 0 && (tokens[at - 1].is("applies") || tokens[at - 1].is("="));
    if (lists_results(rest) || rest[0].starts('^') || (!continues && names_op(rest))) return at;
  }
  return tokens.size();
}

const Token* take_attributes(Cursor& cursor) { return cursor.at("{") ? &cursor.expect("{") : nullptr; }

std::vector<Declaration> parse_arguments(const Token& bracket) {
  std::vector<Declaration> arguments;
  for (Cursor cursor(bracket); cursor.next_item();) {
    const Token& name = cursor.expect_sigil('%', "an argument such as %arg0");
    cursor.expect(":");
    arguments.push_back({std::string(name.text), &name, parse_type(cursor), take_attributes(cursor)});
  }
  return arguments;
}

std::vector<Declaration> parse_result_names(Cursor& cursor) {
  std::vector<Declaration> results;
  if (!cursor.rest().front().starts('%')) return results;
  do {
    const Token& name = cursor.expect_sigil('%', "a result such as %0");
    const int64_t count = cursor.accept(":") ? to_integer(cursor.next("a count")) : 1;
    if (count < 1 || count > most_results) refuse_at(name, "an op cannot have {} results; correct the count", count);
    for (int64_t i = 0; i < count; ++i) {
      results.push_back({count == 1 ? std::string(name.text) : fmt::format("{}#{}", name.text, i), &name});
    }
  } while (cursor.accept(","));
  cursor.expect("=");
  return results;
}

/// Reads ": (operands) -> results", or a plain list that ends with the results' types. Returns that list.
std::vector<Type> parse_signature(Operation& op) {
  const auto colon = op.colon();
  if (colon == op.tokens.end()) {
    if (op.results.empty()) return {};
    refuse_at(*op.place, "{} has no type; end it with a colon and its types", op.name);
  }
  Cursor cursor({colon + 1, op.tokens.end()}, *colon);
  std::vector<Type> types = parse_types(cursor);
  if (cursor.accept("->")) {
    op.operand_types = std::exchange(types, parse_types(cursor));
    if (types.size() != op.results.size()) {
      refuse_at(*op.place, "{} has {} results but {} result types", op.name, op.results.size(), types.size());
    }
  } else {
    op.listed_types = types;
  }
  if (types.size() < op.results.size()) refuse_at(*op.place, "{} needs a type for each result", op.name);
  for (size_t i = 0; i < op.results.size(); ++i) op.results[i].type = types[types.size() - op.results.size() + i];
  const bool regions_follow = cursor.at("cond") || cursor.at("reducer") || cursor.at("attributes") || cursor.at("{");
  if (!regions_follow) cursor.expect_end();
  return types;
}

Block parse_block(const Token& braces, std::vector<Declaration> arguments);

/// Sorts an op's tokens into operands, block arguments and regions.
class PartSorter {
 public:
  PartSorter(Operation& op, std::vector<Type> types) : op_(op), types_(std::move(types)) {}

  void sort(Tokens tokens) {
    for (size_t at = 0; at < tokens.size(); ++at) {
      const Token& token = tokens[at];
      if (token.starts('%') && at + 1 < tokens.size() && tokens[at + 1].is("=")) {
        add_loop_variable(token);
      } else if (token.starts('%')) {
        op_.operands.push_back(&token);
      } else if (is_region(token)) {
        op_.regions.push_back(parse_block(token, arguments_));
      } else if (token.is("(") && token.inside.size() > 1 && token.inside[0].starts('%') && token.inside[1].is(":")) {
        for (Declaration& argument : parse_arguments(token)) arguments_.push_back(std::move(argument));
      } else if (token.is("(") || token.is("[")) {
        sort(token.inside);
      }
    }
  }

 private:
  void add_loop_variable(const Token& name) {
    if (arguments_.size() == types_.size()) refuse_at(name, "{} has no type; add it after the colon", name.text);
    arguments_.push_back({std::string(name.text), &name, types_[arguments_.size()]});
  }

  Operation& op_;
  std::vector<Type> types_;
  std::vector<Declaration> arguments_;
};

/// Reads up to the op's name, and takes its tokens as they are.
Operation cut_operation(Cursor& cursor) {
  std::vector<Declaration> results = parse_result_names(cursor);
  const bool named = !cursor.done() && names_op(cursor.rest());
  const Token& name = cursor.next("an op");
  if (!named) refuse_at(name, "expected an op such as stablehlo.add, but found '{}'", name.text);
  const Tokens tokens = cursor.rest().first(length_of_op(cursor.rest()));
  cursor = Cursor(cursor.rest().subspan(tokens.size()), name);
  return {.name = name.unquoted(), .place = &name, .results = std::move(results), .tokens = tokens};
}

Block parse_block(const Token& braces, std::vector<Declaration> arguments) {
  Block block{std::move(arguments)};
  Cursor cursor(braces);
  if (!cursor.done() && cursor.rest().front().starts('^')) {
    cursor.next("a label");
    if (cursor.at("(")) block.arguments = parse_arguments(cursor.expect("("));
    cursor.expect(":");
  }
  while (!cursor.done()) {
    Operation& op = block.operations.emplace_back(cut_operation(cursor));
    std::vector<Type> types = parse_signature(op);
    if (op.is_return() && op.operand_types.empty()) op.operand_types = types;
    PartSorter(op, std::move(types)).sort(op.tokens);
  }
  return block;
}

std::vector<Declaration> parse_function_results(Cursor& cursor) {
  if (!cursor.at("(")) return {{.place = cursor.rest().data(), .type = parse_type(cursor)}};
  std::vector<Declaration> results;
  for (Cursor list(cursor.expect("(")); list.next_item();) {
    results.push_back({"", list.rest().data(), parse_type(list), take_attributes(list)});
  }
  return results;
}

Function parse_function(const Operation& op) {
  Cursor cursor(op.tokens, *op.place);
  if (!cursor.accept("public")) cursor.accept("private");
  Function function{&cursor.expect_sigil('@', "a name such as @main")};
  std::vector<Declaration> arguments = parse_arguments(cursor.expect("("));
  if (cursor.accept("->")) {
    function.has_bare_result = !cursor.at("(");
    function.results = parse_function_results(cursor);
  }
  if (cursor.accept("attributes")) cursor.expect("{");
  function.body = parse_block(cursor.expect("{"), std::move(arguments));
  cursor.expect_end();
  return function;
}

void parse_top_level(const Token& bracket, Module& module) {
  for (Cursor cursor(bracket); !cursor.done();) {
    Operation op = cut_operation(cursor);
    if (op.name == "sdy.mesh") {
      module.meshes.push_back(std::move(op));
    } else if (op.name == "func.func") {
      Function function = parse_function(op);
      const Token& name = *function.name;
      if (!module.functions.emplace(name.text, std::move(function)).second) {
        refuse_at(name, "{} is defined twice; rename one", name.text);
      }
    } else if (op.name == "module" && !op.tokens.empty() && op.tokens.back().is("{")) {
      parse_top_level(op.tokens.back(), module);
    } else {
      refuse_at(*op.place, "expected module {{...}}, sdy.mesh or func.func, but found '{}'", op.place->text);
    }
  }
}

[[noreturn]] void refuse_missing(const Operation& op, std::string_view attribute) {
  refuse_at(*op.place, "{} lacks the attribute {}; add it", op.name, attribute);
}

void collect_integers(Tokens tokens, Shape& integers) {
  for (const Token& token : tokens) {
    if (token.is_integer()) integers.push_back(to_integer(token));
    collect_integers(token.inside, integers);
  }
}

std::string first_source_line(Tokens tokens, const Module& module) {
  for (size_t at = 0; at < tokens.size(); ++at) {
    if (tokens[at].starts('"') && at + 2 < tokens.size() && tokens[at + 1].is(":")) {
      return fmt::format("{}:{}", tokens[at].unquoted(), tokens[at + 2].text);
    }
    const auto alias = module.aliases.find(tokens[at].text);
    std::string line = alias == module.aliases.end() ? first_source_line(tokens[at].inside, module) : alias->second;
    if (!line.empty()) return line;
  }
  return "";
}

}  // namespace

bool is_region(const Token& token) {
  const Tokens inside = token.inside;
  if (!token.is("{") || inside.empty()) return false;
  if (inside[0].starts('%') || inside[0].starts('^') || inside[0].text.ends_with("return")) return true;
  return names_op(inside) && inside.size() > 1 && !inside[1].is(",");
}

std::optional<Cursor> find_attribute(Tokens tokens, std::string_view name) {
  for (size_t at = 0; at < tokens.size(); ++at) {
    if (tokens[at].unquoted() == name && at + 1 < tokens.size() && tokens[at + 1].is("=")) {
      return Cursor(tokens.subspan(at + 2), tokens[at + 1]);
    }
    if (is_region(tokens[at])) continue;
    if (std::optional<Cursor> found = find_attribute(tokens[at].inside, name)) return found;
  }
  return std::nullopt;
}

std::string_view Operation::short_name() const {
  constexpr std::string_view dialect = "stablehlo.";
  if (name == "stablehlo.custom_call" && !symbol().empty()) return symbol();
  return name.substr(name.starts_with(dialect) ? dialect.size() : 0);
}

Tokens::iterator Operation::colon() const {
  const auto last = std::find_if(tokens.rbegin(), tokens.rend(), [](const Token& at) { return at.is(":"); });
  return last == tokens.rend() ? tokens.end() : last.base() - 1;
}

Cursor Operation::attribute(std::string_view key) const {
  const std::optional<Cursor> cursor = find_attribute(tokens, key);
  if (!cursor) refuse_missing(*this, key);
  return *cursor;
}

std::optional<Shape> Operation::find_integers(std::initializer_list<std::string_view> names) const {
  for (const std::string_view key : names) {
    std::optional<Cursor> cursor = find_attribute(tokens, key);
    if (!cursor) continue;
    if (!cursor->accept("array")) cursor->accept("dense");
    const Token& value = cursor->next("integers");
    if (!value.is("[") && !value.is("<")) return Shape{to_integer(value)};
    Shape found;
    collect_integers(value.inside, found);
    // Both sides of "[0] x [1]".
    if (cursor->accept("x")) collect_integers(cursor->expect("[").inside, found);
    return found;
  }
  return std::nullopt;
}

Shape Operation::integers(std::initializer_list<std::string_view> names) const {
  std::optional<Shape> found = find_integers(names);
  if (!found) refuse_missing(*this, *names.begin());
  return std::move(*found);
}

int64_t Operation::integer(std::initializer_list<std::string_view> names) const {
  const Shape found = integers(names);
  if (found.size() != 1) refuse_at(*place, "{} of {} must be one integer", *names.begin(), name);
  return found[0];
}

std::string_view Operation::symbol() const {
  const auto found = std::ranges::find_if(tokens, [](const Token& token) { return token.starts('@'); });
  return found == tokens.end() ? std::string_view() : found->text;
}

std::string Module::source_line(const Token& token) const { return first_source_line(token.location, *this); }

const Function& Module::entry() const {
  const auto main = functions.size() == 1 ? functions.begin() : functions.find("@main");
  if (main == functions.end()) refuse_at({}, "there is no function @main; add one with func.func");
  return main->second;
}

Module parse_module(const Token& file) {
  Module module;
  for (const Token& alias : file.location) module.aliases[alias.text] = module.source_line(alias);
  parse_top_level(file, module);
  return module;
}

}  // namespace weft::stablehlo

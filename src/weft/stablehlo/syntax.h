// The structure that all MLIR ops share, whatever their own syntax: results, operands, regions and types. The rest
// stays as tokens, in which attributes are looked up by name. So an op that we have never heard of still reads.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "weft/stablehlo/types.h"

namespace weft::stablehlo {

/// A value where it is defined, or a function's result.
struct Declaration {
  std::string name;
  const Token* place;
  Type type;
  /// The braces around them, if any.
  const Token* attributes = nullptr;
};

struct Operation;

struct Block {
  std::vector<Declaration> arguments;
  std::vector<Operation> operations;
};

struct Operation {
  std::string_view name;
  const Token* place;
  std::vector<Declaration> results;
  std::vector<const Token*> operands;
  /// Empty unless the text spells them all out.
  std::vector<Type> operand_types;
  /// The types after the colon, if they are a plain list.
  std::vector<Type> listed_types;
  std::vector<Block> regions;
  /// All that follows the name.
  Tokens tokens;

  bool is_return() const { return name == "return" || name.ends_with(".return"); }
  /// Those of StableHLO go without their dialect, and custom calls by their @target.
  std::string_view short_name() const;
  /// The last colon, which the types follow, or the end of the tokens.
  Tokens::iterator colon() const;
  /// The tokens from an attribute's value on.
  Cursor attribute(std::string_view key) const;
  /// The integers of the attribute that has one of these names, such as `dims = [0, 1]` or `dim = 1 : i64`.
  std::optional<Shape> find_integers(std::initializer_list<std::string_view> names) const;
  Shape integers(std::initializer_list<std::string_view> names) const;
  int64_t integer(std::initializer_list<std::string_view> names) const;
  /// The first @symbol, or "".
  std::string_view symbol() const;
};

struct Function {
  const Token* name;
  std::vector<Declaration> results;
  Block body;
  /// Whether its one result stands without parentheses.
  bool has_bare_result = false;
};

struct Module {
  std::vector<Operation> meshes;
  std::map<std::string_view, Function> functions;
  /// What source_line gives for each alias of a location.
  std::map<std::string_view, std::string> aliases;

  /// The innermost line of source, as "model.py:12", that the location after a token names. "" if there is none.
  std::string source_line(const Token& token) const;
  /// @main, or the only function.
  const Function& entry() const;
};

Module parse_module(const Token& file);

/// Braces hold either a region or attributes.
bool is_region(const Token& token);

/// The tokens after `name =`, to the end of the bracket that holds it. Regions are not searched.
std::optional<Cursor> find_attribute(Tokens tokens, std::string_view name);

}  // namespace weft::stablehlo

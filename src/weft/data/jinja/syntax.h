#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "weft/data/jinja/value.h"

namespace weft::jinja {

struct Expression {
  enum class Kind : uint8_t {
    constant,
    variable,
    list,
    /// Keys and values alternate.
    mapping,
    /// Of the operand, by `name`.
    attribute,
    item,
    /// The value, start, stop and step.
    slice,
    /// These four have the arguments after their first operand.
    call,
    method,
    filter,
    test,
    negation,
    /// `name` is the operator. `and` and `or` may leave their second operand alone.
    binary,
    /// The condition, and the value for each outcome.
    choice,
  };

  Kind kind = Kind::constant;
  std::string name;
  std::vector<Expression> operands;
  /// The names of the last operands.
  std::vector<std::string> keywords;
  Value constant;
  int line = 0;
  int height = 1;
};

struct Statement {
  enum class Kind : uint8_t {
    output,
    /// A body for each condition, and maybe one more.
    branch,
    /// The items and maybe a condition; the body and maybe one for no items.
    loop,
    /// Of an expression, or of what a body writes.
    assignment,
    /// An expression for each parameter's default.
    macro,
    generation,
    loop_break,
    loop_continue,
  };

  Kind kind;
  /// The macro, or the namespace that is assigned to.
  std::string name;
  /// What is bound: variables, parameters or an attribute.
  std::vector<std::string> targets;
  std::vector<Expression> expressions;
  std::vector<std::vector<Statement>> bodies;
};

/// Errors start with the line.
std::vector<Statement> parse_template(std::string_view source);

}  // namespace weft::jinja

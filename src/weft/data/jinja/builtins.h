// Filters, tests, methods and global functions. Each kind is one table, and what is not in it is refused by name.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "weft/data/jinja/value.h"

namespace weft::jinja {

struct Arguments {
  List values;
  /// The names of the last values.
  std::vector<std::string> keywords;
};

/// One value for each parameter; undefined for those that are left out. Refuses arguments that fit none.
List bind_arguments(std::string_view callee, std::span<const std::string_view> parameters, const Arguments& arguments);

/// What a built-in is given.
struct Call {
  const Value& self;
  const List& arguments;
  Budget& budget;

  const Value& operator[](size_t index) const { return arguments[index]; }
  /// Null if that argument is left out or none.
  const std::string* text_or_null(size_t index) const;
  int64_t integer_or(size_t index, int64_t otherwise) const;
};

struct Builtin {
  std::string_view name;
  std::vector<std::string_view> parameters;
  Value (*run)(const Call&);
};

/// `kind` is what messages call the table's rows.
Value run_builtin(std::span<const Builtin> table, std::string_view kind, std::string_view name, const Value& self,
                  const Arguments& arguments, Budget& budget);

Value apply_filter(std::string_view name, const Value& value, const Arguments& arguments, Budget& budget);
bool passes_test(std::string_view name, const Value& value, const Arguments& arguments, Budget& budget);
Value call_method(std::string_view name, const Value& value, const Arguments& arguments, Budget& budget);
/// Jinja looks for `mapping.name` among the methods first, and then among the keys.
bool is_mapping_method(std::string_view name);

bool is_global_function(std::string_view name);
/// For namespace(), it gives the attributes as a mapping.
Value call_global_function(std::string_view name, const Arguments& arguments, Budget& budget);

}  // namespace weft::jinja

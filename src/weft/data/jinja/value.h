// What a template computes with. Values behave as Python's do, but never change, and tuples are lists.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "weft/base/json.h"

namespace weft::jinja {

class Value;
struct Statement;

using List = std::vector<Value>;
using Dict = std::vector<std::pair<Value, Value>>;

struct Undefined {
  /// For messages.
  std::string name;
};
struct None {};
/// Its attributes lie with the renderer, so values cannot form cycles.
struct Namespace {
  size_t index;
};
struct Loop {
  std::shared_ptr<const List> items;
  int64_t index;
};
/// A macro, or else a built-in function.
struct Function {
  std::string name;
  const Statement* macro = nullptr;
};

class Value {
 public:
  Value() = default;
  Value(Undefined undefined) : data_(std::move(undefined)) {}
  Value(None none) : data_(none) {}
  Value(bool flag) : data_(flag) {}
  Value(int64_t number) : data_(number) {}
  Value(double number) : data_(number) {}
  Value(std::string text);
  Value(const char* text) : Value(std::string(text)) {}
  Value(List items);
  Value(Dict entries);
  Value(Namespace space) : data_(space) {}
  Value(Loop loop, const Value& items);
  Value(Function function) : data_(std::move(function)) {}

  /// Null if it is of another type.
  template <typename Type>
  const Type* as() const {
    if constexpr (std::is_same_v<Type, std::string> || std::is_same_v<Type, List> || std::is_same_v<Type, Dict>) {
      const auto* shared = std::get_if<std::shared_ptr<const Type>>(&data_);
      return shared != nullptr ? shared->get() : nullptr;
    } else {
      return std::get_if<Type>(&data_);
    }
  }
  template <typename Type>
  bool is() const {
    return as<Type>() != nullptr;
  }
  /// Neither undefined nor none.
  bool is_given() const { return !is<Undefined>() && !is<None>(); }
  bool is_true() const;

  /// Booleans are numbers too.
  std::optional<int64_t> integer() const;
  std::optional<double> number() const;
  /// These refuse other types.
  const std::string& need_text() const;
  int64_t need_integer() const;
  [[noreturn]] void refuse_as(std::string_view wanted) const;

  /// The state of a loop over this list.
  Value loop_at(int64_t index) const;
  /// About how many bytes it would take with nothing shared.
  uint64_t weight() const { return weight_; }

 private:
  void contain(const Value& part);

  std::variant<Undefined, None, bool, int64_t, double, std::shared_ptr<const std::string>, std::shared_ptr<const List>,
               std::shared_ptr<const Dict>, Namespace, Loop, Function>
      data_;
  uint64_t weight_ = sizeof(data_);
  int depth_ = 0;
};

/// How much more a rendering may do. Reading or making a byte costs 1, so it bounds both time and memory.
class Budget {
 public:
  explicit Budget(uint64_t work) : left_(work) {}

  void spend(uint64_t count, uint64_t each = 1);

 private:
  uint64_t left_;
};

Value from_json(const Json& json);

bool equal(const Value& a, const Value& b, Budget& budget);
/// Of two numbers or two strings.
bool less(const Value& a, const Value& b, Budget& budget);
const Value* find_entry(const Dict& dict, const Value& key, Budget& budget);
void set_entry(Dict& dict, const Value& key, Value value, Budget& budget);

/// What a for loop goes through, as a list.
Value items_of(const Value& value, Budget& budget);

}  // namespace weft::jinja

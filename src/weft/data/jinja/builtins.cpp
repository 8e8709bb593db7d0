#include "weft/data/jinja/builtins.h"

#include <algorithm>

#include "weft/base/error.h"

namespace weft::jinja {

List bind_arguments(std::string_view callee, std::span<const std::string_view> parameters, const Arguments& arguments) {
  const size_t unnamed = arguments.values.size() - arguments.keywords.size();
  if (unnamed > parameters.size()) refuse("`{}` with {} arguments is not supported", callee, unnamed);
  List bound(parameters.size());
  std::copy_n(arguments.values.begin(), unnamed, bound.begin());
  for (size_t i = 0; i < arguments.keywords.size(); ++i) {
    const size_t place = std::ranges::find(parameters, arguments.keywords[i]) - parameters.begin();
    if (place == parameters.size()) refuse("`{}` with the argument {} is not supported", callee, arguments.keywords[i]);
    bound[place] = arguments.values[unnamed + i];
  }
  return bound;
}

const std::string* Call::text_or_null(size_t index) const {
  return arguments[index].is_given() ? &arguments[index].need_text() : nullptr;
}

int64_t Call::integer_or(size_t index, int64_t otherwise) const {
  return arguments[index].is_given() ? arguments[index].need_integer() : otherwise;
}

Value run_builtin(std::span<const Builtin> table, std::string_view kind, std::string_view name, const Value& self,
                  const Arguments& arguments, Budget& budget) {
  const auto builtin = std::ranges::find(table, name, &Builtin::name);
  if (builtin == table.end()) refuse("the {} `{}` is not supported", kind, name);
  const List bound = bind_arguments(name, builtin->parameters, arguments);
  // Any of them may read its strings once. Those that do more pay for it themselves.
  budget.spend(self.is<std::string>() ? self.weight() : sizeof(Value));
  for (const Value& value : bound) budget.spend(value.is<std::string>() ? value.weight() : sizeof(Value));
  return builtin->run({self, bound, budget});
}

}  // namespace weft::jinja

#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "weft/config/option.h"

namespace weft::megatron {

/// The whole word as a finite number.
std::optional<double> parse_number(std::string_view word);

/// A Megatron command line. As in Python's argparse, a flag that is given twice has its last value.
class Flags {
 public:
  /// Refuses all at once the flags that are unknown, or that would change the maths and are not supported. It also
  /// takes the options in `own`, where Megatron has no flag of that name.
  Flags(std::span<const std::string> words, const Options& own);

  /// Those of `own` that were given.
  const std::vector<std::string>& own_names() const { return own_names_; }

  bool has(const std::string& name) const { return given_.contains(name); }

  // These mark the flag as used, and refuse a value of the wrong kind.
  bool on(const std::string& name);
  std::vector<std::string> list(const std::string& name);
  std::optional<std::string> text(const std::string& name);
  /// In lower case. The first choice is the default.
  std::string choice(const std::string& name, const std::vector<std::string>& choices);
  std::optional<double> number(const std::string& name, double most = 1e30);
  std::optional<int64_t> whole(const std::string& name, int64_t least = 1, double most = 1e15);
  /// A size of the model or the job, which must be given unless it has a fallback.
  int64_t size(const std::string& name, std::optional<int64_t> fallback = std::nullopt);

  [[noreturn]] void refuse_flag(const std::string& name, std::string_view reason) const;
  void note(const std::string& name, std::string_view remark);
  /// A line for each remark. Call it last, since it also names the flags that nothing has used.
  std::vector<std::string> notes() const;

 private:
  struct Given {
    std::vector<std::string> values;
    bool used = false;
    std::string remark;
  };

  void judge(const std::string& name, const Options& own);
  /// Checks and stores the value as Weft's own options do. False if the flag is absent.
  bool read(const std::string& name, const Option& option);

  std::map<std::string, Given> given_;
  std::vector<std::string> own_names_;
};

}  // namespace weft::megatron

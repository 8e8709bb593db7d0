#include "weft/commands/megatron/flags.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "weft/base/error.h"
#include "weft/base/parse_number.h"
#include "weft/base/text.h"
#include "weft/commands/megatron/flag_table.h"

namespace weft::megatron {

std::optional<double> parse_number(std::string_view word) {
  const std::optional<double> number = parse_exactly<double>(word);
  return number && std::isfinite(*number) ? number : std::nullopt;
}

Flags::Flags(std::span<const std::string> words, const Options& own) {
  std::vector<std::string> order;
  for (const std::string& word : words) {
    if (word.starts_with("--")) {
      const size_t equals = word.find('=');
      const std::string& name = order.emplace_back(option_name(word.substr(0, equals).substr(2)));
      // Weft's lists add up.
      const auto option = std::ranges::find(own, name, &Option::name);
      Given& given = given_[name];
      if (option == own.end() || !option->is_list() || find_group(name) != nullptr) given = {};
      if (equals != std::string::npos) given.values.push_back(word.substr(equals + 1));
    } else if (order.empty()) {
      refuse("weft megatron: did not expect '{}'; put `weft megatron` in the place of pretrain_gpt.py", word);
    } else {
      given_[order.back()].values.push_back(word);
    }
  }
  std::vector<std::string> problems;
  std::set<std::string> judged;
  for (const std::string& name : order) {
    if (!judged.insert(name).second) continue;
    try {
      judge(name, own);
    } catch (const InputError& error) {
      problems.emplace_back(error.what());
    }
  }
  if (!problems.empty()) refuse("{}", fmt::join(problems, "\n"));
}

void Flags::judge(const std::string& name, const Options& own) {
  const bool is_one_word = name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-") == std::string::npos;
  const FlagGroup* group = is_one_word ? find_group(name) : nullptr;
  if (group == nullptr) {
    std::vector<std::string> known = known_flags();
    for (const Option& option : own) known.push_back(option.name);
    if (std::ranges::count(known, name) > 0) return own_names_.push_back(name);
    const std::string nearest = nearest_word(name, known);
    refuse("--{}: is not a flag of Megatron's that Weft knows; {}", name,
           nearest.empty() ? "drop it if it leaves the maths alone" : fmt::format("did you mean --{}?", nearest));
  }
  if (group->fate == Fate::refused) {
    refuse_flag(name, fmt::format("Weft does not support {}", group->remark));
  }
  if (group->fate == Fate::noted) note(name, group->remark);
  if (group->fate != Fate::only_value) return;
  const std::string value = lower_case(text(name).value_or(""));
  if (value != group->remark && (!parse_number(value) || parse_number(value) != parse_number(group->remark))) {
    refuse_flag(name, fmt::format("would change the maths, and Weft supports only {}; drop it", group->remark));
  }
}

bool Flags::read(const std::string& name, const Option& option) {
  if (!has(name)) return false;
  Given& given = given_.at(name);
  given.used = true;
  option.set(given.values, "--" + name);
  return true;
}

std::vector<std::string> Flags::list(const std::string& name) {
  std::vector<std::string> values;
  read(name, {.target = &values});
  return values;
}

bool Flags::on(const std::string& name) {
  if (!list(name).empty()) refuse_flag(name, "takes no value");
  return has(name);
}

std::optional<std::string> Flags::text(const std::string& name) {
  std::string value;
  return read(name, {.target = &value}) ? std::optional(value) : std::nullopt;
}

std::string Flags::choice(const std::string& name, const std::vector<std::string>& choices) {
  std::string value = choices.front();
  read(name, {.target = &value, .choices = choices});
  return value;
}

std::optional<double> Flags::number(const std::string& name, double most) {
  std::optional<double> value;
  read(name, {.target = &value, .most = most});
  return value;
}

std::optional<int64_t> Flags::whole(const std::string& name, int64_t least, double most) {
  std::optional<int64_t> value;
  read(name, {.target = &value, .least = static_cast<double>(least), .most = most});
  return value;
}

int64_t Flags::size(const std::string& name, std::optional<int64_t> fallback) {
  if (const std::optional<int64_t> value = whole(name, 1, 1 << 24)) return *value;
  if (!fallback) refuse_flag(name, "is missing; give it, as Megatron also asks");
  return *fallback;
}

void Flags::refuse_flag(const std::string& name, std::string_view reason) const {
  std::string spelling = "--" + name;
  for (const std::string& value : has(name) ? given_.at(name).values : std::vector<std::string>()) {
    if (spelling.size() < 200) spelling += " " + value;
  }
  refuse("{}: {}", spelling, reason);
}

void Flags::note(const std::string& name, std::string_view remark) {
  if (has(name)) given_.at(name).remark = remark;
}

std::vector<std::string> Flags::notes() const {
  std::map<std::string, std::vector<std::string>> by_remark;
  for (const auto& [name, given] : given_) {
    if (!given.remark.empty()) {
      by_remark[given.remark].push_back(name);
    } else if (!given.used) {
      by_remark["no effect beside the other flags"].push_back(name);
    }
  }
  std::vector<std::string> lines;
  for (const auto& [remark, names] : by_remark)
    lines.push_back(fmt::format("--{}: {}", fmt::join(names, " --"), remark));
  return lines;
}

}  // namespace weft::megatron

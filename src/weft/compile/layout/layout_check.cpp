#include "weft/compile/layout/layout_check.h"

#include <algorithm>

#include "weft/base/error.h"
#include "weft/models/teacher.h"

namespace weft {
namespace {

int largest_divisor(int number, int64_t at_most) {
  int divisor = static_cast<int>(std::min<int64_t>(number, at_most));
  while (number % divisor != 0) --divisor;
  return divisor;
}

void check_heads(const LayoutOptions& options, HeadUnits units, std::string_view whose) {
  const int64_t heads = units.kv_heads * units.group;
  if (options.tp > heads) {
    const int ranks = options.dp * options.tp, tp = largest_divisor(ranks, heads);
    refuse("--tp {}: is more than the {}'s {} attention heads; try --tp {} --dp {}", options.tp, whose, heads, tp,
           ranks / tp);
  }
  if (options.cp_mode == ContextMode::ulysses && options.tp * options.cp > heads) {
    const int ranks = options.dp * options.cp, cp = largest_divisor(ranks, heads / options.tp);
    if (options.exact) {
      refuse(
          "--exact: needs an attention head for each of --tp {} times --cp {} ranks, but the model has {}; try --cp {} "
          "--dp {}",
          options.tp, options.cp, heads, cp, ranks / cp);
    }
    refuse(
        "--cp-mode ulysses: needs an attention head for each of --tp {} times --cp {} ranks, but the {} has {}; try "
        "--cp-mode ring{}",
        options.tp, options.cp, whose, heads, cp > 1 ? fmt::format(", or --cp {} --dp {}", cp, ranks / cp) : "");
  }
}

void check_experts(const LayoutOptions& options, int64_t experts) {
  if (options.expert_tp > 0 && experts == 0)
    refuse("--expert-tp {}: the model has no experts; drop --expert-tp", options.expert_tp);
  if (options.expert_tp > 0 && options.tp % options.expert_tp != 0) {
    refuse("--expert-tp {}: does not divide --tp {}; try --expert-tp {}", options.expert_tp, options.tp,
           largest_divisor(options.tp, options.expert_tp));
  }
  const int ranks = options.dp * options.cp * options.spare_tp();
  if (options.ep > 1 && experts == 0) refuse("--ep {}: the model has no experts; drop --ep", options.ep);
  if (options.ep > 1 && options.ep > experts) {
    refuse("--ep {}: is more than the model's {} experts; try --ep {}{}", options.ep, experts,
           largest_divisor(ranks, experts),
           ranks % experts == 0 ? ""
                                : fmt::format(", or --ranks {0} --dp {1} --ep {1}",
                                              experts * options.cp * options.tp * options.pp, experts));
  }
  if (ranks % options.ep != 0) {
    const bool whole_experts_would_do = options.expert_tp == 0 && ranks * options.tp % options.ep == 0;
    refuse("--ep {}: does not divide --dp {} times --cp {}{}; try {}--ep {}, or --ranks {} --dp {}", options.ep,
           options.dp, options.cp,
           options.spare_tp() > 1 ? fmt::format(" times the {} that --expert-tp leaves", options.spare_tp()) : "",
           whole_experts_would_do ? "--expert-tp 1, " : "", largest_divisor(ranks, options.ep),
           options.ep * options.cp * options.tp * options.pp, options.ep);
  }
}

void check_exact(const LayoutOptions& options, ModelUnits units) {
  if (options.cp > 1 && !units.own.has_heads)
    refuse("--exact: splits attention heads over --cp, and the model has none; give --cp 1");
  if (options.cp > 1 && options.cp_mode != ContextMode::ulysses)
    refuse("--exact: needs a head's keys in their order on one rank; give --cp-mode ulysses, or leave the mode out");
  if (options.expert_tp > 1)
    refuse("--expert-tp {}: --exact keeps each expert whole; drop it, or give --expert-tp 1", options.expert_tp);
  if (!options.overrides.empty()) refuse("--shard: --exact chooses the shardings itself; drop one");
}

}  // namespace

ModelUnits count_units(std::span<const Parameter> parameters) {
  ModelUnits units;
  for (const Parameter& parameter : parameters) {
    HeadUnits& heads = is_teachers(parameter.name()) ? units.teacher : units.own;
    for (size_t dim = 0; dim < parameter.dim_names.size(); ++dim) {
      const std::string& name = parameter.dim_names[dim];
      const int64_t size = parameter.shape()[dim];
      heads.has_heads |= name == "heads";
      if (name == "heads") heads.kv_heads = size;
      if (name == "group") heads.group = size;
      if (name == "state_heads") heads.state_heads = size;
      if (name == "state_group") heads.state_group = size;
      if (name == "expert" && (units.experts == 0 || size < units.experts)) units.experts = size;
    }
  }
  return units;
}

void check_layout_options(const LayoutOptions& options, ModelUnits units) {
  if (options.exact) check_exact(options, units);
  if (units.own.has_heads) {
    check_heads(options, units.own, "model");
  } else if (options.cp_mode == ContextMode::ulysses) {
    refuse("--cp-mode ulysses: splits attention heads, and the model has none; drop --cp-mode");
  }
  if (units.teacher.has_heads) check_heads(options, units.teacher, "teacher");
  check_experts(options, units.experts);
  if (options.sequence_parallel && options.tp == 1) {
    refuse("--sp: splits the sequence over tensor ranks, but --tp is 1; add --ranks 2 --tp 2, or drop --sp");
  }
  if (options.cp_mode != ContextMode::ring && options.cp == 1) {
    refuse("--cp-mode: has no effect while --cp is 1; add --cp 2, or drop --cp-mode");
  }
  if (options.zero_group > 0 && options.zero == 0) {
    refuse("--zero-group {}: has no effect without ZeRO; add --zero 1, 2 or 3", options.zero_group);
  }
  if (const int ranks = options.dp * options.cp; options.zero_group > 0 && ranks % options.zero_group != 0) {
    refuse("--zero-group {}: does not divide the {} data and context ranks; try --zero-group {}", options.zero_group,
           ranks, largest_divisor(ranks, options.zero_group));
  }
}

}  // namespace weft

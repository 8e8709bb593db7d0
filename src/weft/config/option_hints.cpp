#include "weft/config/option_hints.h"

#include <algorithm>
#include <string_view>

#include "weft/base/error.h"

namespace weft {
namespace {

/// What other trainers call something. docs/trl.md has the same for readers.
struct ForeignName {
  /// As words.
  std::string_view names;
  /// Ours, with a value if it needs a certain one. Empty if there is none.
  std::string_view option;
  std::string_view note;
};

constexpr ForeignName foreign_names[] = {
    {"model-name-or-path model-name", "model"},
    {"dataset-name dataset train-file", "data"},
    {"eval-dataset validation-file", "val-data"},
    {"dataset-text-field", "field"},
    {"chat-template-path", "chat-template"},
    {"max-length max-seq-length cutoff-len", "seq"},
    {"packing", "", "chats are packed unless --no-packing is given"},
    {"project wandb-project", "tracker-project"},
    {"output-dir", "out"},
    {"num-train-epochs", "epochs"},
    {"max-steps", "steps"},
    {"per-device-train-batch-size", "micro-batch", "--batch is the whole step, over all ranks."},
    {"gradient-accumulation-steps", "batch",
     "It counts the samples of a whole step, over all ranks, and Weft accumulates as needed."},
    {"batch-size", "batch"},
    {"data-seed", "seed"},
    {"learning-rate max-lr", "lr"},
    {"lr-scheduler-type", "schedule"},
    {"warmup-steps warmup-ratio", "warmup", "Below 1 it is a share of the run."},
    {"optim", "optimizer"},
    {"adam-beta1 adam-beta2 beta1 beta2", "betas", "It takes both."},
    {"adam-epsilon", "eps"},
    {"max-grad-norm", "clip"},
    {"router-aux-loss-coef", "aux-loss"},
    {"bf16 fp16", "precision bf16"},
    {"dtype torch-dtype", "precision"},
    {"use-cpu", "device cpu"},
    {"gradient-checkpointing", "recompute full", "By default Weft recomputes as little as fits."},
    {"deepspeed fsdp", "zero", "Stage 3 is FSDP."},
    {"eval-steps eval-strategy evaluation-strategy", "eval-every"},
    {"save-steps save-strategy", "save-every"},
    {"save-total-limit", "keep-checkpoints"},
    {"resume-from-checkpoint", "resume", "To branch into a new folder, there is --resume-from."},
    {"load-best-model-at-end", "export best"},
    {"early-stopping-patience", "patience"},
    {"lora-r lora-rank use-peft peft", "lora", "It takes the rank."},
    {"lora-target-modules target-modules lora-target-parameters", "lora-targets"},
    {"use-dora", "dora"},
    {"lora-modules-to-save", "modules-to-save"},
    {"rank-pattern", "lora-rank-pattern"},
    {"alpha-pattern", "lora-alpha-pattern"},
    {"load-in-4bit qlora", "base-dtype int4"},
    {"load-in-8bit", "base-dtype int8"},
    {"dpo", "objective dpo"},
    {"grpo", "objective grpo"},
    {"distill gkd", "objective distill"},
    {"teacher-model-name-or-path", "teacher"},
    {"num-generations", "generations"},
    {"max-completion-length", "completion-tokens"},
    {"reward-funcs", "reward"},
    {"max-prompt-length", "seq", "It counts a prompt with its answer."},
    {"generation-batch-size", "decode-batch"},
    {"loss-type", "", "--objective dpo has TRL's sigmoid loss, and --objective grpo its dapo loss"},
    {"reward-weights", "", "rewards are summed, so scale one in its function"},
    {"scale-rewards", "", "an advantage is always divided by the deviation of its group"},
    {"num-iterations steps-per-generation epsilon epsilon-high", "",
     "each draw gives one update, so no ratio is clipped"},
    {"mask-truncated-completions", "", "a reward of None leaves a completion out"},
    {"log-completions", "", "rollouts.jsonl has every completion"},
    {"use-vllm vllm-mode", "", "Weft generates by itself, from the weights that it trains"},
    {"ref-model precompute-ref-log-probs", "",
     "the reference is the starting model, and dpo scores the pairs with it once"},
    {"sft assistant-only-loss completion-only-loss", "", "training on chats counts only the answers, with no option"},
    {"logging-steps logging-strategy", "", "metrics.jsonl has every step"},
    {"attn-implementation use-liger-kernel torch-compile", "", "Weft always compiles, with fused kernels of its own"},
    {"trust-remote-code", "", "Weft runs no code from a model's folder"},
    // Each is one slip from an option that means something else.
    {"rank top-k top-p beta delta"},
};

const ForeignName* find_foreign(const std::string& name) {
  const auto* const found = std::ranges::find_if(foreign_names, [&](const ForeignName& row) {
    return fmt::format(" {} ", row.names).find(" " + name + " ") != std::string::npos;
  });
  return found != std::end(foreign_names) ? found : nullptr;
}

/// A letter that is wrong, missing or extra, or two that are swapped. Any more, and max-steps would be max-skips.
bool is_one_slip(std::string_view typed, std::string_view name) {
  // Short names such as dp, pp and ppo are all one letter apart.
  if (typed.size() < 4) return typed == name;
  const size_t same = std::ranges::mismatch(typed, name).in1 - typed.begin();
  typed.remove_prefix(same);
  name.remove_prefix(same);
  while (!typed.empty() && !name.empty() && typed.back() == name.back()) {
    typed.remove_suffix(1);
    name.remove_suffix(1);
  }
  const bool is_swap = typed.size() == 2 && name.size() == 2 && typed[0] == name[1] && typed[1] == name[0];
  return is_swap || std::max(typed.size(), name.size()) <= 1;
}

std::string hint_for(const Options& options, const std::string& name, Spelling spelling) {
  const auto suggest = [&](const Option& option, std::string_view value) {
    const char* const between = value.empty() ? "" : spelling == Spelling::flag ? " " : " = ";
    return fmt::format("did you mean {}{}{}{}?", spelling == Spelling::flag ? "--" : "",
                       spelling == Spelling::python ? option.key() : option.name, between, value);
  };
  auto option = std::ranges::find(options, name, &Option::name);
  const ForeignName* const foreign = option == options.end() ? find_foreign(name) : nullptr;
  if (foreign == nullptr) {
    if (option == options.end())
      option = std::ranges::find_if(options, [&](const Option& one) { return is_one_slip(name, one.name); });
    return option == options.end() || option->positional ? "" : suggest(*option, "");
  }
  if (foreign->option.empty()) return std::string(foreign->note);
  const size_t space = foreign->option.find(' ');
  option = std::ranges::find(options, foreign->option.substr(0, space), &Option::name);
  if (option == options.end()) return "";
  return fmt::format("{}{}{}",
                     suggest(*option, space == std::string_view::npos ? "" : foreign->option.substr(space + 1)),
                     foreign->note.empty() ? "" : " ", foreign->note);
}

}  // namespace

void refuse_unknown_option(const Options& options, const std::string& name, const std::string& place,
                           Spelling spelling) {
  std::string hint = hint_for(options, option_name(name), spelling);
  if (hint.empty())
    hint =
        spelling == Spelling::python ? fmt::format("`weft {} --help` lists them", place) : "--help lists the options";
  refuse("{}: unknown option {}{}; {}", place, spelling == Spelling::flag ? "--" : "", name, hint);
}

}  // namespace weft

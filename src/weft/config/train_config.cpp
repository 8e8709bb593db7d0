#include "weft/config/train_config.h"

#include <algorithm>

#include "weft/base/error.h"
#include "weft/base/text.h"
#include "weft/config/rates.h"

namespace weft {
namespace {

void check_weights(const TrainConfig& config) {
  if (config.weights.empty()) return;
  if (config.weights.size() != config.data.size()) {
    refuse("--weights: has {} numbers, but --data has {} paths; give one for each", config.weights.size(),
           config.data.size());
  }
  if (std::ranges::max(config.weights) == 0) refuse("--weights: are all 0; give one path a share");
}

Options device_rows(InputConfig& config) {
  Options rows = input_options(config, {"precision", "device"});
  rows[0].help += " int8 (for CPUs) and fp8 (for GPUs from Hopper on) are bf16 with 8-bit matmuls in the layers.";
  rows[0].choices.insert(rows[0].choices.end(), {"int8", "fp8"});
  rows.push_back({"exact", "", &config.exact,
                  "Give the same bits on every layout, at some cost in time and memory. For CPUs, in fp32 or bf16."});
  return rows;
}

void resolve_exact(TrainConfig& config) {
  if (config.on_gpu()) refuse("--exact: has no kernels for --device {}; give --device cpu, or drop it", config.device);
  if (config.quantization() != Quantization::none)
    refuse("--exact: cannot serve --precision {}; give bf16 or fp32", config.precision);
  if (config.optimizer_dtype != "fp32")
    refuse("--exact: cannot serve --optimizer-dtype {}; give fp32", config.optimizer_dtype);
  if (config.base_dtype.starts_with("int"))
    refuse("--exact: cannot serve --base-dtype {}; give bf16", config.base_dtype);
  if (config.objective != "next-token")
    refuse("--exact: cannot serve --objective {}, only next-token; drop one", config.objective);
  if (config.cp > 1 && config.is_open("cp-mode")) config.cp_mode = "ulysses";
}

}  // namespace

Options train_options(TrainConfig& config) {
  Options options =
      input_options(config, {"model", "set", "adapter", "tokenizer", "data", "field", "prompt-field", "response-field",
                             "chat-template", "may-drop", "token-cache", "doc-mask", "seq", "threads"});
  for (const Options& rows :
       {data_rows(config), batch_rows(config), optimizer_rows(config), objective_rows(config), adapter_rows(config),
        device_rows(config), layout_rows(config), run_rows(config), tracker_rows(config)}) {
    options.insert(options.end(), rows.begin(), rows.end());
  }
  for (Option& option : options) option.given = &config.given;
  return options;
}

void resolve_options(TrainConfig& config) {
  resolve_ranks(config);
  resolve_precision(config);
  if (config.exact) resolve_exact(config);
  if (config.on_gpu() && config.precision == "int8") refuse("--precision int8: is for CPUs; on a GPU give fp8 or bf16");
  // In a plan, another profile implies the device.
  if (config.offload != "none" && !config.on_gpu() && lower_case(config.machine) == "local")
    refuse("--offload {}: frees a GPU's memory, but --device is cpu; give --device cuda, or drop it", config.offload);
  if (!config.base_dtype.empty() && !config.lora && config.adapter.empty())
    refuse("--base-dtype: is for the weights that LoRA freezes; add --lora RANK, or drop it");
  if (!config.memory.empty()) memory_bytes(config);
  resolve_rates(config);
  if (!config.epochs) config.warmup = config.warmup.value_or(default_warmup(config.steps));
  check_weights(config);
  if (config.no_save && config.stop_after)
    refuse("--stop-after: saves a checkpoint, which --no-save forbids; drop one");
  if (config.no_save && config.max_restarts > 0) {
    refuse("--max-restarts: goes back to a checkpoint, which --no-save forbids; drop one");
  }
  if (config.out.empty()) refuse("--out: is empty; name a folder");
  if (!config.val_data.empty()) {
    if (config.eval_every == 0) refuse("--val-data: is never used with --eval-every 0; drop one");
    config.val_fraction = 0;
  }
  if (config.held_out_fraction() >= 1) refuse("--val-fraction, --test-fraction: leave nothing to train on; lower one");
}

}  // namespace weft

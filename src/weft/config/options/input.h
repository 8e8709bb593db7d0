#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "weft/compile/passes/precision.h"
#include "weft/config/option.h"
#include "weft/data/data_version.h"

namespace weft {

constexpr double most_samples = 1 << 24;

/// Options that several commands share.
struct InputConfig {
  std::string model;
  std::string adapter;
  std::string tokenizer;
  std::vector<std::string> data;
  std::string field;
  std::string prompt_field, response_field;
  std::string chat_template;
  std::vector<std::string> may_drop;
  std::string token_cache;
  bool doc_mask = false;
  std::optional<int64_t> seq;
  std::optional<int64_t> threads;
  std::string device = "cpu";
  std::string precision = "fp32";
  bool exact = false;
  /// The words of --set.
  std::vector<std::string> config_changes;
  /// No option. Why `auto` became what it is.
  std::string precision_reason;
  /// No option. A resume sets these.
  int data_version = newest_data_version;
  bool has_begun = false;
  std::set<std::string> inherited;

  bool on_gpu() const { return device == "cuda"; }
  /// These need a precision that is resolved.
  Precision compiled_precision() const { return precision == "fp32" ? Precision::fp32 : Precision::mixed; }
  Quantization quantization() const {
    return precision == "int8" ? Quantization::int8 : precision == "fp8" ? Quantization::fp8 : Quantization::none;
  }
  /// Whose peak MFU is a share of. A CPU computes fp8 with its bf16 kernels.
  DType factor_type() const {
    return precision == (on_gpu() ? "fp8" : "int8") ? DType::i8 : factor_type_of(compiled_precision());
  }
  /// For messages, where the whole text of a config would be in the way.
  std::string model_name() const { return model.starts_with('{') ? "{...}" : model; }
};

/// Replaces `auto` by the faster precision on this machine's device.
void resolve_precision(InputConfig& config);

/// The rows of the option table for an InputConfig, by name.
Options input_options(InputConfig& config, const std::vector<std::string>& names);

}  // namespace weft

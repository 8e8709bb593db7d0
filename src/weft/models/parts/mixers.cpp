#include "weft/models/parts/mixers.h"

#include <cmath>

#include <nlohmann/json.hpp>

#include "weft/ops/activation.h"
#include "weft/ops/convolution.h"
#include "weft/ops/map.h"
#include "weft/ops/recurrence.h"

namespace weft {
namespace {

StateHeads state_heads(const Config& config, const std::string& groups_key, int64_t key_heads, int64_t value_heads,
                       int64_t key_size, int64_t value_size) {
  if (value_heads % key_heads != 0)
    config.refuse_field(groups_key, fmt::format("it must divide the {} heads of values", value_heads));
  const Dim heads{"state_heads", key_heads}, group{"state_group", value_heads / key_heads};
  return {{heads, {"key_dim", key_size}}, {heads, group}, {heads, group, {"value_dim", value_size}}};
}

struct TimeSteps {
  Tensor sizes, log_decays;
};

/// A new model's steps start near 0.02, with decay rates around 1, so that its states last for tens of tokens.
TimeSteps time_steps(ModelBuilder& m, const std::string& module, Tensor logits, const Dims& gates) {
  const Tensor bias = m.vector(module + ".dt_bias", gates, -4), log_rates = m.vector(module + ".A_log", gates, 0);
  m.newest().initial.init_std = 1;
  const Tensor sizes = precise_map(Function::softplus, {add_bias(precise_map(Function::to_f32, {logits}), bias)});
  return {sizes, sizes * for_each_token(m, precise_map(Function::exp, {log_rates}) * -1, module + ".A", gates)};
}

}  // namespace

ShortConvolution::ShortConvolution(std::string module, const Config& config, const std::string& taps_key, int64_t taps,
                                   bool has_bias)
    : module(std::move(module)), taps(config.count(taps_key, taps, most_taps)), has_bias(has_bias) {
  if (this->taps == 1) config.refuse_field(taps_key, "a convolution needs at least 2 taps");
}

Tensor ShortConvolution::operator()(ModelBuilder& m, Tensor x, const Dims& channels, const FusedPart& part) const {
  // The variance of PyTorch's uniform start.
  const Tensor weight =
      m.matrix(module + ".weight", channels, {{"tap", taps}}, static_cast<float>(1 / std::sqrt(3 * taps)), part);
  Shape& in_file = m.newest().stored.file_shape;
  in_file = {in_file[0], 1, taps};
  const Tensor y = convolve(x, weight, m.positions());
  return ModelBuilder::name(has_bias ? add_bias(y, m.vector(module + ".bias", channels, 0, part)) : y,
                            part.name.empty() ? module : module + "." + part.name, channels);
}

GatedDeltaNet::GatedDeltaNet(const Config& config, bool is_by_heads)
    : embed(embed_dims(config)),
      heads(state_heads(config, "linear_num_key_heads", config.count("linear_num_key_heads", 16),
                        config.count("linear_num_value_heads", 32), config.count("linear_key_head_dim", 128),
                        config.count("linear_value_head_dim", 128))),
      convolution("linear_attn.conv1d", config, "linear_conv_kernel_dim", 4, false),
      inner(inner_dense(config)),
      output(output_dense(config)),
      activation(config.activation("hidden_act", "silu")),
      norm(rms_norm_part(config.number("rms_norm_eps", 1e-6))),
      is_by_heads(is_by_heads) {}

Tensor GatedDeltaNet::operator()(ModelBuilder& m, Tensor x) const {
  const std::vector<std::pair<std::string, Dims>> all = {{"q", heads.keys},   {"k", heads.keys},  {"v", heads.values},
                                                         {"z", heads.values}, {"b", heads.gates}, {"a", heads.gates}};
  const std::vector<FusedPart> convolved = fuse({all.begin(), all.begin() + 3});
  const auto project = [&](size_t index) {
    const auto& [name, dims] = all[index];
    const auto by = [&, &dims = dims](const std::string& matrix, const FusedPart& part) {
      return inner(m, "linear_attn.in_proj_" + matrix, x, embed, dims, part);
    };
    if (!is_by_heads) return index < 3 ? by("qkv", convolved[index]) : by(name, {});
    return index < 4 ? by("qkvz", fuse({all.begin(), all.begin() + 4}, 1)[index])
                     : by("ba", fuse({all.begin() + 4, all.end()}, 1)[index - 4]);
  };
  const auto mixed = [&](size_t index) {
    return activate(activation, convolution(m, project(index), all[index].second, convolved[index]));
  };
  // Keys have length 1, and queries that of attention's scale.
  const auto size = static_cast<double>(heads.keys.back().size);
  const Tensor q = plain_rms_norm(mixed(0), 1e-6 / size, 1 / size),
               k = plain_rms_norm(mixed(1), 1e-6 / size, 1 / std::sqrt(size)), v = mixed(2);
  const Tensor rates = precise_map(Function::sigmoid, {project(4)});
  const Tensor y = recur(WriteRule::delta, q, k, v, time_steps(m, "linear_attn", project(5), heads.gates).log_decays,
                         rates, m.positions());
  const Tensor normed =
      norm(m, "linear_attn.norm.", ModelBuilder::name(y, "linear_attn.mixed", heads.values), {heads.values.back()});
  return output(m, "linear_attn.out_proj", gated(Activation::silu, project(3), normed), heads.values, embed);
}

Mamba2::Mamba2(const Config& config) : Mamba2(config, config.count("mamba_expand", 2) * embed_dims(config)[0].size) {}

Mamba2::Mamba2(const Config& config, int64_t width)
    : embed(embed_dims(config)),
      convolution("mamba.conv1d", config, "mamba_d_conv", 4, config.flag("mamba_conv_bias", true)),
      inner(inner_dense(config)),
      output(output_dense(config)),
      activation(config.activation("hidden_act", "silu")),
      norm(rms_norm_part(config.number("rms_norm_eps", 1e-6))) {
  const int64_t count = config.count("mamba_n_heads", 128);
  if (width % count != 0)
    config.refuse_field("mamba_n_heads",
                        fmt::format("it must divide mamba_expand times hidden_size, which is {}", width));
  if (config.json().value("mamba_d_head", Json()) != "auto" &&
      config.count("mamba_d_head", width / count) != width / count) {
    config.refuse_field("mamba_d_head", fmt::format("with these heads it must be {}", width / count));
  }
  if (config.has("time_step_limit") &&
      config.json()["time_step_limit"] != Json::parse(R"([0, {"__float__": "Infinity"}])")) {
    config.refuse_field("time_step_limit", "Weft supports only [0, Infinity]");
  }
  heads = state_heads(config, "mamba_n_groups", config.count("mamba_n_groups", 1), count,
                      config.count("mamba_d_state", 256), width / count);
  inner.has_bias = output.has_bias = config.flag("mamba_proj_bias", false);
}

Tensor Mamba2::operator()(ModelBuilder& m, Tensor x) const {
  const std::vector<std::pair<std::string, Dims>> all = {
      {"z", heads.values}, {"x", heads.values}, {"B", heads.keys}, {"C", heads.keys}, {"dt", heads.gates}};
  const auto project = [&](size_t index) {
    return inner(m, "mamba.in_proj", x, embed, all[index].second, fuse(all)[index]);
  };
  const auto mixed = [&](size_t index) {
    return activate(activation, convolution(m, project(index), all[index].second,
                                            fuse({all.begin() + 1, all.end() - 1})[index - 1]));
  };
  const Tensor v = mixed(1), k = mixed(2), q = mixed(3);
  const TimeSteps steps = time_steps(m, "mamba", project(4), heads.gates);
  const Tensor skipped = v * for_each_token(m, m.vector("mamba.D", heads.gates, 1), "mamba.D", heads.gates);
  const Tensor y = ModelBuilder::name(recur(WriteRule::add, q, k, v, steps.log_decays, steps.sizes, m.positions()),
                                      "mamba.mixed", heads.values) +
                   skipped;
  const Tensor normed = norm(m, "mamba.norm.", gated(Activation::silu, project(0), y), heads.values);
  return output(m, "mamba.out_proj", ModelBuilder::name(normed, "mamba.norm", heads.values), heads.values, embed);
}

}  // namespace weft

#include "weft/models/parts/mixture.h"

#include "weft/ops/embedding.h"
#include "weft/ops/experts.h"
#include "weft/ops/fill.h"
#include "weft/ops/map.h"
#include "weft/ops/reduce.h"
#include "weft/ops/slice.h"

namespace weft {
namespace {

std::string within(const std::string& layer, const std::string& name) {
  return layer.empty() ? name : layer + "." + name;
}

/// Declares and multiplies by the matrices of all experts.
class ExpertProjections {
 public:
  ExpertProjections(ModelBuilder& m, const Mixture& mixture, Tensor ids)
      : m_(m), mixture_(mixture), names_(mixture.names), ids_(ids) {}

  Tensor named(Tensor rows, const std::string& name, const Dim& features) const {
    return label(rows, within(names_.layer, "experts." + name), {"expert", "batch", "seq", features.name});
  }

  /// `part` is its place among the features of the tensor that stacks it.
  Tensor operator()(const std::string& name, Tensor rows, const Dim& in, const Dim& out, const FusedPart& part) const {
    const bool is_down = name == names_.down, flips = mixture_.has_biases;
    const Dim all{"expert", mixture_.experts};
    const std::string module = within(names_.layer, "experts." + name);
    const Tensor matrices = m_.matrix(module + ".weight", {all, flips ? in : out}, {flips ? out : in},
                                      is_down ? mixture_.output_init_std : mixture_.init_std);
    const std::string in_memory = whole_name(names_.layer_in_memory, expert_targets[is_down ? 1 : 0]);
    describe_files(m_.newest().stored, name, in_memory, in.size, part);
    const Tensor y =
        m_.project_experts(in_memory, rows, matrices, ids_, flips ? WeightOrder::in_out : WeightOrder::out_in, part);
    if (!mixture_.has_biases || is_down) return named(y, name, out);
    // A bias is a matrix by which a row of one 1 is multiplied.
    const Dim one{"one", 1};
    const Tensor bias = biases(module, {all, one}, out, in_memory, part);
    Shape shape = ids_.shape();
    shape.back() = 1;
    const Tensor ones = named(dispatch(fill(m_.graph(), shape, 1), ids_, all.size), name + ".ones", one);
    return named(y + grouped_linear(ones, bias, ids_, WeightOrder::in_out), name, out);
  }

  Tensor biases(const std::string& module, const Dims& rows, const Dim& out, const std::string& stacked,
                const FusedPart& part) const {
    const Tensor bias = m_.declare(whole_name("", module + ".bias"), {rows, {out}}, {}, part, 1);
    m_.newest().decays = false;
    m_.newest().stored.file_name = stacked + "_bias";
    return bias;
  }

  std::string whole_name(const std::string& layer, std::string_view name) const {
    return m_.graph().place().scope + "." + within(layer, std::string(name));
  }

 private:
  /// The form that is written comes first. Expert by expert is the one that every version of transformers reads.
  void describe_files(StoredTensor& stored, const std::string& name, const std::string& in_memory, int64_t in,
                      const FusedPart& part) const {
    const int64_t experts = mixture_.experts, out = part.features, first = part.place.offset,
                  step = part.place.strides[0];
    const auto form = [&](std::string file_name, Shape shape, FilePlace place) {
      return StoredTensor{stored.name, stored.shape, std::move(file_name), std::move(shape), std::move(place)};
    };
    const auto stacked = [&](std::string file_name) {
      return form(std::move(file_name), {experts, out, in}, {first * in, {out * in, step * in, 1}});
    };
    std::vector<StoredTensor> forms;
    if (mixture_.has_biases) {
      forms = {form(in_memory, {experts, in, out}, {first, {in * out, out, step}}),
               form(in_memory + "_blocks", {experts, out, in}, {first * in, {out * in, 1, step * in}})};
    } else if (!names_.stacked_down.empty()) {
      forms = {stacked(whole_name(names_.layer, name == names_.down ? names_.stacked_down : names_.stacked_gate_up)),
               stacked(in_memory)};
    } else {
      for (const std::string& layer : {names_.layer, names_.layer_in_memory}) {
        forms.push_back(
            form(whole_name(layer, "experts.*." + name + ".weight"), {stored.shape[1], in}, {0, {0, in, 1}}));
        forms.back().one_by_one = true;
        forms.push_back(stacked(whole_name(layer, in_memory.substr(in_memory.rfind("experts.")))));
      }
    }
    stored = forms[0];
    stored.other_forms.assign(forms.begin() + 1, forms.end());
  }

  ModelBuilder& m_;
  const Mixture& mixture_;
  const Mixture::Names& names_;
  Tensor ids_;
};

Routing choose_with_bias(ModelBuilder& m, const Mixture& mixture, Tensor logits, const std::string& router) {
  const Tensor bias = m.buffer(router + ".e_score_correction_bias", {{"score", mixture.experts}}, 0);
  m.newest().router = m.routers();
  const Tensor scores = precise_map(Function::sigmoid, {logits});
  const std::vector<Tensor> results = apply_op(ChooseByScore(mixture.biased_choice.value()), {scores, bias});
  const Routing chosen{mixture.routing.normalizes ? results[0] / (sum(results[0], 2, 1) + 1e-20) : results[0],
                       results[1]};
  m.note_routing(logits, map(Function::log, {scores + 1e-20}), chosen);
  return chosen;
}

}  // namespace

Routing Mixture::choose(ModelBuilder& m, Tensor x) const {
  // The router scores all experts, wherever they are. So its dimension is not the one that layouts split.
  const Dims score = {{"score", experts}};
  const std::string router = within(names.layer, names.router);
  Tensor logits = linear(x, m.matrix(router + ".weight", score, {{"embed", x.shape().back()}}, init_std));
  StoredTensor other = m.newest().stored;
  other.file_name = m.graph().place().scope + "." + within(names.layer_in_memory, names.router_in_memory) + ".weight";
  m.newest().stored.other_forms = {other};
  if (has_biases) logits = add_bias(precise_map(Function::to_f32, {logits}), m.vector(router + ".bias", score, 0));
  logits = ModelBuilder::name(logits, router, score);
  Routing chosen = biased_choice ? choose_with_bias(m, *this, logits, router) : route(logits, routing);
  if (!biased_choice) m.note_routing(logits, logits, chosen);
  if (scale != 1) chosen.weights = chosen.weights * scale;
  return chosen;
}

Tensor Mixture::run_experts(ModelBuilder& m, Tensor x, const Routing& chosen) const {
  const Dim embed{"embed", x.shape().back()}, mlp{"mlp", width};
  const ExpertProjections project(m, *this, chosen.ids);
  const FusedPart alone{"", embed.size, {0, {1}}};
  const std::vector<FusedPart> parts =
      is_gated ? fuse({{"gate", {mlp}}, {"up", {mlp}}}, has_biases ? 1 : 0) : fuse({{"", {mlp}}});
  const Tensor rows = project.named(dispatch(x, chosen.ids, experts), "input", embed);
  const Tensor gate = project(is_gated ? names.gate : names.up, rows, embed, mlp, parts[0]);
  // Without a gate the other branch is all ones.
  Tensor up = is_gated ? project(names.up, rows, embed, mlp, parts[1]) : map(Function::is_finite, {gate});
  if (activation == Activation::clamped_silu) up = map(Function::clamp, {up}, gate_limit) + 1;
  const Tensor hidden = project.named(routed_gated(activation, gate, up, chosen.weights, chosen.ids), "hidden", mlp);
  const Tensor results = project(names.down, hidden, mlp, embed, alone);
  const Tensor y =
      ModelBuilder::name(combine(results, chosen.ids), names.layer.empty() ? "experts" : names.layer, {embed});
  if (!has_biases) return y;
  // The last bias is added at the tokens, as a matmul by each token's weights for all experts.
  const Dims score = {{"score", experts}};
  const Tensor bias = project.biases(within(names.layer, "experts." + names.down), score, embed,
                                     project.whole_name(names.layer, expert_targets[1]), alone);
  const Tensor shares = sum(embedding(chosen.ids, identity_matrix(m.graph(), experts)) * chosen.weights, 2, 1);
  return y + linear(ModelBuilder::name(shares, within(names.layer, "shares"), score), bias, 1, WeightOrder::in_out);
}

Tensor Mixture::operator()(ModelBuilder& m, Tensor x) const {
  const Tensor y = run_experts(m, x, choose(m, x));
  return shared ? y + shared(m, x) : y;
}

}  // namespace weft

#include <gtest/gtest.h>

#include <numeric>

#include "sharding/notation.h"
#include "sharding/trial.h"
#include "weft/ops/activation.h"
#include "weft/ops/attention.h"
#include "weft/ops/embedding.h"
#include "weft/ops/fill.h"
#include "weft/ops/linear.h"
#include "weft/ops/loss.h"
#include "weft/ops/map.h"
#include "weft/ops/norm.h"
#include "weft/ops/reduce.h"
#include "weft/ops/rope.h"
#include "weft/ops/slice.h"
#include "weft/ops/views.h"
#include "weft/sharding/reshard.h"

namespace weft {
namespace {

/// Grows a graph op by op. The graph depends on the seed alone, and the annotations on the mesh too.
class RandomTrial {
 public:
  RandomTrial(uint64_t seed, const Mesh& mesh) : dice_(seed), sharding_dice_(~seed), mesh_(mesh) {
    trial_.strategy = seed % 2 == 0 ? Strategy::shardy : Strategy::bytes;
    tensors_.push_back(input({size(), size(), size()}));
    for (size_t left = 2 + dice_.below(7); left > 0; --left) {
      const Tensor x = tensors_[tensors_.size() - 1 - dice_.below(std::min<size_t>(tensors_.size(), 2))];
      tensors_.push_back(apply_random_op(x));
    }
    finish();
    annotate();
  }

  const Trial& trial() const { return trial_; }

 private:
  int64_t size() { return dice_.pick<int64_t>({1, 3, 4, 5, 6, 8}); }

  Tensor input(Shape shape, DType dtype = DType::f32) {
    return trial_.graph.input("input" + std::to_string(trial_.graph.inputs().size()), {dtype, std::move(shape)});
  }

  Tensor alike(Tensor x) {
    const Tensor other = dice_.pick(tensors_);
    return other.shape() == x.shape() ? other : input(x.shape());
  }

  Tensor constrained(Tensor x) {
    const Tensor use = trial_.annotations.constrain_use(x, {});
    trial_.annotations.values[use.id] = random_annotation(x.rank());
    return use;
  }

  Tensor apply_random_op(Tensor x) {
    const Shape shape = x.shape();
    const int64_t last = shape.back();
    switch (dice_.below(16)) {
      case 0: return activate(Activation::gelu, x);
      case 1: return gated(Activation::silu, x, alike(x));
      case 2: return x + alike(x);
      case 3: return alike(x) * x;
      case 4: return add_bias(x, input({last}));
      case 5: return linear(x, input({size(), last}));
      case 6: return sum_of_matmuls(x);
      case 7: return rms_norm(x, input({last}), 0.1F);
      case 8: return normalize_layer(x);
      case 9: return reshape(x, regrouped(element_count(shape)));
      case 10: return random_slice(x);
      case 11: return shape.size() > 1 ? sum(x, dice_.below(shape.size()), 1) : x + x;
      case 12: return add_embedding(x);
      case 13: return attend(x);
      case 14: return shape.size() < 4 ? widen(x) : drop(x);
      default: return constrained(x);
    }
  }

  Tensor sum_of_matmuls(Tensor x) {
    const Shape weight{x.shape().back(), size()};
    const Tensor first = linear(x, input(weight), 1, WeightOrder::in_out);
    const Tensor other = alike(x);
    return first + linear(other, input(weight), 1, WeightOrder::in_out);
  }

  Tensor normalize_layer(Tensor x) {
    const Tensor weight = input({x.shape().back()});
    return layer_norm(x, weight, input(weight.shape()), 0.1F);
  }

  Tensor widen(Tensor x) {
    const size_t first = dice_.below(x.rank() + 1);
    return broadcast(x, first, {size()});
  }

  Tensor drop(Tensor x) { return dropout(x, input(leading(x), DType::i32), {0.5F, 1}); }

  Shape regrouped(int64_t elements) {
    Shape shape;
    for (size_t left = dice_.below(4); left > 0; --left) {
      shape.push_back(std::gcd(elements, dice_.pick<int64_t>({2, 4, 6, 12, 15})));
      elements /= shape.back();
    }
    shape.insert(shape.begin() + static_cast<ptrdiff_t>(dice_.below(shape.size() + 1)), elements);
    return shape;
  }

  Tensor random_slice(Tensor x) {
    Box window = Box::whole(x.shape());
    const size_t dim = dice_.below(x.rank());
    window.origin[dim] = static_cast<int64_t>(dice_.below(window.shape[dim]));
    window.shape[dim] = size();
    return slice(x, window);
  }

  Shape leading(Tensor x) const {
    Shape shape = x.shape();
    shape.pop_back();
    return shape;
  }

  Tensor add_embedding(Tensor x) {
    const Tensor ids = input(leading(x), DType::i32);
    return x + embedding(ids, input({size() + 2, x.shape().back()}));
  }

  Tensor attend(Tensor x) {
    if (x.rank() != 3) return drop(x);
    const int64_t kv_heads = dice_.pick<int64_t>({1, 2, 3});
    const Tensor angles = rope_angles(input(leading(x), DType::i32), {1.0});
    const Tensor q = rope(linear(x, input({kv_heads, 2, 2, x.shape().back()})), angles);
    const Tensor k = rope(linear(x, input({kv_heads, 2, x.shape().back()})), angles);
    const Tensor v = linear(x, input({kv_heads, 2, x.shape().back()}));
    const Tensor ordinals = input(leading(x), DType::i32);
    const TokenPlaces places{ordinals, input(leading(x), DType::i32), ordinals};
    return linear(attention(q, k, v, places, {0.5F}), input({size(), kv_heads, 2, 2}), 3);
  }

  Tensor random_loss(Tensor x) {
    if (dice_.one_in(2)) return sum(x * input(x.shape()), 0, x.rank());
    const Tensor head = input({size() + 2, x.shape().back()});
    const Tensor targets = input(leading(x), DType::i32);
    const Tensor weights = fill(trial_.graph, leading(x), 0.5F);
    if (dice_.one_in(3)) {
      const TokenLogProbs tokens = token_log_probs(x, head, targets, weights);
      return sum(tokens.log_probs * tokens.lse + tokens.is_likeliest, 0, x.rank() - 1);
    }
    if (dice_.one_in(3)) {
      const ScoredLoss scored = scored_cross_entropy(x, head, targets, weights, 0.1);
      trial_.graph.output("metric", sum(scored.tokens.log_probs + scored.tokens.is_likeliest, 0, x.rank() - 1), true);
      return scored.loss;
    }
    return dice_.one_in(2) ? linear_cross_entropy(x, head, targets, weights)
                           : cross_entropy(linear(x, head), targets, weights);
  }

  void finish() {
    const Tensor first = random_loss(tensors_.back());
    trial_.graph.loss("loss", first + random_loss(dice_.pick(tensors_)));
    trial_.graph.output("value", tensors_.back());
  }

  Annotation random_annotation(size_t rank) {
    const Sharding sharding = random_sharding(sharding_dice_, mesh_, rank, true);
    Annotation annotation{.replicated = sharding.partial, .origin = "the test"};
    for (const Axes& axes : sharding.dims) {
      annotation.dims.push_back({axes, sharding_dice_.one_in(2), static_cast<int64_t>(sharding_dice_.below(2))});
    }
    return annotation;
  }

  void annotate() {
    const std::vector<Value>& values = trial_.graph.values();
    for (ValueId id = 0; id < values.size(); ++id) {
      if (id == 0 || sharding_dice_.one_in(4)) {
        trial_.annotations.values[id] = random_annotation(values[id].type.shape.size());
      } else if (const auto other = static_cast<ValueId>(sharding_dice_.below(id));
                 values[other].type == values[id].type && !trial_.annotations.values.contains(id)) {
        trial_.annotations.groups.push_back({other, id});
      }
    }
  }

  Dice dice_;
  Dice sharding_dice_;
  const Mesh& mesh_;
  Trial trial_;
  std::vector<Tensor> tensors_;
};

void count_moves(const Module& module, std::map<CollectiveKind, int>& counts) {
  for (const Node& node : module.graphs().begin()->second.graph.nodes()) {
    if (const auto* collective = node.as<Collective>()) ++counts[collective->kind];
  }
}

class RandomGraphs : public testing::TestWithParam<int> {};

TEST_P(RandomGraphs, GiveTheValuesAndGradientsOfOneDevice) {
  const Mesh meshes[] = {Mesh({{"x", 2}, {"y", 2}}), Mesh({{"x", 3}, {"y", 2}}), Mesh({{"x", 6}}),
                         Mesh({{"x", 2}, {"y", 4}}), Mesh({{"x", 1}, {"y", 5}})};
  const Mesh& mesh = meshes[GetParam() % std::size(meshes)];
  const Mesh one_device;
  constexpr int graphs = 60;
  std::vector<Module> sharded;
  std::vector<Module> whole;
  std::map<CollectiveKind, int> steps;
  for (int seed = GetParam() * graphs; sharded.size() < graphs; ++seed) {
    count_moves(sharded.emplace_back(partition(RandomTrial(seed, mesh).trial(), mesh)), steps);
    whole.push_back(partition(RandomTrial(seed, one_device).trial(), one_device));
  }
  for (const CollectiveKind kind : {CollectiveKind::all_gather, CollectiveKind::all_reduce, CollectiveKind::all_to_all,
                                    CollectiveKind::slice, CollectiveKind::reduce_scatter}) {
    EXPECT_GT(steps[kind], 0) << "no graph uses " << to_string(kind);
  }
  const std::vector<Outcome> found = run_modules(sharded);
  const std::vector<Outcome> expected = run_modules(whole);
  for (size_t i = 0; i < graphs; ++i) {
    expect_same_outcome(found[i], expected[i]);
    ASSERT_FALSE(HasFailure()) << "graph " << i << ":\n" << to_string(mesh, sharded[i].graphs().begin()->second);
  }
}

INSTANTIATE_TEST_SUITE_P(OnMesh, RandomGraphs, testing::Range(0, 5));

}  // namespace
}  // namespace weft

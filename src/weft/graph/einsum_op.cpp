#include "weft/graph/einsum_op.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>
#include <map>

#include "weft/base/error.h"

namespace weft {
namespace {

struct Term {
  DType dtype;
  bool routed;
  std::string_view letters;
};

std::vector<Term> split_terms(std::string_view list) {
  std::vector<Term> terms;
  while (true) {
    const size_t comma = list.find(',');
    const std::string_view term = list.substr(0, comma);
    terms.push_back({term.starts_with('#') ? DType::i32 : DType::f32, term.starts_with('*'),
                     term.substr(std::min(term.find_first_not_of("#*"), term.size()))});
    if (comma == std::string_view::npos) return terms;
    list.remove_prefix(comma + 1);
  }
}

/// A signature matched against the types of the inputs.
class Binding {
 public:
  Binding(const EinsumOp& op, Types inputs) : signature_(op.signature()) {
    const size_t arrow = signature_.equation.find("->");
    if (arrow > 0) operands_ = split_terms(signature_.equation.substr(0, arrow));
    results_ = split_terms(signature_.equation.substr(arrow + 2));
    ranks_.insert(signature_.ranks.begin(), signature_.ranks.end());
    for (const auto& [letter, shape] : signature_.sizes) {
      sizes_[letter] = shape;
      ranks_[letter] = shape.size();
    }
    const auto like_first = [&](const TensorType& type) { return type == inputs[0]; };
    if (signature_.elementwise && !inputs.empty() && std::ranges::all_of(inputs, like_first))
      all_routed_ = inputs[0].routed;
    bool fits = inputs.size() == operands_.size();
    for (size_t i = 0; fits && i < inputs.size(); ++i) fits = match(operands_[i], inputs[i]);
    if (fits) return;
    std::vector<std::string> received;
    for (const TensorType& type : inputs) received.push_back(to_string(type));
    fail("{}: inputs must have the form {}, but are {}", op.name(), signature_.equation, fmt::join(received, ", "));
  }

  std::vector<TensorType> result_types() const {
    std::vector<TensorType> types;
    for (const Term& term : results_) {
      const int64_t routed = term.routed ? sizes_.at('k')[0] : all_routed_;
      Shape& shape = types.emplace_back(TensorType{term.dtype, {}, routed}).shape;
      for (const char letter : term.letters) {
        shape.insert(shape.end(), sizes_.at(letter).begin(), sizes_.at(letter).end());
      }
    }
    return types;
  }

  FactorRule rule() const {
    FactorRule rule{.reduction = signature_.reduction,
                    .role = signature_.elementwise ? OpRole::elementwise : OpRole::compute};
    std::map<char, int> first_factor;
    for (const auto& [letter, shape] : sizes_) {
      first_factor[letter] = static_cast<int>(rule.factors.size());
      const FactorKind kind = kind_of(letter);
      for (const int64_t size : shape) rule.factors.push_back({size, kind, kind == FactorKind::need_replication});
    }
    const auto factors_of = [&](const Term& term) {
      TensorFactors dims;
      for (const char letter : term.letters) {
        for (int i = 0; i < sizes_.at(letter).size(); ++i) dims.push_back({first_factor[letter] + i});
      }
      return dims;
    };
    for (const Term& term : operands_) rule.operands.push_back(factors_of(term));
    for (const Term& term : results_) rule.results.push_back(factors_of(term));
    return rule;
  }

 private:
  FactorKind kind_of(char letter) const {
    const auto has_letter = [&](std::string_view letters) { return letters.find(letter) != std::string_view::npos; };
    if (has_letter(signature_.whole)) return FactorKind::need_replication;
    return std::ranges::all_of(results_, has_letter, &Term::letters) ? FactorKind::pass_through : FactorKind::reduction;
  }

  bool match(const Term& term, const TensorType& type) {
    size_t known_dims = 0;
    for (const char letter : term.letters) {
      if (std::islower(letter) != 0) ranks_[letter] = 1;
      if (ranks_.contains(letter)) known_dims += ranks_[letter];
    }
    if (type.dtype != term.dtype || known_dims > type.shape.size()) return false;
    if (all_routed_ == 0 && term.routed != (type.routed > 0)) return false;
    auto dim = type.shape.begin();
    for (const char letter : term.letters) {
      const size_t rank = ranks_.emplace(letter, type.shape.size() - known_dims).first->second;
      const Shape sizes(dim, dim + static_cast<ptrdiff_t>(rank));
      if (sizes_.emplace(letter, sizes).first->second != sizes) return false;
      dim += static_cast<ptrdiff_t>(rank);
    }
    return dim == type.shape.end();
  }

  Signature signature_;
  std::vector<Term> operands_;
  std::vector<Term> results_;
  std::map<char, size_t> ranks_;
  std::map<char, Shape> sizes_;
  int64_t all_routed_ = 0;
};

}  // namespace

std::vector<TensorType> EinsumOp::infer(Types inputs) const { return Binding(*this, inputs).result_types(); }

FactorRule EinsumOp::rule(Types inputs) const { return Binding(*this, inputs).rule(); }

double EinsumOp::volume(Types inputs) const {
  double product = 1;
  for (const Factor& factor : rule(inputs).factors) product *= static_cast<double>(factor.size);
  return product;
}

}  // namespace weft

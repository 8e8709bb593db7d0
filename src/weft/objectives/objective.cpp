#include "weft/objectives/objective.h"

#include <algorithm>

namespace weft {

void Batch::loss(std::string_view name, Tensor value, double weight) {
  note_scalar(name, value, weight);
  if (is_training()) return builder_.graph().loss(std::string(name), value);
  metric(name, value);
}

void Batch::metric(std::string_view name, Tensor value) {
  note_scalar(name, value, 1);
  builder_.graph().output(is_training() ? std::string(name) : spec_.name + "." + std::string(name), value,
                          is_training());
}

void Batch::note_scalar(std::string_view name, Tensor value, double weight) {
  if (value.rank() == 0 && std::ranges::count(scalars_, name, &DeclaredScalar::name) == 0)
    scalars_.push_back({std::string(name), weight});
}

std::vector<DeclaredScalar> declared_scalars(const Objective& objective, const Model& model, const BatchSpec& spec) {
  Graph trial;
  Batch batch(trial, spec);
  objective(batch, model);
  return batch.scalars();
}

}  // namespace weft

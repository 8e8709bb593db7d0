// Knowledge distillation (Hinton et al., 2015).
#include "weft/objectives/distill.h"

#include "weft/models/teacher.h"
#include "weft/objectives/expert_balance.h"
#include "weft/ops/divergence.h"

namespace weft {

Objective distill(double temperature) {
  return [temperature](Batch& batch, const Model& model) {
    const Tensor targets = batch.input("targets", DType::i32), weights = batch.input("weights", DType::f32);
    balance_experts(batch, model, weights);
    // The teacher's passing values are gone before the student begins to keep its own.
    const ModelOutput teacher = run_teacher(model, batch.builder()), student = model.forward(batch.builder());
    const Teaching teaching{static_cast<float>(temperature), model.teacher->known_ids.value_or(model.vocab)};
    if (!student.finish_logits && !teacher.finish_logits) {
      return batch.loss(
          loss_name, linear_divergence(student.hidden, student.head, teacher.hidden, teacher.head, weights, teaching));
    }
    const Tensor taught = teacher.logits_of(teacher.hidden), logits = student.logits_of(student.hidden);
    batch.loss(loss_name, divergence(logits, taught, targets, weights, teaching));
  };
}

}  // namespace weft

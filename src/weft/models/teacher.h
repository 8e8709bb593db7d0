// A frozen second model in a model's graph: the teacher of distillation, or the reference of GRPO.
//
// Its parameters, scopes and named values have a namespace of their own. By that, a layout splits its heads and a
// pipeline its layers apart from the trained model's.
#pragma once

#include <string_view>
#include <vector>

#include "weft/models/model.h"

namespace weft {

inline constexpr std::string_view teacher_prefix = "teacher/";

inline bool is_teachers(std::string_view name) { return name.starts_with(teacher_prefix); }

/// Runs the model's teacher on the builder's tokens, as in evaluation.
ModelOutput run_teacher(const Model& model, ModelBuilder& builder);

/// In its namespace, and all frozen. Empty if the model has no teacher.
std::vector<Parameter> teacher_parameters(const Model& model);
/// The model's, and then its teacher's.
std::vector<Parameter> all_parameters(const Model& model);

}  // namespace weft

// Opens the teacher of models/teacher.h, and checks that it fits its student.
#pragma once

#include <memory>
#include <string>

#include "weft/load/model_source.h"

namespace weft {

/// Opens --model with its --add-tokens, and --teacher if there is one, whose tables get as many rows. A student that
/// has neither weights nor a tokenizer takes the teacher's. Refuses a teacher with other tokens.
ModelSource open_student(const TrainConfig& config, Weights weights);

/// --model and --adapter once more, to be their own teacher.
std::shared_ptr<const ModelSource> open_starting_model(const TrainConfig& config, Weights weights);

/// Gives `source.model` the teacher, if any, once nothing will make that model anew. Refuses a --seq that the teacher
/// has no positions for.
void attach_teacher(const TrainConfig& config, ModelSource& source);

/// Tells it from other teachers, in words.
std::string teacher_identity(const ModelSource& teacher);

}  // namespace weft

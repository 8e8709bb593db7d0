#pragma once

#include "weft/objectives/objective.h"

namespace weft {

/// KL(teacher ‖ student) at each target. The model must have a teacher.
Objective distill(double temperature);

}  // namespace weft

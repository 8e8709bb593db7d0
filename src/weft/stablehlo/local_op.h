#pragma once

#include "weft/stablehlo/device_code.h"

namespace weft::stablehlo {

/// Writes an op without control flow as one device runs it: its own text, with the names and sizes of the parts.
/// `operands` lie as the plan's reads leave them. Returns the results as the plan's makes find them.
Locals write_local_op(DeviceCode& code, const Module& module, const Operation& op, const OpPlan& plan, Locals operands);

/// The type of each device's part.
Type local_type(Type type, const Sharding& sharding);

[[noreturn]] void refuse_to_partition(const Operation& op, std::string_view cause_and_cure);

}  // namespace weft::stablehlo

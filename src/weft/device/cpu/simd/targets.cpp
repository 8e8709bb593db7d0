// Highway includes this file once for each instruction set.
#include "weft/device/cpu/simd.h"

#include <utility>

// Leaves AVX-512, AVX2, NEON and the portable fallback. Register tiles need vectors of a fixed size.
#define HWY_DISABLED_TARGETS (~(HWY_AVX3 | HWY_AVX2 | HWY_NEON | HWY_EMU128 | HWY_SCALAR))
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "weft/device/cpu/simd/targets.cpp"
#include <hwy/foreach_target.h>  // Must come before highway.h.
#include <hwy/highway.h>

#include "weft/device/cpu/simd/activation-inl.h"
#include "weft/device/cpu/simd/binned-inl.h"
#include "weft/device/cpu/simd/copy-inl.h"
#include "weft/device/cpu/simd/elementwise-inl.h"
#include "weft/device/cpu/simd/few_rows-inl.h"
#include "weft/device/cpu/simd/matmul-inl.h"
#include "weft/device/cpu/simd/norm-inl.h"
#include "weft/device/cpu/simd/pairs-inl.h"
#include "weft/device/cpu/simd/quantize-inl.h"
#include "weft/device/cpu/simd/random-inl.h"
#include "weft/device/cpu/simd/recurrence-inl.h"
#include "weft/device/cpu/simd/softmax-inl.h"

namespace weft::HWY_NAMESPACE {

const Simd table = {
    .name = hwy::TargetName(HWY_TARGET),
    .normal_pairs = normal_pairs,
    .panel_width = panel_width,
    .fetches_sums = HWY_TARGET == HWY_AVX2,
    .copy = copy,
    .pack_panels = pack_panels,
    .pack_pairs = pack_pairs,
    .pack_int8 = pack_int8,
    .round_to_fp8 = round_to_fp8,
    .decode_blocks = decode_blocks,
    .encode_blocks = encode_blocks,
    .write_sums = write_sums,
    .multiply_panels = multiply_panels,
    .multiply_gathered = multiply_gathered,
    .multiply_query_tile = multiply_query_tile,
    .multiply_few_rows = multiply_few_rows<float>,
    .multiply_few_bf16_rows = multiply_few_rows<Bf16>,
    .exercise = exercise,
    .maximum = WEFT_BY_TYPE(maximum),
    .exponentiate = WEFT_BY_TYPE(exponentiate),
    .softmax_step = softmax_step,
    .softmax_grad = softmax_grad,
    .scale_columns = scale_columns,
    .add = WEFT_BY_TYPE(add),
    .map = map_elements,
    .scale = WEFT_BY_TYPE(scale),
    .activate = WEFT_BY_TYPE(activate),
    .activate_grad = WEFT_BY_TYPE(activate_grad),
    .dropout = WEFT_BY_TYPE(dropout),
    .rotate = WEFT_BY_TYPE(rotate),
    .sum_products = sum_products,
    .adamw = adamw,
    .total = WEFT_BY_TYPE(total),
    .dot = WEFT_BY_TYPE(dot),
    .normalize = WEFT_BY_TYPE(normalize),
    .norm_input_grad = WEFT_BY_TYPE(norm_input_grad),
    .add_norm_weight_grad = WEFT_BY_TYPE(add_norm_weight_grad),
    .add_binned = add_binned,
    .round_binned = round_binned,
    .recur = recur,
    .recur_grad = recur_grad,
};

}  // namespace weft::HWY_NAMESPACE

#if HWY_ONCE
namespace weft {

std::vector<const Simd*> supported_simd() {
  const std::pair<int64_t, const Simd*> compiled[] = {
      {HWY_AVX3, HWY_CHOOSE_AVX3(table)},
      {HWY_AVX2, HWY_CHOOSE_AVX2(table)},
      {HWY_NEON, HWY_CHOOSE_NEON(table)},
  };
  std::vector<const Simd*> supported;
  for (const auto& [target, simd] : compiled) {
    if (simd && target != HWY_STATIC_TARGET && (hwy::SupportedTargets() & target) != 0) supported.push_back(simd);
  }
  supported.push_back(&HWY_STATIC_DISPATCH(table));
  return supported;
}

}  // namespace weft
#endif

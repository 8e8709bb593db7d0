#include "weft/plan/kernel_work.h"

#include <algorithm>

#include "weft/compile/passes/exact_ops.h"
#include "weft/compile/passes/offload.h"
#include "weft/ops/attention.h"
#include "weft/ops/divergence.h"
#include "weft/ops/embedding.h"
#include "weft/ops/experts.h"
#include "weft/ops/fused.h"
#include "weft/ops/loss.h"
#include "weft/ops/packing.h"
#include "weft/ops/recurrence.h"
#include "weft/ops/slice.h"

namespace weft {
namespace {

/// An op with its operands: a whole instruction, or one part of a fused one.
struct KernelPart {
  const Op& op;
  std::span<const Operand> inputs, outputs;
  std::span<const std::optional<AccumInput>> accum_inputs;

  template <typename OpType>
  const OpType* as() const {
    return dynamic_cast<const OpType*>(&op);
  }
};

double product_of(std::span<const int64_t> sizes) { return static_cast<double>(element_count(sizes)); }

/// With even routing, each expert gets its share of the rows that there is room for.
double used_elements(const Operand& operand) {
  const double all = product_of(operand.box.shape);
  const TensorType& type = operand.global;
  if (operand.filled) return *operand.filled * static_cast<double>(stored_count(operand.box.shape, type.routed));
  return type.routed == 0 ? all : all * static_cast<double>(type.routed) / static_cast<double>(type.shape[0]);
}

double used_bytes(const Operand& operand) {
  return used_elements(operand) * static_cast<double>(storage_bytes(operand.global.dtype, block_elements)) /
         block_elements;
}

KernelWork matmul_work(std::string_view op, double rows, double columns, double depth, double count = 1) {
  return {op, families::matmul, 2 * count * rows * columns * depth, rows, columns, depth};
}

KernelWork matmul_work(const KernelPart& part) {
  const std::string_view name = part.op.name();
  const std::span<const int64_t> first = part.inputs[0].box.shape, result = part.outputs[0].box.shape;
  if (const auto* dense = part.as<DenseMatmul>()) {
    const GemmShape gemm = dense->gemm(part.inputs[0].box.shape, part.inputs[1].box.shape);
    return matmul_work(name, gemm.m, gemm.n, gemm.k, gemm.batch);
  }
  const double experts = product_of(first.first(1)), in = product_of(first.last(1)), out = product_of(result.last(1));
  const double rows = used_elements(part.inputs[0]) / std::max(1.0, experts * in);
  KernelWork work = part.as<GroupedLinear>() != nullptr ? matmul_work(name, rows, out, in, experts)
                                                        : matmul_work(name, in, out, rows, experts);
  work.launches = std::max<int64_t>(1, first[0]);
  return work;
}

KernelWork attention_work(const KernelPart& part) {
  std::vector<TensorType> types;
  for (const Operand& input : part.inputs) types.push_back({input.global.dtype, input.box.shape});
  const Shape &queries = types[attention_input::q].shape, &keys = types[attention_input::k].shape;
  return {part.op.name(),
          families::attention,
          part.op.flops(types),
          static_cast<double>(queries[1]),
          static_cast<double>(keys[1]),
          static_cast<double>(queries.back())};
}

/// As attention within chunks of 64 tokens, beside the matmuls with the state. All of that is in f32.
KernelWork recurrence_work(const KernelPart& part) {
  constexpr double chunk = 64;
  const std::span<const int64_t> values = part.inputs[recurrence_input::v].box.shape;
  const double d = product_of(std::span(part.inputs[0].box.shape).last(1)), e = product_of(values.last(1));
  const double matmuls = part.as<RecurrenceOp>()->writes == WriteRule::delta ? 3 : 2,
               passes = part.as<Recurrence>() != nullptr ? 1 : 3;
  const double rows = 2 * passes * product_of(values.first(4));
  KernelWork work{
      part.op.name(), families::attention, rows * matmuls * d * e, product_of(values.subspan(1, 1)), 8 * chunk, d};
  work.speed = matmuls * d * e / (matmuls * d * e + (matmuls - 1) * chunk * (d + e)) /
               (part.inputs[0].global.dtype == DType::bf16 ? 2 : 1);
  return work;
}

/// The logits are written, read for their sum, and then read and written as their gradient.
void add_loss_work(const KernelPart& part, std::vector<KernelWork>& work) {
  const Operand& hidden = part.inputs[0];
  const std::span<const int64_t> shape = hidden.box.shape;
  const double rows = product_of(shape.first(shape.size() - 1)), embed = product_of(shape.last(1));
  const auto vocab = static_cast<double>(part.inputs[1].box.shape[0]);
  const auto logit_bytes = static_cast<double>(byte_size(hidden.global.dtype));
  work.push_back(matmul_work("linear", rows, vocab, embed));
  work.push_back({"logits", families::stream, 3 * rows * vocab * logit_bytes, rows, vocab});
  if (part.as<DivergenceOp>() != nullptr) {
    work.push_back(matmul_work("linear", rows, vocab, static_cast<double>(part.inputs[3].box.shape[1])));
    work.push_back({"logits", families::stream, 3 * rows * vocab * logit_bytes, rows, vocab});
  }
  const size_t gradients = part.as<HeadOp>()->gradients();
  if (gradients == 0) return;
  work.push_back(matmul_work("linear", rows, embed, vocab));
  if (gradients == 1) return;
  work.push_back(matmul_work("linear_weight_grad", vocab, embed, rows));
}

double streamed_bytes(const KernelPart& part) {
  // These touch only a part of their largest operand.
  if (part.as<Embedding>() != nullptr || part.as<Slice>() != nullptr) return 2 * used_bytes(part.outputs[0]);
  if (part.as<EmbeddingGrad>() != nullptr) return 3 * used_bytes(part.inputs[1]);
  if (const bool packs = part.as<PackTokens>() != nullptr; packs || part.as<UnpackTokens>() != nullptr) {
    const Operand &tokens = (packs ? part.inputs : part.outputs)[0], &slots = (packs ? part.outputs : part.inputs)[0];
    const int64_t copies = std::min(part.inputs[1].box.shape.back(), slots.box.shape[1]);
    return static_cast<double>(1 + copies) * used_bytes(tokens);
  }
  double bytes = 0;
  for (const std::span<const Operand> operands : {part.inputs, part.outputs}) {
    for (const Operand& operand : operands) bytes += used_bytes(operand);
  }
  for (const std::optional<AccumInput>& accum_input : part.accum_inputs)
    bytes += accum_input ? used_bytes(accum_input->operand) : 0;
  return bytes;
}

KernelWork stream_work(const KernelPart& part, std::string_view name) {
  const Operand* largest = &part.outputs[0];
  for (const Operand& input : part.inputs) {
    if (used_elements(input) > used_elements(*largest)) largest = &input;
  }
  const double columns = largest->box.shape.empty() ? 1 : static_cast<double>(largest->box.shape.back());
  return {name, families::stream, streamed_bytes(part), used_elements(*largest) / std::max(1.0, columns), columns};
}

int64_t expert_ranks_of(const KernelPart& part) {
  for (const std::span<const Operand> operands : {part.inputs, part.outputs}) {
    for (const Operand& operand : operands) {
      if (operand.global.routed > 0) return operand.global.shape[0] / std::max<int64_t>(1, operand.box.shape[0]);
    }
  }
  return 1;
}

void add_work(const KernelPart& part, std::vector<KernelWork>& work) {
  if (const auto* sum = part.as<ExactSum>()) {
    // Each sample's matmul is shallower than that of them all, and its result passes over the sums.
    add_work({*sum->terms, part.inputs, part.outputs, part.accum_inputs}, work);
    if (work.back().family != families::matmul) return;
    const auto samples = static_cast<double>(std::max<int64_t>(1, part.inputs.back().box.shape[0]));
    work.back().depth /= samples;
    work.push_back(stream_work({part.op, {}, part.outputs, part.accum_inputs}, "copy"));
  } else if (part.as<HostCopy>() != nullptr) {
    work.push_back({families::host_copy, families::host_copy, used_bytes(part.inputs[0])});
  } else if (part.outputs[0].on_host) {
    work.push_back({families::host, families::host, streamed_bytes(part)});
  } else if (part.as<MatmulOp>() != nullptr) {
    work.push_back(matmul_work(part));
    // What int8 gains over bf16 on a Zen 5.
    if (part.as<MatmulOp>()->quantization == Quantization::int8) work.back().speed = 1.6;
  } else if (part.as<AttentionOp>() != nullptr) {
    work.push_back(attention_work(part));
  } else if (part.as<CachedAttention>() != nullptr) {
    // Both caches are read, and on average half full.
    work.push_back(
        {part.op.name(), families::stream, used_bytes(part.inputs[3]), product_of(part.inputs[0].box.shape), 1});
  } else if (part.as<RecurrenceOp>() != nullptr) {
    work.push_back(recurrence_work(part));
  } else if (part.as<HeadOp>() != nullptr) {
    add_loss_work(part, work);
  } else {
    work.push_back(stream_work(part, work.empty() ? part.op.name() : "fused"));
  }
  work.back().expert_ranks = expert_ranks_of(part);
}

}  // namespace

std::vector<KernelWork> kernel_work(const Instruction& instruction) {
  std::vector<KernelWork> work;
  if (!instruction.body.empty()) return work;
  const std::span inputs(instruction.inputs), outputs(instruction.outputs);
  const std::span accum_inputs(instruction.accum_inputs);
  const auto* fused = instruction.as<Fused>();
  if (fused == nullptr) {
    add_work({*instruction.op, inputs, outputs, accum_inputs}, work);
    return work;
  }
  size_t input = 0, output = 0;
  for (const auto& [op, sources, result_count, is_internal] : fused->parts) {
    const size_t input_count = sources.size();
    add_work({*op, inputs.subspan(input, input_count), outputs.subspan(output, result_count),
              accum_inputs.subspan(output, result_count)},
             work);
    input += input_count;
    output += result_count;
  }
  return work;
}

double work_seconds(const KernelWork& work, const Machine& machine) {
  auto entry = machine.kernels.find(work.op);
  if (entry == machine.kernels.end()) entry = machine.kernels.find(work.family);
  // Not measured: about what PCIe 4.0 x16 carries, and a rank's share of a server's memory bandwidth.
  if (entry == machine.kernels.end()) return work.size / (work.family == families::host_copy ? 25e9 : 50e9);
  const KernelRate& kernel = entry->second;
  const double by_shape =
      kernel.by_rows.at(work.rows) * kernel.by_columns.at(work.columns) * kernel.by_depth.at(work.depth);
  // A thin matmul keeps a GPU as busy as a larger one would, so it must not also count as a small one.
  const double at_once = work.size / static_cast<double>(machine.is_gpu() ? work.launches : 1) /
                         (work.family == families::matmul ? by_shape : 1);
  return work.size / (work.speed * kernel.rate * kernel.by_size.at(at_once) * by_shape);
}

}  // namespace weft

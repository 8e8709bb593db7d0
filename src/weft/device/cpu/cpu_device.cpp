#include "weft/device/cpu/cpu_device.h"

#include <fmt/format.h>

#include <array>
#include <chrono>
#include <numeric>
#include <typeinfo>

#include "weft/base/error.h"
#include "weft/device/cpu/dot/dot_unit.h"
#include "weft/device/cpu/kernels/exact.h"
#include "weft/device/cpu/kernels/kernel.h"
#include "weft/device/cpu/nearby_memory.h"
#include "weft/device/cpu/task_census.h"
#include "weft/ops/adamw.h"
#include "weft/ops/attention.h"
#include "weft/ops/convolution.h"
#include "weft/ops/divergence.h"
#include "weft/ops/draw.h"
#include "weft/ops/elementwise.h"
#include "weft/ops/embedding.h"
#include "weft/ops/experts.h"
#include "weft/ops/fill.h"
#include "weft/ops/fused.h"
#include "weft/ops/linear.h"
#include "weft/ops/loss.h"
#include "weft/ops/map.h"
#include "weft/ops/norm.h"
#include "weft/ops/packing.h"
#include "weft/ops/recurrence.h"
#include "weft/ops/reduce.h"
#include "weft/ops/rope.h"
#include "weft/ops/routing.h"
#include "weft/ops/slice.h"

namespace weft {
namespace {

struct Binder {
  const std::type_info* op_type;
  Kernel (*bind)(Processor& cpu, const KernelCall& call);
};

template <typename... OpTypes>
constexpr std::array<Binder, sizeof...(OpTypes)> binders_of() {
  return {Binder{&typeid(OpTypes), [](Processor& cpu, const KernelCall& call) {
                   return cpu_kernel(cpu, static_cast<const OpTypes&>(*call.op), Operands{call});
                 }}...};
}

constexpr auto binders =
    binders_of<Fused, AdamW, Attention, AttentionResumed, AttentionGrad, CachedAttention, Copy, Map, Embedding,
               EmbeddingGrad, Fill, RandomNormal, Linear, LinearWeightGrad, BatchedMatmul, LinearCrossEntropy,
               LinearCrossEntropyGrad, LinearScores, LinearScoresGrad, LinearLses, LinearDivergence,
               LinearDivergenceGrad, Scores, ScoresGrad, NormWeightGrad, Sum, Broadcast, SumSquares, Slice, RopeAngles,
               ChooseExperts, ChooseExpertsGrad, CountRoutes, ExpertLoad, BalanceLoss, BalanceLossGrad, Dispatch,
               Combine, GroupedLinear, GroupedWeightGrad, RoutedGated, RoutedGatedGrad, PackTokens, UnpackTokens,
               CountTokens, SelectRound, Transpose, ChooseByScore, ChooseByScoreGrad, Convolution, ConvolutionInputGrad,
               ConvolutionWeightGrad, PickTokens, Recurrence, RecurrenceGrad, Draw, RoundSum, SquareDigits,
               FromDigits>();

class CpuDevice final : public Device {
 public:
  CpuDevice(const Simd& simd, const DotUnit* bf16_unit, const std::vector<CpuList>& seats, const NodeList& nodes,
            TaskCensus* census, bool exact)
      : nearby_(nodes), cpu_(simd, seats, census), census_(census) {
    cpu_.bf16_unit = bf16_unit;
    cpu_.exact = exact;
  }

  DeviceMemory allocate(size_t bytes) override { return allocate_huge_pages(bytes); }

  Kernel prepare(const KernelCall& call) override {
    Kernel kernel = bind(call);
    if (census_ == nullptr) return kernel;
    kernel.launch = [this, launch = kernel.launch](std::byte* workspace) {
      census_->count_kernel([&] { launch(workspace); });
    };
    return kernel;
  }

  void upload(std::byte* to, std::span<const std::byte> from) override { std::copy(from.begin(), from.end(), to); }
  void download(std::span<std::byte> to, const std::byte* from) override { std::copy_n(from, to.size(), to.data()); }
  void synchronize() override {}
  bool skips_tokens() const override { return true; }

  /// Each thread's best of several short runs, made while the others run too, since that lowers the clock.
  double peak_flops(DType factors) override {
    const auto exercise =
        factors == DType::bf16 && cpu_.bf16_unit != nullptr ? cpu_.bf16_unit->exercise : cpu_.simd.exercise;
    std::vector<double> rates(cpu_.pool.size());
    cpu_.pool.for_each(cpu_.pool.size(), [&](int64_t task, int) {
      for (int run = 0; run < 16; ++run) {
        const auto start = std::chrono::steady_clock::now();
        const double flops = factors == DType::i8 ? exercise_int8(cpu_.simd, *cpu_.int8_unit) : exercise();
        const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;
        rates[task] = std::max(rates[task], flops / seconds.count());
      }
    });
    return std::accumulate(rates.begin(), rates.end(), 0.0);
  }

 private:
  Kernel bind(const KernelCall& call) {
    if (!call.outputs.empty() && call.outputs[0].dtype == DType::binned && typeid(*call.op) != typeid(Slice))
      return binned_kernel(cpu_, {call}, [this](const KernelCall& plain) { return bind(plain); });
    if (std::optional<SpanKernel> spans = find_span_kernel(cpu_.simd, call)) {
      return plain_kernel([this, spans = std::move(*spans)] { spans.run_all(cpu_); });
    }
    for (const Binder& binder : binders) {
      if (*binder.op_type == typeid(*call.op)) return binder.bind(cpu_, call);
    }
    fail("the CPU has no kernel for {}", call.op->name());
  }

  /// Before the threads, which inherit it.
  NearbyMemory nearby_;
  Processor cpu_;
  TaskCensus* census_;
};

const Simd& find_simd(const std::string& name) {
  for (const Simd* simd : supported_simd()) {
    if (name.empty() || name == simd->name) return *simd;
  }
  refuse("instruction set '{}': this CPU has no such kernels; use one of {}", name,
         fmt::join(cpu_instruction_sets(), ", "));
}

}  // namespace

std::unique_ptr<Device> make_cpu_device(const CpuOptions& options) {
  const Cores machine = Cores::allowed();
  const int threads = options.threads > 0 ? options.threads : default_threads(machine, options.local_ranks);
  const std::vector<CpuList> seats = place_threads(machine, options.local_rank, options.local_ranks, threads);
  return std::make_unique<CpuDevice>(find_simd(options.instruction_set), options.bf16_unit.value_or(chosen_bf16_unit()),
                                     seats, nodes_near(machine, seats), options.census, options.exact);
}

int default_cpu_threads(int local_ranks) { return default_threads(Cores::allowed(), local_ranks); }

std::vector<std::string> cpu_instruction_sets() {
  std::vector<std::string> names;
  for (const Simd* simd : supported_simd()) names.emplace_back(simd->name);
  return names;
}

}  // namespace weft

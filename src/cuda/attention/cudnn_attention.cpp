#include "cuda/attention/cudnn_attention.h"

#include <algorithm>
#include <array>
#include <limits>

#include "cuda/attention/cudnn_plans.h"
#include "cuda/kernels/pointwise.h"
#include "cuda/workspace.h"

namespace weft::cuda {
namespace {

constexpr int64_t bf16_bytes = 2, statistic_bytes = 4;

bool suits_cudnn(const AttentionOp& op, const KernelCall& call, const AttentionSizes& sizes) {
  const DeviceTensor &q = call.inputs[attention_input::q], &k = call.inputs[attention_input::k];
  const bool has_all_tokens = q.shape[1] == q.global_shape[1] && k.shape[1] == k.global_shape[1];
  const bool has_given_results = call.inputs.size() > attention_input::out;
  return (op.settings.known == KnownMask::causal || (op.settings.known != KnownMask::none && has_given_results)) &&
         has_all_tokens && q.dtype == DType::bf16 && op.settings.dropout.probability == 0 && sizes.query_rows() > 0 &&
         sizes.dim % 8 == 0;
}

/// Whether NVIDIA's own front end would let this version of cuDNN run the problem as we pose it.
bool is_reliable_for(const CudnnProblem& problem, const Gpu& gpu) {
  const size_t version = cudnnGetVersion();
  const int generation = gpu.capability / 10;
  if (version == 91000 || version == 91001) return false;
  if (version <= 90900 && problem.dim > (generation == 9 ? 256 : 128)) return false;
  // Blackwell has had a deterministic backward pass only since 9.18.
  if (version < 91800 && generation == 10 && problem.backward) return false;
  // Older versions mishandle a last tile that the keys do not fill.
  return version > 91500 || problem.keys % 128 == 0;
}

/// The deterministic backward pass stores a bf16 for each score. This takes the most samples at once, or else the most
/// KV heads of one sample, that keep those within the limit and cut the whole into equal slices.
std::optional<CudnnProblem> slice_of(CudnnProblem whole) {
  if (!whole.backward) return whole;
  constexpr int64_t limit = 768 << 20;
  const int64_t heads = limit / (whole.group * round_up(whole.queries, 128) * round_up(whole.keys, 128) * bf16_bytes);
  if (heads == 0) return std::nullopt;
  const auto largest_divisor = [](int64_t number, int64_t most) {
    int64_t divisor = std::clamp<int64_t>(most, 1, number);
    while (number % divisor != 0) --divisor;
    return divisor;
  };
  whole.samples = largest_divisor(whole.samples, heads / whole.kv_heads);
  whole.kv_heads = largest_divisor(whole.kv_heads, heads);
  return whole;
}

/// By cudnn_id: where the whole tensors start.
using CudnnAddresses = std::array<std::byte*, cudnn_id::dv + 1>;

/// Runs a plan on each slice of the tensors.
class SlicedPlan {
 public:
  SlicedPlan(Context& context, const CudnnPlan& plan, const CudnnProblem& whole, const CudnnProblem& slice, float scale)
      : context_(context),
        plan_(plan),
        whole_(whole),
        slice_(slice),
        scalars_{scale, -std::numeric_limits<float>::infinity(), 1} {}

  /// Describing addresses allocates, so it is done again only if they have changed.
  void run(const CudnnAddresses& addresses, std::byte* workspace) {
    if (packs_.empty() || addresses != packed_ || workspace != packed_workspace_) {
      packs_.clear();
      for (int64_t sample = 0; sample < whole_.samples; sample += slice_.samples) {
        for (int64_t head = 0; head < whole_.kv_heads; head += slice_.kv_heads)
          packs_.push_back(pack(addresses, workspace, sample, head));
      }
      packed_ = addresses;
      packed_workspace_ = workspace;
    }
    for (const CudnnDescriptor& pack : packs_) context_.shared<CudnnPlans>().execute(plan_, pack, context_.stream);
  }

 private:
  int64_t offset_of(int64_t id, int64_t sample, int64_t kv_head) const {
    using namespace cudnn_id;
    if (id == log_sums || id == deltas)
      return (sample * whole_.kv_heads + kv_head) * whole_.group * whole_.queries * statistic_bytes;
    if (id == k || id == v || id == dk || id == dv)
      return (sample * whole_.key_sample_stride + kv_head * whole_.dim) * bf16_bytes;
    return (sample * whole_.query_sample_stride + kv_head * whole_.group * whole_.dim) * bf16_bytes;
  }

  CudnnDescriptor pack(const CudnnAddresses& addresses, void* workspace, int64_t sample, int64_t kv_head) {
    const std::vector<int64_t> ids = attention_ids(slice_);
    std::vector<void*> pointers;
    for (const int64_t id : ids) {
      pointers.push_back(id < cudnn_id::q ? static_cast<void*>(&scalars_.at(id - cudnn_id::scale))
                                          : addresses.at(id) + offset_of(id, sample, kv_head));
    }
    return CudnnDescriptor(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR)
        .set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, ids.size(), ids.data())
        .set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, pointers.size(), pointers.data())
        .set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, workspace)
        .finalize();
  }

  Context& context_;
  const CudnnPlan& plan_;
  CudnnProblem whole_, slice_;
  std::array<float, 3> scalars_;
  CudnnAddresses packed_{};
  std::byte* packed_workspace_ = nullptr;
  std::vector<CudnnDescriptor> packs_;
};

/// A call as cuDNN sees it: the queries that see any key, and the keys that any sees.
struct CudnnCall {
  Context& context;
  KernelCall call;
  AttentionSizes sizes;
  int first_query, seen_keys;
  std::shared_ptr<SlicedPlan> plan;
  /// It starts with cuDNN's own part.
  WorkspaceLayout layout;

  std::byte* input(size_t index) const { return call.inputs[index].data; }
  std::byte* output(size_t index) const { return call.outputs[index].data; }
  size_t query_bytes() const { return sizes.query_rows() * sizes.dim * bf16_bytes; }
  int64_t series() const { return int64_t{sizes.samples} * sizes.heads(); }
  size_t series_bytes() const { return (sizes.queries - first_query) * statistic_bytes; }
  /// Of a tensor shaped like q.
  std::byte* seeing_part(std::byte* tensor) const { return tensor + first_query * sizes.query_stride() * bf16_bytes; }

  CudnnAddresses addresses(std::byte* out, std::byte* log_sums) const {
    CudnnAddresses all{};
    all[cudnn_id::q] = seeing_part(input(attention_input::q));
    all[cudnn_id::k] = input(attention_input::k);
    all[cudnn_id::v] = input(attention_input::v);
    all[cudnn_id::out] = seeing_part(out);
    all[cudnn_id::log_sums] = log_sums;
    return all;
  }
  void clear(std::byte* tensor, size_t bytes) const {
    check(cudaMemsetAsync(tensor, 0, bytes, context.stream), "clearing a gradient");
  }
};

Kernel cudnn_forward(const CudnnCall& c) {
  return {c.layout.bytes(),
          [c](std::byte* workspace) { c.plan->run(c.addresses(c.output(0), c.output(1)), workspace); }};
}

Kernel cudnn_resumed(CudnnCall c) {
  const size_t out = c.layout.add(c.query_bytes()), log_sums = c.layout.add(c.series() * c.series_bytes());
  return {c.layout.bytes(), [=](std::byte* workspace) {
            c.plan->run(c.addresses(workspace + out, workspace + log_sums), workspace);
            AttentionMerge merge{c.sizes};
            merge.first_query = c.first_query;
            merge.earlier_out = c.input(attention_input::out);
            merge.earlier_log_sums = reinterpret_cast<const float*>(c.input(attention_input::log_sums));
            merge.further_out = workspace + out;
            merge.further_log_sums = reinterpret_cast<const float*>(workspace + log_sums);
            merge.out = c.output(0);
            merge.log_sums = reinterpret_cast<float*>(c.output(1));
            run(merge, c.context.stream);
          }};
}

Kernel cudnn_backward(CudnnCall c) {
  const size_t deltas = c.layout.add(c.series() * c.series_bytes());
  const size_t dense_log_sums = c.layout.add(c.series() * c.series_bytes());
  // Whether there is an addend shows only in its address, on which the workspace must not depend.
  const size_t dq_term = c.layout.add(c.query_bytes());
  return {c.layout.bytes(), [=](std::byte* workspace) {
            std::byte* const addend = c.call.addends.empty() ? nullptr : c.call.addends[0];
            std::byte* const dq = addend != nullptr ? workspace + dq_term : c.output(0);
            std::byte* log_sums = c.input(attention_input::log_sums);
            if (c.first_query > 0) {
              check(cudaMemcpy2DAsync(workspace + dense_log_sums, c.series_bytes(),
                                      log_sums + c.first_query * statistic_bytes, c.sizes.queries * statistic_bytes,
                                      c.series_bytes(), c.series(), cudaMemcpyDeviceToDevice, c.context.stream),
                    "gathering log-sum-exps");
              log_sums = workspace + dense_log_sums;
              c.clear(dq, c.query_bytes());
            }
            if (c.seen_keys < c.sizes.keys) {
              for (const size_t result : {1, 2}) c.clear(c.output(result), c.call.outputs[result].size() * bf16_bytes);
            }
            CudnnAddresses addresses = c.addresses(c.input(attention_input::out), log_sums);
            addresses[cudnn_id::dout] = c.seeing_part(c.input(attention_input::dout));
            addresses[cudnn_id::deltas] = workspace + deltas;
            addresses[cudnn_id::dq] = c.seeing_part(dq);
            addresses[cudnn_id::dk] = c.output(1);
            addresses[cudnn_id::dv] = c.output(2);
            c.plan->run(addresses, workspace);
            if (addend == nullptr) return;
            run(
                Addition{
                    .a = {dq, true}, .b = {addend, true}, .out = {c.output(0), true}, .size = c.call.outputs[0].size()},
                c.context.stream);
          }};
}

}  // namespace

std::optional<Kernel> bind_cudnn_attention(Context& context, const AttentionOp& op, const KernelCall& call,
                                           const AttentionSizes& sizes) {
  if (!suits_cudnn(op, call, sizes)) return std::nullopt;
  const KnownMask mask = op.settings.known;
  const int first_query = mask == KnownMask::late_queries ? sizes.queries / 2 : 0;
  const int seen_keys = mask == KnownMask::early_keys ? sizes.keys / 2 : sizes.keys;
  const CudnnProblem whole{.samples = sizes.samples,
                           .kv_heads = sizes.kv_heads,
                           .group = sizes.group,
                           .queries = sizes.queries - first_query,
                           .keys = seen_keys,
                           .dim = sizes.dim,
                           .query_sample_stride = sizes.queries * sizes.query_stride(),
                           .query_stride = sizes.query_stride(),
                           .key_sample_stride = sizes.keys * sizes.key_stride(),
                           .key_stride = sizes.key_stride(),
                           .causal = mask == KnownMask::causal,
                           .backward = call.inputs.size() > attention_input::dout};
  const bool statistics_align = whole.queries * statistic_bytes % CudnnGraph::alignment == 0;
  if (!statistics_align || seen_keys < 2 || !is_reliable_for(whole, context.gpu)) return std::nullopt;
  const std::optional<CudnnProblem> slice = slice_of(whole);
  const CudnnPlan* const plan = slice ? context.shared<CudnnPlans>().find(*slice) : nullptr;
  if (!slice || plan == nullptr) return std::nullopt;

  CudnnCall bound{context,   call,
                  sizes,     first_query,
                  seen_keys, std::make_shared<SlicedPlan>(context, *plan, whole, *slice, op.settings.scale)};
  bound.layout.add(plan->workspace_bytes);
  if (whole.backward) return cudnn_backward(bound);
  return call.inputs.size() > attention_input::out ? cudnn_resumed(bound) : cudnn_forward(bound);
}

}  // namespace weft::cuda

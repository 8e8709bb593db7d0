#include "weft/ops/packing.h"

#include "weft/device/cpu/kernels/kernel.h"

namespace weft {
namespace {

/// Which row of a rank's part of a [batch, seq, ...] tensor a token is.
int64_t token_row(const DeviceTensor& tensor, int64_t sample, int64_t position) {
  return (sample - tensor.origin[0]) * tensor.shape[1] + position - tensor.origin[1];
}

/// Returns how many rows of `tensor` are in the set, and lists them unless `rows` is null.
int64_t list_tokens(const TokenSet& set, const DeviceTensor& ids, const DeviceTensor& tensor, int64_t* rows) {
  const auto is_wanted = [&](int32_t id) { return id >= set.first_expert && id < set.first_expert + set.experts; };
  const auto& [origin, shape] = set.tokens;
  const int64_t k = ids.shape[2];
  int64_t count = 0;
  for (int64_t sample = origin[0]; sample < origin[0] + shape[0]; ++sample) {
    for (int64_t position = origin[1]; position < origin[1] + shape[1]; ++position) {
      const int32_t* const choices = ids.as<int32_t>() + token_row(ids, sample, position) * k;
      if (std::none_of(choices, choices + k, is_wanted)) continue;
      if (rows != nullptr) rows[count] = token_row(tensor, sample, position);
      ++count;
    }
  }
  return count;
}

}  // namespace

Kernel cpu_kernel(Processor& /*cpu*/, const CountTokens& op, Operands io) {
  return {0, [&op, ids = io.call.inputs[0], counts = io.call.outputs[0].as<int32_t>()](std::byte* /*workspace*/) {
            int32_t* next = counts;
            for (const TokenSets* sets : {&op.outgoing, &op.incoming}) {
              for (const TokenSet& set : *sets) *next++ = static_cast<int32_t>(list_tokens(set, ids, ids, nullptr));
            }
          }};
}

Kernel cpu_kernel(Processor& cpu, const PackTokens& op, Operands io) {
  const int64_t n = io.shape(0).back(), ranks = std::ssize(op.outgoing);
  const FloatsIn tokens = io.any_in(0);
  const FloatsOut slots = io.any_out(0);
  return workspace_kernel<int64_t>(
      op.capacity, [=, &cpu, &op, x = io.call.inputs[0], ids = io.call.inputs[1]](int64_t* rows) {
        for (int64_t rank = 0; rank < ranks; ++rank) {
          cpu.for_rows(list_tokens(op.outgoing[rank], ids, x, rows), n, [&](int64_t row) {
            convert(cpu.simd, tokens + rows[row] * n, slots + (rank * op.capacity + row) * n, n);
          });
        }
      });
}

Kernel cpu_kernel(Processor& cpu, const UnpackTokens& op, Operands io) {
  const int64_t capacity = io.shape(0)[2], n = io.shape(0)[3];
  const int64_t ranks = std::ssize(op.incoming), tokens = as_matrix(io.call.outputs[0].shape).rows;
  const FloatsIn slots = io.any_in(0), accum_input = io.any_accum_input();
  const FloatsOut sums = io.any_out();
  return workspace_kernel<int64_t>(
      capacity + ranks * tokens, [=, &cpu, &op, ids = io.call.inputs[1], out = io.call.outputs[0]](int64_t* rows) {
        // For each rank and token, its row among the slots, or -1.
        int64_t* const arrivals = rows + capacity;
        std::fill_n(arrivals, ranks * tokens, -1);
        for (int64_t rank = 0; rank < ranks; ++rank) {
          const int64_t count = list_tokens(op.incoming[rank], ids, out, rows);
          for (int64_t row = 0; row < count; ++row) arrivals[rank * tokens + rows[row]] = rank * capacity + row;
        }
        cpu.for_rows(tokens, n, [&](int64_t token) {
          const auto row_from = [&](int64_t rank) {
            const int64_t row = arrivals[rank * tokens + token];
            return row < 0 ? nullptr : slots + row * n;
          };
          add_rows(cpu.simd, advance_optional(accum_input, token * n), ranks, row_from, sums + token * n, n);
        });
      });
}

Kernel cpu_kernel(Processor& cpu, const SelectRound& op, Operands io) {
  const int64_t k = io.shape(0)[2], hosts = std::ssize(op.hosts);
  std::vector<int32_t> host_of;
  for (int32_t host = 0; host < hosts; ++host) {
    const TokenSet& set = op.hosts[host];
    host_of.resize(std::max<size_t>(host_of.size(), set.first_expert + set.experts), -1);
    std::fill_n(host_of.begin() + set.first_expert, set.experts, host);
  }
  const int32_t* const round = op.is_first ? nullptr : io.call.inputs[1].as<int32_t>();
  return {0, [=, &cpu, &op, ids = io.call.inputs[0], out = io.call.outputs](std::byte* /*workspace*/) {
            const int64_t first = round == nullptr ? 0 : *round * op.choices;
            cpu.pool.for_each(std::ssize(op.owners), [&](int64_t owner, int) {
              const TokenSet& set = op.owners[owner];
              const auto& [origin, shape] = set.tokens;
              const auto is_own = [&](int32_t id) {
                return id >= set.first_expert && id < set.first_expert + set.experts;
              };
              int32_t* const loads = out[2].as<int32_t>() + owner * hosts;
              int32_t *slot = out[1].as<int32_t>() + owner * op.capacity * k, *const slot_end = slot + op.capacity * k;
              std::fill_n(loads, hosts, 0);
              for (int64_t token = 0; token < set.tokens.size(); ++token) {
                const int64_t at = k * token_row(ids, origin[0] + token / shape[1], origin[1] + token % shape[1]);
                int32_t* const kept = out[0].as<int32_t>() + at;
                for (int64_t i = 0; i < k; ++i) {
                  const int32_t id = ids.as<int32_t>()[at + i];
                  const int32_t host = id >= 0 && id < std::ssize(host_of) ? host_of[id] : -1;
                  const int64_t place = host < 0 ? -1 : loads[host]++ - first;
                  kept[i] = place >= 0 && place < op.choices ? id : -1;
                }
                if (std::none_of(kept, kept + k, is_own)) continue;
                slot = std::transform(kept, kept + k, slot, [&](int32_t id) { return is_own(id) ? id : -1; });
              }
              std::fill(slot, slot_end, -1);
            });
          }};
}

}  // namespace weft

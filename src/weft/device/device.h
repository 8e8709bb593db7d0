#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "weft/graph/op.h"

namespace weft {

/// This rank's part of a tensor, dense and row-major. It may be empty.
struct DeviceTensor {
  /// A device address, aligned to 64 bytes.
  std::byte* data = nullptr;
  DType dtype = DType::f32;
  Shape shape;
  /// Where the part lies in the global tensor. Random masks and vocabulary ranges depend on it.
  Shape origin;
  Shape global_shape;
  /// As in TensorType.
  int64_t routed = 0;

  template <typename T>
  T* as() const {
    return reinterpret_cast<T*>(data);
  }
  int64_t size() const { return stored_count(shape, routed); }
};

/// The tokens of a call's first input, [batch, seq, ...], whose results nothing needs. A kernel may ignore it.
struct UnneededTokens {
  /// Null for none. They change from launch to launch.
  const int32_t* roles = nullptr;
  int64_t sample_stride = 0, samples = 0, seq = 0;
  int32_t last_needed_role = 0;

  bool contains(int64_t sample, int64_t token) const {
    return roles != nullptr && roles[sample * sample_stride + token] > last_needed_role;
  }
};

/// Gives integers that the device has worked out, and waits for them if it must.
using ReadCounts = std::function<std::span<const int32_t>()>;

/// One use of an op. Sizes come from the tensors: any sizes in the op are global ones.
struct KernelCall {
  const Op* op = nullptr;
  std::vector<DeviceTensor> inputs;
  std::vector<DeviceTensor> outputs;
  /// For each output, null or a tensor of its shape to add to it. See Op::can_accumulate.
  std::vector<std::byte*> accum_inputs;
  /// In a part of a Fused, for each input: how many parts earlier it was made, or 0 if outside.
  std::vector<size_t> parts_back;
  UnneededTokens unneeded;
  /// For a grouped matmul, if the host keeps count: each held expert's first row, and then the number of rows.
  ReadCounts expert_starts;
};

/// A call that is ready to run.
struct Kernel {
  /// Scratch memory that `launch` needs. It does not depend on the call's addresses.
  size_t workspace_bytes = 0;
  /// Queues the work, and allocates nothing. The workspace is aligned to 64 bytes, and its content is arbitrary.
  std::function<void(std::byte* workspace)> launch;
};

using DeviceMemory = std::unique_ptr<std::byte, std::function<void(std::byte*)>>;

class DeviceLinks;

/// Runs kernels and copies in the order of the calls, and may return before they finish.
class Device {
 public:
  virtual ~Device() = default;

  virtual DeviceMemory allocate(size_t bytes) = 0;
  /// The op must outlive the kernel; the rest of the call need not. Throws if the device has no kernel for the op.
  virtual Kernel prepare(const KernelCall& call) = 0;

  /// `from` may be reused as soon as this returns.
  virtual void upload(std::byte* to, std::span<const std::byte> from) = 0;
  /// Waits for all earlier work, then copies. Other threads than the one that made the device may call only this. They
  /// wait for nothing, and so read what that thread has waited for, and has not written since.
  virtual void download(std::span<std::byte> to, const std::byte* from) = 0;
  virtual void synchronize() = 0;

  /// Null if the host can reach the device's memory, which then travels by the Communicator's routes.
  virtual DeviceLinks* links() { return nullptr; }

  /// Whether its kernels make use of KernelCall::unneeded.
  virtual bool skips_tokens() const { return false; }

  /// The most FLOP/s that matmuls can reach whose factors have this type, or for i8 any of 8 bits. MFU is measured
  /// against it.
  virtual double peak_flops(DType factors) = 0;

  /// A sentence for each reason why a kernel that was prepared is not the device's fastest for its op.
  virtual std::set<std::string> slow_paths() const { return {}; }
};

}  // namespace weft

// The state behind the double of the CUDA runtime. These variables of the environment shape it:
//
//   WEFT_EMULATED_GPUS, _CAPABILITY, _MEMORY, _DRIVER   the machine: 8 GPUs of capability 90 with 80 GiB, unless given
//   WEFT_EMULATED_TAKEN       the bytes of each GPU that other programs hold
//   WEFT_EMULATED_SEED        the order of the streams' work. At 0 older streams always go first, at 1 newer ones
//   WEFT_EMULATED_DROP_WAIT   ignores the call of cudaStreamWaitEvent with this number, from 1
//   WEFT_EMULATED_LOST_PEER   at 1, NCCL reports that a peer is lost
//   WEFT_EMULATED_NCCL        the version that NCCL reports
//   WEFT_EMULATED_LOG         a file that gets a line for each wait of the host's, launch of a graph and NCCL call.
//                             A wait that leaves the GPU no kernel to run also gets the line "drain"
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <string_view>
#include <thread>
#include <vector>

struct CUgraph_st {
  std::vector<std::function<bool()>> work;
};

struct CUstream_st {
  /// Each is called until it returns true.
  std::deque<std::function<bool()>> work;
  std::unique_ptr<CUgraph_st> capture;
  cudaStreamCaptureMode capture_mode = cudaStreamCaptureModeRelaxed;
  std::thread::id capturer;
};

namespace weft::cuda::doubles {

int64_t setting(const char* name, int64_t otherwise);
void log_call(std::string_view name);

/// Guards all the doubles' state, and is held while work runs.
std::unique_lock<std::recursive_mutex> lock_gpu();
/// As the real runtime does, it fails in a child of a process that has used it.
bool driver_starts();
/// Checks that this thread has chosen the process's GPU.
void require_chosen_gpu();
int chosen_gpu();

cudaStream_t add_stream();
void remove_stream(cudaStream_t stream);
CUstream_st& known_stream(cudaStream_t stream);
/// For the calls that a capture forbids, even on other streams.
void require_no_capture(std::string_view call);

/// Runs work that is due until `done`, or until none can go on. Returns `done()`.
bool run_until(const std::function<bool()>& done);
/// Likewise, but waits for other threads and processes. The caller must not hold the lock.
void wait_until(const std::function<bool()>& done);
void wait_for_all_streams();
/// From now on work also goes on while the host does something else, as other processes may wait for it.
void keep_running_in_background();

/// Device memory can be touched only in between.
void open_device_memory();
void close_device_memory();
bool is_pinned(const void* data, size_t bytes);

}  // namespace weft::cuda::doubles

#include "weft/device/cuda/module.h"

#include "cuda/gpu_device.h"
#include "cuda/gpus.h"

extern "C" const weft::CudaModule weft_cuda_module = {WEFT_CUDA_VERSION, weft::cuda::list_gpus, weft::cuda::open_gpu};

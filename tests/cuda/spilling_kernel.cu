// Needs more registers than it may have, to show that the build would notice.
__global__ void __launch_bounds__(1024, 2) spilling_kernel(volatile float* data) {
  constexpr int count = 64;
  float values[count];
#pragma unroll
  for (int i = 0; i < count; ++i) values[i] = data[i];
#pragma unroll
  for (int i = 0; i < count; ++i) data[i] = values[count - 1 - i];
}

#include <gmock/gmock.h>

#include <numeric>
#include <thread>

#include "cuda/test_gpu.h"

namespace weft {
namespace {

std::vector<uint32_t> counting_words(size_t count) {
  std::vector<uint32_t> words(count);
  std::iota(words.begin(), words.end(), 1);
  return words;
}

TEST(GpuDevice, MoreThanAllTheStagingMemoryComesBackAsItWent) {
  const auto device = make_test_gpu();
  const std::vector<uint32_t> words = counting_words((size_t{41} << 18) + 3);
  const DeviceMemory memory = device->allocate(std::span(words).size_bytes());
  device->upload(memory.get(), std::as_bytes(std::span(words)));
  std::vector<uint32_t> back(words.size());
  device->download(std::as_writable_bytes(std::span(back)), memory.get());
  EXPECT_TRUE(back == words);
}

TEST(GpuDevice, AnotherThreadReadsWhatTheFirstHasWaitedFor) {
  const auto device = make_test_gpu();
  const std::vector<uint32_t> words = counting_words(100);
  const DeviceMemory memory = device->allocate(std::span(words).size_bytes());
  device->upload(memory.get(), std::as_bytes(std::span(words)));
  device->synchronize();
  std::vector<uint32_t> back(words.size());
  std::thread([&] { device->download(std::as_writable_bytes(std::span(back)), memory.get()); }).join();
  EXPECT_EQ(back, words);
}

}  // namespace
}  // namespace weft

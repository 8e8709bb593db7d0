#include "cli/preferences.h"

#include "cuda/test_gpu.h"

namespace weft {
namespace {

class CudaPreferences : public PreferenceTest {
 protected:
  CudaPreferences() { use_test_module(); }
};

TEST_F(CudaPreferences, DpoTrainsAsPyTorchDoes) { expect_pytorchs_run("dpo_llama3", "--device cuda --ranks 1"); }

TEST_F(CudaPreferences, GrpoDrawsAndTrainsAsPyTorchDoes) {
  expect_pytorchs_run("grpo_llama3", "--device cuda --ranks 2 --zero 3");
}

}  // namespace
}  // namespace weft

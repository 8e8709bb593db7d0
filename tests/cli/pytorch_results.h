// What PyTorch trains in float64, as the fixtures hold it.
#pragma once

#include "cli/weft_process.h"

namespace weft {

inline constexpr const char* newer_families[] = {"gemma2",      "gemma4",     "phi3", "olmo3",          "gpt_oss",
                                                 "deepseek_v3", "qwen3_next", "lfm2", "granite_hybrid", "nemotron"};

inline Json expected_for(const std::string& model) { return read_json(fixture("training") / model / "expected.json"); }

class PyTorchParity : public WeftTest {
 protected:
  void expect_pytorchs_run(const std::string& model, const std::string& options) const {
    const Json expected = expected_for(model);
    std::string arguments =
        fmt::format("train --model {} --data text.txt --out run --precision fp32 {}", model, options);
    for (const Json& flag : expected["flags"]) arguments += " " + flag.get<std::string>();
    weft(arguments);

    const std::vector<Json> steps = metrics("run");
    ASSERT_EQ(steps.size(), expected["steps"].size());
    for (size_t step = 0; step < steps.size(); ++step) {
      const Json &got = steps[step], &wanted = expected["steps"][step];
      for (const char* key : {"loss", "grad_norm", "aux_loss"}) {
        EXPECT_NEAR(got.value(key, 1.0) / wanted.value(key, 1.0), 1, 1e-5) << key;
      }
      EXPECT_EQ(got.value("expert_load", Json()), wanted.value("expert_load", Json()));
    }
    // The updates are near 0.05.
    EXPECT_LT(largest_difference(here / "run/model", fixture("training") / model / "end"), 5e-6);
  }
};

}  // namespace weft

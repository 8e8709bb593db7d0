// DPO and GRPO as PyTorch trains them in float64.
#pragma once

#include <fmt/ranges.h>

#include "cli/weft_process.h"

namespace weft {

class PreferenceTest : public WeftTest {
 protected:
  PreferenceTest() {
    write_records("data.jsonl", expected["records"]);
    here.write("reward.py", expected["reward"].get<std::string>());
  }

  void write_records(const std::string& name, const Json& records) const {
    std::string lines;
    for (const Json& record : records) lines += dump_json(record) + "\n";
    here.write(name, lines);
  }

  std::string command(const std::string& name) const {
    const Json& run = expected["runs"].at(name);
    return fmt::format("train --threads 1 --model {} {} ", run["model"].get<std::string>(),
                       fmt::join(run["flags"].get<std::vector<std::string>>(), " "));
  }

  std::vector<Json> rollouts(const std::string& run) const {
    std::vector<Json> records;
    std::istringstream lines(read_file(here / run / "rollouts.jsonl"));
    for (std::string line; std::getline(lines, line);) records.push_back(Json::parse(line));
    return records;
  }

  void expect_pytorchs_run(const std::string& name, const std::string& layout) const {
    SCOPED_TRACE(name + " " + layout);
    fs::remove_all(here / "run");
    weft(command(name) + "--out run --no-save " + layout);
    const Json& wanted = expected["runs"][name];
    const std::vector<Json> steps = metrics("run");
    ASSERT_EQ(steps.size(), wanted["steps"].size());
    for (size_t step = 0; step < steps.size(); ++step) {
      for (const auto& item : wanted["steps"][step].items()) {
        const double value = item.value();
        EXPECT_NEAR(steps[step].at(item.key()), value, 2e-5 * std::max(1.0, value)) << item.key() << " " << step;
      }
    }
    if (!wanted.contains("rollouts")) return;
    const std::vector<Json> drawn = rollouts("run");
    ASSERT_EQ(drawn.size(), wanted["rollouts"].size());
    for (size_t index = 0; index < drawn.size(); ++index) {
      const Json& replayed = wanted["rollouts"][index];
      EXPECT_EQ(drawn[index]["completion_ids"], replayed["completion_ids"]);
      EXPECT_EQ(drawn[index]["reward"], replayed["reward"]);
      EXPECT_THAT(drawn[index]["log_probs"].get<std::vector<double>>(),
                  testing::Pointwise(testing::DoubleNear(1e-4), replayed["log_probs"].get<std::vector<double>>()));
    }
  }

  const Json expected = read_json(fixture("preferences.json"));
};

}  // namespace weft

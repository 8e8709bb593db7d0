#include "weft/transfer/launch_environment.h"

#include <gmock/gmock.h>
#include <unistd.h>

#include <cstdlib>
#include <map>

#include "weft/base/error.h"

namespace weft {
namespace {

std::optional<Launch> launch_under(const std::map<std::string, std::string>& variables) {
  for (const auto& [name, value] : variables) setenv(name.c_str(), value.c_str(), 1);
  const std::shared_ptr<void> cleanup(nullptr, [&](void* /*nothing*/) {
    for (const auto& [name, value] : variables) unsetenv(name.c_str());
  });
  return find_launch();
}

TEST(Launch, ABatchScriptIsNoJob) {
  EXPECT_FALSE(launch_under({}));
  EXPECT_FALSE(launch_under({{"SLURM_PROCID", "0"}, {"SLURM_NTASKS", "8"}, {"WORLD_SIZE", "8"}}));
}

TEST(Launch, SrunMeetsAtItsFirstNodeUnlessItBringsMpi) {
  std::map<std::string, std::string> variables = {
      {"SLURM_PROCID", "3"}, {"SLURM_STEP_NUM_TASKS", "8"}, {"SLURM_STEP_NODELIST", "gpu[07-09,12],login"}};
  const Launch plain = launch_under(variables).value();
  EXPECT_EQ(std::tuple(plain.rank, plain.size, plain.host, plain.has_mpi), std::tuple(3, 8, "gpu07", false));
  variables["PMI_RANK"] = "3";
  EXPECT_FALSE(launch_under(variables)->has_mpi) << "under pmi2";
  variables["PMIX_RANK"] = "3";
  EXPECT_TRUE(launch_under(variables)->has_mpi);
  EXPECT_EQ(first_slurm_host("a1,b[2-3]"), "a1");
  EXPECT_EQ(first_slurm_host("rack[2,4]-node[10-11].ib"), "rack2-node10.ib");
}

TEST(Launch, WhatIsTypedIntoSlurmsShellIsNoJobButAStepStartedThereIs) {
  std::map<std::string, std::string> variables = {{"SLURM_PROCID", "0"},
                                                  {"SLURM_STEP_NUM_TASKS", "2"},
                                                  {"SLURM_STEP_NODELIST", "a"},
                                                  {"SLURM_PTY_PORT", "4000"},
                                                  {"PMI_SIZE", "2"}};
  EXPECT_FALSE(launch_under(variables));
  variables["SLURM_TASK_PID"] = std::to_string(getpid());
  EXPECT_TRUE(launch_under(variables));
}

TEST(Launch, TheInnermostLauncherCounts) {
  const Launch launch = launch_under({{"SLURM_PROCID", "0"},
                                      {"SLURM_STEP_NUM_TASKS", "2"},
                                      {"RANK", "5"},
                                      {"WORLD_SIZE", "16"},
                                      {"MASTER_ADDR", "head"},
                                      {"MASTER_PORT", "29500"},
                                      {"TORCHELASTIC_USE_AGENT_STORE", "True"}})
                            .value();
  EXPECT_EQ(std::tuple(launch.launcher, launch.rank, launch.port), std::tuple("torchrun", 5, 30500));
}

TEST(Launch, AWrongOrMissingVariableIsNamed) {
  const auto refusal = [](const char* text) { return testing::ThrowsMessage<InputError>(testing::HasSubstr(text)); };
  EXPECT_THAT([] { launch_under({{"WORLD_SIZE", "2"}}); }, refusal("RANK: is not set"));
  EXPECT_THAT([] { launch_under({{"WORLD_SIZE", "2"}, {"RANK", "2"}}); }, refusal("RANK=2"));
  EXPECT_THAT([] { launch_under({{"WORLD_SIZE", "2"}, {"RANK", "1"}}); }, refusal("MASTER_ADDR"));
}

}  // namespace
}  // namespace weft

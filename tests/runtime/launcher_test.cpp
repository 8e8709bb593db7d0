#include "weft/runtime/launcher.h"

#include <poll.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdio>
#include <set>

#include "support/scratch.h"
#include "weft/transfer/group.h"

namespace weft {
namespace {

using testing::AllOf;
using testing::HasSubstr;

/// The error of a job in which rank 1 does `mishap` while rank 0 waits for it and rank 2 is busy for ever.
std::string error_after(const std::function<void()>& mishap) {
  try {
    run_ranks(3, [&](Communicator& communicator) {
      if (communicator.rank() == 0) {
        float value = 0;
        Group(communicator, {0, 1}).all_reduce(&value, &value, 1).wait();
      }
      if (communicator.rank() == 1) mishap();
      while (communicator.rank() == 2) pause();
    });
  } catch (const InputError& error) {
    return std::string("refused: ") + error.what();
  } catch (const Error& error) {
    return error.what();
  }
  return "no error";
}

TEST(Launcher, OneRankRunsInThisProcess) {
  pid_t pid = 0;
  run_ranks(1, [&](Communicator&) { pid = getpid(); });
  EXPECT_EQ(pid, getpid());
}

TEST(Launcher, SeveralRanksAreProcessesOfTheirOwn) {
  const Scratch scratch;
  run_ranks(3, [&](Communicator& communicator) {
    scratch.write(fmt::format("{}-of-{}", communicator.rank(), communicator.size()), std::to_string(getpid()));
  });
  std::set<std::string> pids = {std::to_string(getpid())};
  for (const char* name : {"0-of-3", "1-of-3", "2-of-3"}) pids.insert(read_file(scratch / name));
  EXPECT_EQ(pids.size(), 4);
}

TEST(Launcher, AnErrorKeepsItsKindAndNamesItsRank) {
  EXPECT_EQ(error_after([] { refuse("bad file"); }), "refused: rank 1: bad file");
  EXPECT_EQ(error_after([] { fail("disk full"); }), "rank 1: disk full");
  EXPECT_THAT(error_after([] { throw std::bad_alloc(); }), HasSubstr("rank 1: out of memory"));
  EXPECT_EQ(error_after([] { fail("{}", std::string(200'000, 'x')); }).size(), 200'008);
}

TEST(Launcher, AKilledRankEndsTheJob) {
  EXPECT_THAT(error_after([] { raise(SIGKILL); }), AllOf(HasSubstr("rank 1 died of signal 9"), HasSubstr("memory")));
  EXPECT_THAT(error_after([] { raise(SIGTERM); }), HasSubstr("rank 1 died of signal 15"));
}

TEST(Launcher, ARankThatStopsEarlyEndsTheJob) {
  EXPECT_THAT(error_after([] { _exit(0); }), HasSubstr("rank 1 exited with status 0 before"));
  EXPECT_THAT(error_after([] {}), HasSubstr("rank 1, which has finished early"));
}

TEST(Launcher, BufferedOutputAppearsExactlyOnce) {
  const Scratch scratch;
  std::FILE* file = std::fopen((scratch / "out").c_str(), "a");
  ASSERT_NE(file, nullptr);
  std::fputs("launcher ", file);
  run_ranks(2, [&](Communicator&) { std::fputs("rank ", file); });
  std::fclose(file);
  EXPECT_EQ(read_file(scratch / "out"), "launcher rank rank ");
}

TEST(Launcher, RanksDieWithTheLauncher) {
  // The pipe ends only when every process that inherited it is gone.
  std::array<int, 2> ends{};
  ASSERT_EQ(pipe(ends.data()), 0);
  const pid_t launcher = fork();
  if (launcher == 0) {
    run_ranks(3, [](Communicator& communicator) {
      communicator.barrier();
      if (communicator.rank() == 0) kill(getppid(), SIGKILL);
      sleep(60);
    });
    _exit(0);
  }
  close(ends[1]);
  pollfd watch{ends[0], POLLIN, 0};
  EXPECT_EQ(poll(&watch, 1, 30'000), 1);
  close(ends[0]);
  int status = 0;
  waitpid(launcher, &status, 0);
  EXPECT_TRUE(WIFSIGNALED(status));
}

}  // namespace
}  // namespace weft

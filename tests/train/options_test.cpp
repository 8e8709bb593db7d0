#include <numbers>
#include <sstream>

#include "support/scratch.h"
#include "weft/config/option_hints.h"
#include "weft/config/rates.h"
#include "weft/config/run_file.h"
#include "weft/config/train_config.h"
#include "weft/train/state/recent_norms.h"

namespace weft {
namespace {

using testing::DoubleNear;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Pointwise;

TrainConfig from_run_file(const std::string& content) {
  const Scratch scratch;
  TrainConfig config;
  read_run_file(scratch.write("run.toml", content), train_options(config));
  return config;
}

std::string as_utf16(const std::string& ascii) {
  std::string bytes = "\xFF\xFE";
  for (const char letter : ascii) bytes += {letter, '\0'};
  return bytes;
}

TEST(RunFile, ReadsTheSameHoweverItWasSaved) {
  const std::string clean = "lr = 1e-3\nmicro-batch = 2\ndata = ['a', 'b']\nsp = true\nbetas = [0.5, 0.75]\n";
  const std::string windows =
      "\r\nLR = 0.001\r\n\r\nMicro_Batch = 2.0\r\ndata = ['a', 'b']\r\n[layout]\r\nsp = true\r\nbetas = [0.5, 0.75]";
  for (const std::string& content : {clean, windows, "\xEF\xBB\xBF" + windows, as_utf16(windows)}) {
    const TrainConfig config = from_run_file(content);
    EXPECT_EQ(config.lr, 1e-3);
    EXPECT_EQ(config.micro_batch, 2);
    EXPECT_THAT(config.data, ElementsAre("a", "b"));
    EXPECT_THAT(config.betas, ElementsAre(0.5, 0.75));
    EXPECT_TRUE(config.sp);
  }
}

TEST(RunFile, DotsInTextAndCommentsAreNoKeys) {
  const std::string dots(40, '.');
  EXPECT_EQ(from_run_file("# " + dots + "\nout = 'a" + dots + "'").out, "a" + dots);
}

TEST(RunFile, ATildeIsTheHomeFolder) {
  setenv("HOME", "/somewhere", 1);
  EXPECT_THAT(from_run_file("data = ['~/a', 'b~/']").data, ElementsAre("/somewhere/a", "b~/"));
}

TEST(RunFile, AMistakeIsNamedWithItsLine) {
  const std::pair<const char*, const char*> cases[] = {
      {"lr = 1\nwarmpu = 3", "run.toml:2: unknown option warmpu; did you mean warmup?"},
      {"steps = 1.5", "run.toml:1: steps: cannot be '1.5'; give a whole number"},
      {"\n[a.a.a.a.a.a.a.a.a.'#'.\"\\\"\".a.a.a.a.a.a.a]", "run.toml:2: a key has over 16 dots"},
      {"version = 1e300", "reads run files of version 1"},
      {"lr = nan", "cannot be 'nan'"},
      {"\nmodel = tiny", "run.toml:2:"},
      {"betas = [0.9]", "takes 2 numbers"},
      {"seq = 1\n[data]\nseq = 2", "is set twice"},
      {"schedule = 'step'", "constant, linear, cosine, wsd"},
      {"version = 2", "upgrade"},
      {"version = '1'", "is not a number; write version = 1"},
  };
  for (const auto& entry : cases) EXPECT_THAT(refusal([&] { from_run_file(entry.first); }), HasSubstr(entry.second));
}

std::string hint_at(const std::string& name, Spelling spelling = Spelling::flag) {
  TrainConfig config;
  return refusal([&] { refuse_unknown_option(train_options(config), name, "train", spelling); });
}

TEST(Hints, EachNameInTheManualsTableLeadsToTheOptionBesideIt) {
  std::istringstream manual(read_file(fs::path(WEFT_ROOT) / "docs/trl.md"));
  int names = 0;
  for (std::string row; std::getline(manual, row);) {
    const size_t ours = row.find("| `--");
    if (!row.starts_with("| `") || ours == std::string::npos) continue;
    const std::string option = row.substr(ours + 3, row.find_first_of(" `", ours + 3) - ours - 3);
    std::istringstream theirs(row.substr(0, ours));
    for (std::string between, name; std::getline(theirs, between, '`') && std::getline(theirs, name, '`'); ++names)
      EXPECT_THAT(hint_at(name), testing::ContainsRegex("did you mean " + option + "[ ?]"));
  }
  EXPECT_GT(names, 30);
  EXPECT_THAT(hint_at("lora_target_modules", Spelling::python), HasSubstr("did you mean lora_targets?"));
}

TEST(Hints, NoneIsAnotherThingThatIsSpelledAlike) {
  for (const char* name : {"ppo", "kto", "sft", "min-p", "rank", "embedding-max-lr", "eval-delay"})
    EXPECT_THAT(hint_at(name), testing::Not(HasSubstr("did you mean")));
  EXPECT_THAT(hint_at("dpo"), testing::Not(HasSubstr("--dp?")));
}

TEST(RecentNorms, ALastingRiseBecomesTheUsual) {
  RecentNorms norms;
  for (int step = 0; step < 50; ++step) {
    EXPECT_EQ(norms.squared_limit(3), step < 8 ? INFINITY : 36);
    for (const float norm : {2.0F, 0.0F, NAN}) norms.add(norm);
  }
  int skipped = 0;
  for (; skipped < 99 && 10 * 10 >= norms.squared_limit(3); ++skipped) norms.add(10);
  EXPECT_EQ(skipped, 16);
}

std::vector<double> learning_rates(const std::string& schedule, double warmup,
                                   const std::string& wsd_shape = "linear") {
  TrainConfig config;
  config.wsd_shape = wsd_shape;
  if (wsd_shape != "linear") config.wsd_steps = 4;
  config.schedule = schedule;
  config.steps = 6;
  config.warmup = warmup;
  config.lr = 10;
  config.min_lr = 2;
  std::vector<double> rates;
  for (int64_t step = 1; step <= config.steps; ++step) rates.push_back(learning_rate(config, step));
  return rates;
}

TEST(LearningRate, PeaksAtTheEndOfWarmupAndEndsAtTheMinimum) {
  const auto near = [](const std::vector<double>& rates) { return Pointwise(DoubleNear(1e-12), rates); };
  EXPECT_THAT(learning_rates("constant", 2), near({5, 10, 10, 10, 10, 10}));
  EXPECT_THAT(learning_rates("linear", 2), near({5, 10, 8, 6, 4, 2}));
  EXPECT_THAT(learning_rates("cosine", 3), near({10.0 / 3, 20.0 / 3, 10, 8, 4, 2}));
  EXPECT_THAT(learning_rates("wsd", 0), near({10, 10, 10, 10, 6, 2}));
  const double root2 = std::numbers::sqrt2;
  EXPECT_THAT(learning_rates("wsd", 0, "cosine"), near({10, 10, 6 + 2 * root2, 6, 6 - 2 * root2, 2}));
  EXPECT_THAT(learning_rates("wsd", 0, "minus-sqrt"),
              near({10, 10, 6, 10 - 4 * root2, 10 - 4 * std::numbers::sqrt3, 2}));
}

}  // namespace
}  // namespace weft

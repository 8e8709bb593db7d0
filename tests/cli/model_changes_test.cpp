// --set, and a checkpoint as --model.
#include "cli/weft_process.h"

namespace weft {
namespace {

class ModelChanges : public WeftTest {
 protected:
  Json exported_config(const std::string& run) const { return read_json(here / run / "model/config.json"); }
  Json loss_of(const std::string& model) const {
    return weft("eval --data short.txt --seq 16 --model " + model)["loss"];
  }
  void SetUp() override { here.write("short.txt", read_file(here / "text.txt").substr(0, 64)); }

  const std::string train = "train --data text.txt --seq 8 --batch 2 --steps 2 --val-fraction 0 --lr 0.01 ";
};

TEST_F(ModelChanges, SetTrainsTheModelThatAnEditedConfigDoes) {
  weft(train +
       "--model llama3/config.json --set num_hidden_layers=1 hidden_act=gelu --set intermediate_size=2e1 --out set "
       "--stop-after 1");
  weft(train + "--model llama3/config.json --out set --resume");
  here.write("run.toml", "[set]\nhidden_act = 'gelu'\nnum_hidden_layers = 3\nintermediate_size = 20\n");
  weft(train + "run.toml --model llama3/config.json --set num_hidden_layers=1 --out file");
  edit_config("llama3", {{"num_hidden_layers", 1}, {"hidden_act", "gelu"}, {"intermediate_size", 20}});
  weft(train + "--model llama3/config.json --out edited");
  for (const char* run : {"set", "file"}) {
    EXPECT_TRUE(same_weights(run, "edited")) << run;
    EXPECT_EQ(exported_config(run).dump(), exported_config("edited").dump()) << run;
  }
}

TEST_F(ModelChanges, AnAdapterBringsItsSetAlong) {
  weft(train + "--model llama3 --set hidden_act=gelu --lora 2 --export-dtype fp32 --out first");
  weft(train + "--model llama3 --adapter first/adapter --export-dtype fp32 --out second");
  EXPECT_EQ(exported_config("second")["hidden_act"], "gelu");
  EXPECT_FALSE(fs::exists(here / "second/model/config_changes.json"));
  const double merged = loss_of("second/model");
  EXPECT_NEAR(loss_of("llama3 --adapter second/adapter"), merged, 1e-5);
  EXPECT_GT(std::abs(loss_of("llama3 --adapter second/adapter --set hidden_act=silu").get<double>() - merged), 1e-4);
  here.write("second/adapter/config_changes.json", read_file(fixture("stored/config_changes-1.json")));
  EXPECT_NEAR(loss_of("llama3 --adapter second/adapter"), merged, 1e-5);
}

TEST_F(ModelChanges, SetReachesEverySpellingOfRope) {
  // An export has RoPE's settings in the forms of both transformers 4 and 5.
  weft(train + "--model llama3 --out first");
  weft(train + "--model first/model --set rope_theta=77 rope_scaling.factor=3 --out longer");
  const Json config = exported_config("longer");
  EXPECT_EQ(config["rope_theta"], 77);
  for (const char* form : {"rope_scaling", "rope_parameters"}) {
    EXPECT_EQ(config[form]["rope_theta"], 77);
    EXPECT_EQ(config[form]["factor"], 3);
    EXPECT_EQ(config[form]["rope_type"], "llama3");
  }
  const Json plain = loss_of("longer/model --set rope_scaling=null");
  EXPECT_NE(plain, loss_of("longer/model"));
  edit_config("longer/model", {{"rope_scaling", nullptr}, {"rope_parameters", nullptr}});
  EXPECT_EQ(plain, loss_of("longer/model"));
}

TEST_F(ModelChanges, SetRefusesWhatWouldDoNothing) {
  const std::pair<const char*, const char*> cases[] = {
      {"hiden_size=8", "llama has no key hiden_size; did you mean hidden_size?"},
      {"rope_scaling.facter=2", "rope_scaling has no key facter; did you mean factor?"},
      {"rope_scalling.factor=2", "did you mean rope_scaling?"},
      {"rope_scaling.factor=2", "does nothing to plain RoPE"},
      {"hidden_size.x=2", "hidden_size has no members"},
      {"hidden_size", "is not KEY=VALUE"},
      {"hidden_size=wide", "it must be a whole number"}};
  for (const auto& [change, message] : cases)
    expect_refusal(fmt::format("explain --model tiny --set {}", change), message);
  for (const char* command : {"plan", "check", "generate --prompt a", "eval --data text.txt"})
    expect_refusal(fmt::format("{} --model llama3 --set num_layers=1", command), "did you mean num_hidden_layers?");
}

TEST_F(ModelChanges, ACheckpointReadsAsItsExport) {
  for (const char* model :
       {"llama3", "mixtral --dp 2 --zero 3", "gpt2 --lora 2 --set n_layer=1", "llama3/config.json --lora 2"}) {
    shell("rm -rf run");
    weft(train + "--out run --model " + model);
    EXPECT_EQ(loss_of("run/checkpoints/step-2"), loss_of("run/model")) << model;
  }
  const std::string generate = "generate --prompt The --tokens 4 --temperature 0 --model run/";
  EXPECT_EQ(weft(generate + "checkpoints/step-2")["tokens"], weft(generate + "model")["tokens"]);
  expect_refusal(train + "--model run/checkpoints/step-2", "--resume-from");
}

}  // namespace
}  // namespace weft

// What an export has beside its weights, and their type. tests/python/test_gguf.py has GGUF.

#include "cli/weft_process.h"

namespace weft {
namespace {

using testing::HasSubstr;

class ExportTest : public WeftTest {
 protected:
  const std::string run = "train --data ./text.txt --seq 11 --batch 2 --steps 1 --val-fraction 0 ";
};

TEST_F(ExportTest, KeepsTheTypeOfAPretrainedBase) {
  const auto bytes_of = [&](const std::string& file, const std::string& tensor) {
    const FileTensor found = SafetensorsReader(here / file).tensors().at(tensor);
    return found.bytes() / element_count(found.shape);
  };
  edit_config("llama3", {{"dtype", "bfloat16"}});
  weft(run + "--model llama3 --lora 2 --out run");
  EXPECT_EQ(read_json(here / "run/model/config.json")["dtype"], "bfloat16");
  EXPECT_EQ(bytes_of("run/model/model.safetensors", "lm_head.weight"), 2);
  EXPECT_EQ(
      bytes_of("run/adapter/adapter_model.safetensors", "base_model.model.model.layers.0.mlp.up_proj.lora_A.weight"),
      4);
  weft("export run --out wide --export-dtype fp32");
  EXPECT_EQ(bytes_of("wide/model.safetensors", "lm_head.weight"), 4);
  weft(run + "--model llama3/config.json --out new");
  EXPECT_EQ(bytes_of("new/model/model.safetensors", "lm_head.weight"), 4);
}

TEST_F(ExportTest, HasTheTokenizersFilesAndACardThatIsTheUsersOnceEdited) {
  here.write("llama3/tokenizer.model", "pieces");
  weft(run + "--model \"$PWD/llama3/\" --lora 2 --lr 0.125 --out run");
  for (const std::string folder : {"run/model", "run/adapter"}) {
    EXPECT_EQ(read_file(here / folder / "tokenizer.model"), "pieces");
    const std::string card = read_file(here / folder / "README.md");
    EXPECT_THAT(card, testing::AllOf(HasSubstr("base: \"llama3\""), HasSubstr("data: [\"text.txt\"]"),
                                     HasSubstr("lr: 0.125"), testing::Not(HasSubstr(here.path().string()))));
  }
  here.write("run/model/README.md", "Mine");
  for (int again = 0; again < 2; ++again) weft("export run --out run/model");
  EXPECT_EQ(read_file(here / "run/model/README.md"), "Mine");
}

TEST_F(ExportTest, AnAdapterNamesItsBaseAndCommitOnTheHub) {
  const std::string commit(40, 'a'), cache = "hub/hub/models--Org--Base/";
  shell(fmt::format("mkdir -p {0}snapshots {0}refs && mv llama3 {0}snapshots/{1} && echo {1} > {0}refs/v1", cache,
                    commit));
  weft(run + "--model Org/Base@v1 --lora 2 --out run");
  const Json config = read_json(here / "run/adapter/adapter_config.json");
  EXPECT_EQ(config["base_model_name_or_path"], "Org/Base");
  EXPECT_EQ(config["revision"], commit);
  EXPECT_THAT(read_file(here / "run/adapter/README.md"),
              testing::StartsWith("---\nbase_model: \"Org/Base\"\nlibrary_name: peft"));
  // Merging does not follow a revision that has moved on.
  here.write(cache + "refs/v1", std::string(40, 'b'));
  weft("export run --out merged");
}

TEST_F(ExportTest, TheBareProgramNamesWhatGgufNeeds) {
  weft(run + "--model llama3 --out run");
  const Outcome outcome = shell("WEFT_PYTHON= weft export run --out out/model.gguf");
  EXPECT_EQ(outcome.status, 2);
  EXPECT_THAT(outcome.err, HasSubstr("`gguf` extra"));
  EXPECT_TRUE(fs::is_empty(here / "out"));
  expect_refusal("export run --out folder --export-dtype q8_0", "is for GGUF");
}

}  // namespace
}  // namespace weft

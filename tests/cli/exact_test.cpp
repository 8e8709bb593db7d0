// --exact: that layouts give one rank's bits, that those are right, and what it refuses.

#include "cli/pytorch_results.h"

namespace weft {
namespace {

class Exact : public PyTorchParity {
 protected:
  /// Everything that a run computes.
  std::pair<Json, std::string> results(const std::string& out) const {
    Json records;
    for (const char* kind : {"loss", "val_loss"}) {
      for (const Json& record : metrics(out, kind)) {
        for (const char* key : {kind, "grad_norm", "aux_loss", "expert_load"})
          records.push_back(record.value(key, Json()));
      }
    }
    return {records, read_file(here / out / "model/model.safetensors")};
  }

  void expect_one_ranks_bits(const std::string& options, const std::vector<std::string>& layouts) const {
    weft(run + options + " --out alone --micro-batch 5 --threads 2");
    for (const std::string& layout : layouts) {
      weft(run + options + " --out split --threads 1 " + layout);
      EXPECT_TRUE(results("split") == results("alone")) << options << " " << layout;
      shell("rm -r split");
    }
    shell("rm -r alone");
  }

  const std::string run = "train --exact --seq 22 --batch 5 --steps 3 --lr 0.01 --clip 0.1 --eval-batches 2 ";
};

TEST_F(Exact, DenseModelsGiveOneRanksBits) {
  bf16_units = "";
  for (const std::string precision : {"fp32", "bf16"}) {
    expect_one_ranks_bits("--data text.txt --model llama_tied --dropout 0.1 --precision " + precision,
                          {"--dp 3 --zero 3 --micro-batch 1", "--tp 3 --sp --recompute full",
                           "--cp 2 --pp 2 --pipeline zb-v --zero 1 --micro-batch 2 --transport net"});
  }
}

TEST_F(Exact, ExpertsGiveOneRanksBits) {
  edit_config("mixtral", {{"num_experts_per_tok", 3}});
  expect_one_ranks_bits("--data text.txt --model mixtral --aux-loss 0.01",
                        {"--dp 3 --ep 3 --zero 2", "--tp 2 --pp 2", "--cp 2 --ep 2 --micro-batch 1"});
}

TEST_F(Exact, MuonAndLoraOnPackedChatsGiveOneRanksBits) {
  std::string chats;
  for (int i = 0; i < 60; ++i) {
    chats += fmt::format(R"({{"messages":[{{"role":"user","content":"{}"}},{{"role":"assistant","content":"{}"}}]}})"
                         "\n",
                         i, std::string(1 + i % 9, static_cast<char>('a' + i % 26)));
  }
  here.write("chats.jsonl", chats);
  here.write("chat.jinja",
             "{% for m in messages %}{% if m.role == 'user' %}{{ m.content }}:{% else %}{% generation %}"
             "{{ m.content }}.{% endgeneration %}{% endif %}{% endfor %}");
  expect_one_ranks_bits(
      "--data chats.jsonl --chat-template chat.jinja --val-fraction 0.1 --model llama3 --lora 3 --optimizer muon",
      {"--dp 2 --tp 2 --zero 1", "--cp 2 --micro-batch 1"});
}

TEST_F(Exact, AResumeKeepsItOnAnyLayout) {
  weft(run + "--data text.txt --model gpt2 --out alone");
  weft(run + "--data text.txt --model gpt2 --out moved --stop-after 1 --tp 2");
  weft("train --data text.txt --model gpt2 --out moved --resume --dp 2 --cp 2 --zero 3");
  EXPECT_TRUE(results("moved") == results("alone"));
}

TEST_F(Exact, FollowsPyTorch) {
  for (const char* model : {"llama_tied", "mixtral", "llama3_muon"}) {
    expect_pytorchs_run(model, "--exact --dp 2");
    shell("rm -r run");
  }
}

TEST_F(Exact, CheckComparesBits) {
  const Json result = weft("check --exact --model qwen3 --seq 11 --batch 3 --precision bf16 --dp 2 --tp 2");
  EXPECT_EQ(result["largest"]["error"], 0);
}

TEST_F(Exact, RefusesWhatItCannotServe) {
  const std::string start = "explain --exact --seq 22 --model ";
  expect_refusal(start + "llama3 --cp 2 --cp-mode ring", "give --cp-mode ulysses");
  expect_refusal(start + "llama3 --cp 11", "--exact: needs an attention head for each");
  expect_refusal(start + "llama3 --device cuda", "give --device cpu");
  expect_refusal("plan --exact --model llama3 --machine h100", "give a profile of CPUs");
  expect_refusal(start + "llama3 --objective dpo", "only next-token");
  expect_refusal(start + "llama3 --precision int8", "give bf16 or fp32");
  expect_refusal(start + "llama3 --optimizer-dtype int8", "--optimizer-dtype int8");
  expect_refusal(start + "llama3 --batch 300000", "would overflow");
  expect_refusal(start + "mixtral --tp 2 --expert-tp 2", "keeps each expert whole");
  expect_refusal(start + "gpt_oss", "would then depend on the micro-batch");
}

}  // namespace
}  // namespace weft

#pragma once

#include <memory>
#include <vector>

#include "weft/load/model_source.h"
#include "weft/runtime/generator.h"

namespace weft {

/// A loaded model on the ranks of a job, which all make the same calls. Its caches grow with the prompts.
class Completer {
 public:
  /// The arguments must outlive it. `spare_tokens` is room for longer prompts than it has seen.
  Completer(const TrainConfig& config, const ModelSource& source, const Sampling& sampling, std::vector<int32_t> stops,
            Communicator& peers, int64_t spare_tokens);
  ~Completer();

  /// One completion of each.
  std::vector<Completion> complete(std::vector<CompletionRequest> requests, const Generator::OnToken& on_token);
  /// So far.
  double load_s() const { return load_s_; }

 private:
  struct Session;

  std::vector<Completion> run(std::span<const CompletionRequest> requests, int64_t context,
                              const Generator::OnToken& on_token);

  const TrainConfig& config_;
  const ModelSource& source_;
  Sampling sampling_;
  std::vector<int32_t> stops_;
  Communicator& peers_;
  int64_t spare_tokens_;
  std::unique_ptr<Session> session_;
  double load_s_ = 0;
};

}  // namespace weft

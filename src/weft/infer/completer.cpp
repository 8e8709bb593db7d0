#include "weft/infer/completer.h"

#include <algorithm>

#include "weft/load/tensor_io.h"
#include "weft/train/job/gpus.h"
#include "weft/train/job/joined_job.h"
#include "weft/train/job/memory.h"
#include "weft/train/job/training_plan.h"
#include "weft/train/rank.h"

namespace weft {
namespace {

std::vector<Program> programs_that_fit(const TrainConfig& config, const ModelSource& source, const Pipeline& pipeline,
                                       Communicator& peers) {
  std::vector<Program> programs;
  on_all_ranks(peers, [&] {
    programs = compile_to_fit(config, source, pipeline, "try fewer --tokens, a lower --decode-batch or a smaller model",
                              config.joined_neighbours.value_or(peers.size()));
  });
  return programs;
}

}  // namespace

struct Completer::Session {
  Session(const Completer& owner, const GenerationSettings& settings)
      : settings(settings),
        pipeline(compile_generation(owner.source_.model,
                                    Layout(layout_options(owner.config_), owner.source_.model.parameters()), settings,
                                    owner.config_.compiled_precision())),
        programs(programs_that_fit(owner.config_, owner.source_, pipeline, owner.peers_)),
        rank(pipeline, programs, open_device(owner.config_, owner.peers_), owner.peers_),
        generator(rank.executor, owner.peers_, settings, owner.stops_) {
    load_pretrained(rank.executor, owner.source_);
  }

  GenerationSettings settings;
  Pipeline pipeline;
  std::vector<Program> programs;
  Rank rank;
  Generator generator;
};

Completer::Completer(const TrainConfig& config, const ModelSource& source, const Sampling& sampling,
                     std::vector<int32_t> stops, Communicator& peers, int64_t spare_tokens)
    : config_(config),
      source_(source),
      sampling_(sampling),
      stops_(std::move(stops)),
      peers_(peers),
      spare_tokens_(spare_tokens) {}

Completer::~Completer() = default;

std::vector<Completion> Completer::run(std::span<const CompletionRequest> requests, int64_t context,
                                       const Generator::OnToken& on_token) {
  if (requests.empty()) return {};
  const int64_t rows = decode_rows(config_, std::ssize(requests));
  GenerationSettings needed{.rows = rows, .prompts = rows, .context = context, .sampling = sampling_};
  for (const CompletionRequest& request : requests) {
    needed.prompt_tokens = std::max(needed.prompt_tokens, std::ssize(request.prompt));
    needed.new_tokens = std::max(needed.new_tokens, request.most_tokens);
  }
  const auto serves = [&](const GenerationSettings& held) {
    return held.context == context && held.prompt_tokens >= needed.prompt_tokens &&
           held.new_tokens >= needed.new_tokens;
  };
  if (!session_ || !serves(session_->settings)) {
    const double begin_s = Executor::clock_s();
    needed.prompt_tokens = std::min(context, needed.prompt_tokens + spare_tokens_);
    session_.reset();
    session_ = std::make_unique<Session>(*this, needed);
    load_s_ += Executor::clock_s() - begin_s;
  }
  return session_->generator.complete(requests, on_token);
}

// LongRoPE's frequencies change for all tokens once a text passes the short context. Those texts are read again.
std::vector<Completion> Completer::complete(std::vector<CompletionRequest> requests,
                                            const Generator::OnToken& on_token) {
  const Model& model = source_.model;
  std::vector<Completion> completions(requests.size());
  std::vector<std::vector<int32_t>> texts(requests.size());
  for (const int64_t context : {model.short_context, model.max_positions}) {
    std::vector<CompletionRequest> taken;
    std::vector<size_t> indices;
    for (size_t index = 0; index < requests.size(); ++index) {
      CompletionRequest request = requests[index];
      // The last new token is never fed back.
      request.most_tokens = std::min(request.most_tokens, context - std::ssize(request.prompt) + 1);
      if (request.most_tokens <= 0 || completions[index].has_ended) continue;
      taken.push_back(request);
      indices.push_back(index);
    }
    for (size_t at = 0; const Completion& part : run(taken, context, on_token)) {
      const size_t index = indices[at++];
      Completion& whole = completions[index];
      whole.tokens.insert(whole.tokens.end(), part.tokens.begin(), part.tokens.end());
      whole.has_ended = part.has_ended;
      if (context == model.max_positions) continue;
      texts[index].assign(requests[index].prompt.begin(), requests[index].prompt.end());
      texts[index].insert(texts[index].end(), part.tokens.begin(), part.tokens.end());
      requests[index].prompt = texts[index];
      requests[index].most_tokens -= std::ssize(part.tokens);
    }
  }
  return completions;
}

}  // namespace weft

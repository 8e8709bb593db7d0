#include "weft/runtime/generator.h"

#include <fmt/core.h>
#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "weft/base/error.h"
#include "weft/base/random.h"
#include "weft/objectives/objective.h"
#include "weft/transfer/gather.h"

namespace weft {
namespace {

std::string buffer_name(std::string_view graph, std::string_view name) { return fmt::format("{}.{}", graph, name); }

/// The lowest below `count` that no row has, or else `count`.
template <typename Row>
int64_t free_area(const std::vector<Row>& rows, int64_t Row::*area, int64_t count) {
  std::vector<bool> is_taken(count);
  for (const Row& row : rows) is_taken[row.*area] = true;
  return std::find(is_taken.begin(), is_taken.end(), false) - is_taken.begin();
}

/// A graph's inputs that both graphs have, for tokens that start as padding.
struct TokenInputs {
  explicit TokenInputs(int64_t count)
      : tokens(count),
        positions(count),
        roles(count, static_cast<int32_t>(TokenRole::padding)),
        places(count, -1),
        shared(count),
        shared_counts(count) {}

  void set(int64_t at, int32_t token, int64_t position, int64_t place) {
    tokens[at] = token;
    positions[at] = static_cast<int32_t>(position);
    roles[at] = static_cast<int32_t>(TokenRole::target);
    places[at] = static_cast<int32_t>(place);
  }
  std::array<std::pair<std::string_view, std::span<const int32_t>>, 6> named() const {
    return {{{"tokens", tokens},
             {"positions", positions},
             {roles_name, roles},
             {generation_buffer::place, places},
             {generation_buffer::shared, shared},
             {generation_buffer::shared_count, shared_counts}}};
  }

  std::vector<int32_t> tokens, positions, roles, places, shared, shared_counts;
};

}  // namespace

Generator::Generator(Executor& executor, Communicator& communicator, const GenerationSettings& settings,
                     std::vector<int32_t> stops)
    : executor_(executor), everyone_(communicator), settings_(settings), stops_(std::move(stops)) {
  const std::map<std::string, Operand>& buffers = executor.program().buffers;
  // A rank that only the reverse direction of a pipeline uses has neither.
  const auto tokens = buffers.find(buffer_name(sequences::decode, "tokens"));
  own_replica_ = tokens == buffers.end() ? -1 : tokens->second.box.origin[0];
  const bool draws = buffers.contains(buffer_name(sequences::decode, generation_buffer::drawn));
  const std::vector<int64_t> drawn = gather_values(draws ? own_replica_ : -1, communicator);
  for (int64_t replica = 0; replica <= std::ranges::max(drawn); ++replica)
    drawing_ranks_.push_back(static_cast<int>(std::ranges::find(drawn, replica) - drawn.begin()));
  const std::string prefix = buffer_name(sequences::prefill, "");
  for (const auto& [name, buffer] : buffers) {
    if (!name.starts_with(prefix + std::string(mixer_state_prefix))) continue;
    const auto& [ending, bytes] = states_.emplace_back(name.substr(prefix.size()), buffer.bytes());
    if (executor.buffer(buffer_name(sequences::decode, ending)).bytes() != bytes * settings.rows)
      fail("{} is split otherwise than in decoding", name);
    prompt_state_.resize(prompt_state_.size() + bytes);
  }
}

std::vector<Completion> Generator::complete(std::span<const CompletionRequest> requests, const OnToken& on_token) {
  size_t count = 0, next = 0, admitted = 0;
  for (const CompletionRequest& request : requests) count += request.completions;
  std::vector<Completion> completions(count);
  replicas_.assign(drawing_ranks_.size(), {});
  run(sequences::begin_generation);
  // What a step has left there may be no numbers.
  std::ranges::fill(prompt_state_, std::byte{0});
  write_state(sequences::prefill, 0, prompt_state_);
  for (int64_t row = 0; row < settings_.rows; ++row) write_state(sequences::decode, row, prompt_state_);
  while (true) {
    admit(requests, next, admitted);
    if (std::ranges::all_of(replicas_, [](const Replica& replica) { return replica.rows.empty(); })) return completions;
    decode(completions, on_token);
  }
}

void Generator::admit(std::span<const CompletionRequest> requests, size_t& next, size_t& first_completion) {
  while (true) {
    std::vector<const Row*> fresh(replicas_.size());
    for (size_t index = 0; index < replicas_.size(); ++index) {
      Replica& replica = replicas_[index];
      seat(replica);
      if (next == requests.size() || std::ssize(replica.rows) == settings_.rows) continue;
      const int64_t area = free_area(replica.rows, &Row::prompt_area, settings_.prompts);
      if (area == settings_.prompts) continue;
      fresh[index] = &replica.waiting.emplace(Row{&requests[next], first_completion, 0, area});
      first_completion += requests[next++].completions;
    }
    if (std::ranges::count(fresh, nullptr) == std::ssize(fresh)) return;
    prefill(fresh);
  }
}

void Generator::seat(Replica& replica) {
  while (replica.waiting && std::ssize(replica.rows) < settings_.rows) {
    Row& next = *replica.waiting;
    next.own_area = free_area(replica.rows, &Row::own_area, settings_.rows);
    if (&replica - replicas_.data() == own_replica_)
      write_state(sequences::decode, std::ssize(replica.rows), prompt_state_);
    replica.rows.push_back(next);
    ++next.index;
    if (++next.number == next.request->completions) replica.waiting.reset();
  }
}

// The last row takes its place, so that padding stays at the end, where kernels skip it.
void Generator::release(Replica& replica, size_t row) {
  if (&replica - replicas_.data() == own_replica_ && row + 1 < replica.rows.size()) {
    std::vector<std::byte> state(prompt_state_.size());
    read_state(sequences::decode, std::ssize(replica.rows) - 1, state);
    write_state(sequences::decode, static_cast<int64_t>(row), state);
  }
  replica.rows[row] = replica.rows.back();
  replica.rows.pop_back();
}

// Padding comes first, since position 0 then resets whatever it did to a mixer's state. A prompt's last token is left
// to decoding, which draws from it.
void Generator::prefill(std::span<const Row* const> fresh) {
  if (own_replica_ < 0) return;
  const auto known = [](const Row* row) { return row == nullptr ? 0 : std::ssize(row->request->prompt) - 1; };
  const Row* const own = fresh[own_replica_];
  const int64_t chunk = executor_.buffer(buffer_name(sequences::prefill, "tokens")).box.shape[1];
  const int64_t chunks = ceil_div(known(std::ranges::max(fresh, {}, known)), chunk);
  for (int64_t start = known(own) - chunks * chunk; start < known(own); start += chunk) {
    TokenInputs inputs(chunk);
    for (int64_t position = std::max<int64_t>(0, start); position < start + chunk; ++position) {
      inputs.set(position - start, own->request->prompt[position], position,
                 settings_.prompt_place(own->prompt_area) + position);
    }
    for (const auto& [name, words] : inputs.named()) feed(sequences::prefill, name, std::as_bytes(words));
    run(sequences::prefill);
  }
  if (own != nullptr) read_state(sequences::prefill, 0, prompt_state_);
}

void Generator::feed_rows(std::span<const Row> rows, std::span<const Completion> completions) {
  const int64_t width = executor_.buffer(buffer_name(sequences::decode, generation_buffer::history)).box.shape[2];
  TokenInputs inputs(settings_.rows);
  std::vector<uint32_t> keys(settings_.rows);
  std::vector<int32_t> history(settings_.rows * width, -1);
  for (int64_t at = 0; const Row& row : rows) {
    const std::span<const int32_t> prompt = row.request->prompt, drawn = completions[row.index].tokens;
    const int64_t shared = std::ssize(prompt) - 1, position = shared + std::ssize(drawn);
    inputs.set(at, (drawn.empty() ? prompt : drawn).back(), position,
               settings_.row_place(row.own_area) + std::ssize(drawn));
    inputs.shared[at] = static_cast<int32_t>(settings_.prompt_place(row.prompt_area));
    inputs.shared_counts[at] = static_cast<int32_t>(shared);
    keys[at] = static_cast<uint32_t>(random_bits(random_bits(row.request->key, row.number), position));
    if (width > 1) std::ranges::copy(drawn, std::ranges::copy(prompt, history.begin() + at * width).out);
    ++at;
  }
  for (const auto& [name, words] : inputs.named()) feed(sequences::decode, name, std::as_bytes(words));
  feed(sequences::decode, generation_buffer::key, std::as_bytes(std::span(keys)));
  feed(sequences::decode, generation_buffer::history, std::as_bytes(std::span(history)));
}

void Generator::decode(std::span<Completion> completions, const OnToken& on_token) {
  if (own_replica_ >= 0) feed_rows(replicas_[own_replica_].rows, completions);
  run(sequences::decode);
  const int64_t rows = settings_.rows;
  std::vector<int32_t> own(2 * rows), all(own.size() * everyone_.size());
  if (std::ranges::count(drawing_ranks_, everyone_.place()) > 0) {
    for (int64_t at = 0; const char* name : {generation_buffer::drawn, generation_buffer::log_prob}) {
      executor_.read(executor_.buffer(buffer_name(sequences::decode, name)),
                     std::as_writable_bytes(std::span(own).subspan(rows * at++, rows)));
    }
  }
  everyone_.all_gather(own.data(), all.data(), static_cast<int64_t>(std::span(own).size_bytes())).wait();
  for (size_t index = 0; index < replicas_.size(); ++index) {
    Replica& replica = replicas_[index];
    const int32_t* const results = &all[drawing_ranks_[index] * own.size()];
    for (size_t at = replica.rows.size(); at-- > 0;) {
      const Row& row = replica.rows[at];
      Completion& completion = completions[row.index];
      if (std::isnan(completion.log_probs.emplace_back(std::bit_cast<float>(results[rows + at]))))
        fail("the model's output is not finite; its weights are damaged, or come from a run that diverged");
      completion.has_ended = std::ranges::count(stops_, completion.tokens.emplace_back(results[at])) > 0;
      if (on_token) on_token(completion);
      if (completion.has_ended || std::ssize(completion.tokens) == row.request->most_tokens) release(replica, at);
    }
  }
}

void Generator::feed(std::string_view graph, std::string_view name, std::span<const std::byte> bytes) {
  executor_.write(executor_.buffer(buffer_name(graph, name)), bytes);
}

void Generator::run(std::string_view sequence) {
  for (const ProgramCall& call : executor_.sequence(sequence)) executor_.run(call);
}

void Generator::read_state(std::string_view graph, int64_t row, std::span<std::byte> into) {
  for (const auto& [ending, bytes] : states_) {
    executor_.read(executor_.buffer(buffer_name(graph, ending)), into.first(bytes), row * bytes);
    into = into.subspan(bytes);
  }
}

void Generator::write_state(std::string_view graph, int64_t row, std::span<const std::byte> from) {
  for (const auto& [ending, bytes] : states_) {
    executor_.write(executor_.buffer(buffer_name(graph, ending)), from.first(bytes), row * bytes);
    from = from.subspan(bytes);
  }
}

}  // namespace weft

#include "weft/infer/example_scores.h"

#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <numeric>

#include "weft/base/error.h"
#include "weft/train/validation.h"

namespace weft {

ExampleScores::ExampleScores(const Dataset& dataset, int64_t seq, const std::optional<Tokenizer>& tokenizer)
    : stream_(dataset.stream()), seq_(seq), tokenizer_(tokenizer) {
  int64_t room = 0, too_long = 0, longest = 0;
  std::vector<uint8_t> counts;
  for (int64_t start = 0, end = 0; start < stream_.size(); start = end) {
    end = stream_.next_document(start);
    counts.assign(end - start - 1, 1);
    if (stream_.is_chat()) stream_.read_trained(start + 1, counts);
    while (!counts.empty() && counts.back() == 0) counts.pop_back();
    const int64_t length = std::ssize(counts);
    too_long += length > seq ? 1 : 0;
    longest = std::max(longest, length);
    for (int64_t at = 0; at < length; at += seq) {
      const int64_t inputs = std::min(seq, length - at);
      if (inputs > room) {
        rows_.emplace_back();
        room = seq;
      }
      room -= inputs;
      rows_.back().pieces.push_back({std::ssize(scores_), start + at, inputs});
      rows_.back().targets += inputs - std::ranges::count(std::span(counts).subspan(at, inputs), 0);
    }
    scores_.emplace_back();
  }
  if (rows_.empty()) refuse("{}: no example has a token to predict; give longer ones", dataset.name());
  if (too_long > 0) {
    warn(
        fmt::format("{}: examples scored in pieces that do not see each other, as they are longer than --seq {}: {}; "
                    "--seq {} holds "
                    "them all",
                    dataset.name(), seq, too_long, longest));
  }
}

void ExampleScores::read(int64_t row, Sample& into) const {
  into.clear();
  for (const Piece& piece : rows_[row].pieces) {
    const auto part = [&](auto& values) { return std::span(values).subspan(into.length, piece.inputs); };
    stream_.read(piece.start, part(into.inputs));
    stream_.read(piece.start + 1, part(into.targets));
    std::ranges::fill(part(into.counts), 1);
    if (stream_.is_chat()) stream_.read_trained(piece.start + 1, part(into.counts));
    into.length += piece.inputs;
    std::iota(into.positions.begin() + into.length - piece.inputs, into.positions.end(), 0);
  }
}

Samples ExampleScores::samples() const {
  return {std::ssize(rows_), [this](int64_t row, Sample& into) { read(row, into); },
          [this](int64_t row) { return rows_[row].targets; }};
}

void ExampleScores::add(int64_t first, std::span<const float> log_probs, std::span<const float> is_likeliest) {
  Sample sample(seq_);
  for (int64_t row = 0; row < std::min(std::ssize(log_probs) / seq_, std::ssize(rows_) - first); ++row) {
    read(first + row, sample);
    for (int64_t at = 0; const Piece& piece : rows_[first + row].pieces) {
      Score& score = scores_[piece.example];
      for (const int64_t end = at + piece.inputs; at < end; ++at) {
        score.log_prob += log_probs[row * seq_ + at];
        score.hits += is_likeliest[row * seq_ + at] != 0 ? 1 : 0;
        score.tokens += sample.counts[at] != 0 ? 1 : 0;
        if (tokenizer_) score.bytes += target_bytes(*tokenizer_, sample, at);
      }
    }
  }
}

std::string ExampleScores::text() const {
  std::string lines;
  for (int64_t example = 0; const Score& score : scores_) {
    const auto mean = [&](double sum) {
      return score.tokens > 0 ? Json(sum / static_cast<double>(score.tokens)) : Json();
    };
    Json line = {{"example", example++},
                 {"tokens", score.tokens},
                 {"log_prob", score.log_prob},
                 {"loss", mean(-score.log_prob)},
                 {"accuracy", mean(static_cast<double>(score.hits))}};
    if (tokenizer_) line["bytes"] = score.bytes;
    lines += dump_json(line) + "\n";
  }
  return lines;
}

}  // namespace weft

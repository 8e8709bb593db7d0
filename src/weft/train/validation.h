#pragma once

#include <functional>
#include <optional>
#include <string>

#include "weft/objectives/objective.h"
#include "weft/train/data/feeder.h"
#include "weft/train/data/training_data.h"
#include "weft/train/log/metrics_log.h"

namespace weft {

inline constexpr std::string_view bits_per_byte_name = "bits_per_byte";

/// Of a program's evaluating sequence. Every rank makes one, and the same calls.
class Evaluator {
 public:
  /// All arguments must outlive it. Without a tokenizer, no bytes are counted.
  Evaluator(Executor& executor, Communicator& communicator, const LayoutOptions& layout, const Objective& objective,
            const ModelSource& source);

  struct Sums {
    /// Each that the objective declares.
    NamedScalars scalars;
    /// The targets that count, and the bytes of text that they stand for.
    int64_t targets = 0, bytes = 0;

    Sums& operator+=(const Sums& other);
    double mean_loss() const;
    /// Each scalar for one target, then `bits_per_byte` if there are bytes.
    NamedScalars means() const;
  };

  /// Over `count` samples from `first` on. `after_batch` is told each batch's first sample.
  Sums run(const Samples& samples, int64_t first, int64_t count, const std::function<void(int64_t)>& after_batch = {});

 private:
  Executor& executor_;
  Communicator& communicator_;
  const std::optional<Tokenizer>& tokenizer_;
  /// None on a rank that has no part in it.
  std::optional<Feeder> feeder_;
  std::vector<DeclaredScalar> scalars_;
};

/// The bytes of text that a sample's target stands for, or 0 unless it counts.
int64_t target_bytes(const Tokenizer& tokenizer, const Sample& sample, int64_t at);

struct Validation {
  double loss = 0;
  /// For metrics.jsonl: `val_loss` and the other means, then the loss of each source.
  NamedScalars scalars;
  /// The main ones, for people.
  std::string text;
};

Validation run_validation(const TrainingPlan& plan, const TrainingData& data, Executor& executor,
                          Communicator& communicator);

}  // namespace weft

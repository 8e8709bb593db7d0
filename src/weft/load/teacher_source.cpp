#include "weft/load/teacher_source.h"

#include <algorithm>
#include <array>
#include <memory>
#include <nlohmann/json.hpp>
#include <optional>
#include <string_view>
#include <utility>

#include "weft/base/error.h"
#include "weft/base/hash.h"
#include "weft/load/vocabulary.h"

namespace weft {
namespace {

std::string first_difference(const Tokenizer& teacher, const Tokenizer& student) {
  for (int32_t id = 0; id < std::min(teacher.vocab_size(), student.vocab_size()); ++id) {
    const std::string its = teacher.decode(std::array{id}), own = student.decode(std::array{id});
    if (its != own) return fmt::format("its token {} is {}, not {}", id, dump_json(its), dump_json(own));
  }
  return fmt::format("it has {} tokens, and the student's {}", teacher.vocab_size(), student.vocab_size());
}

ModelSource open_teacher(const TrainConfig& config, Weights weights) {
  try {
    ModelSource teacher = open_model(
        {.model = config.teacher, .data_version = config.data_version, .has_begun = config.has_begun}, weights);
    if (weights == Weights::unused || teacher.weights) return teacher;
  } catch (const InputError& error) {
    constexpr std::string_view option = "--model";
    const std::string_view message = error.what();
    if (!message.starts_with(option)) throw;
    refuse("--teacher{}", message.substr(option.size()));
  }
  refuse("--teacher {}: has no weights; give a Hugging Face folder or hub name, such as a run's model/",
         config.teacher);
}

void match_vocabulary(const TrainConfig& config, ModelSource& teacher, const ModelSource& student) {
  const bool knows_tokens = teacher.tokenizer && student.tokenizer;
  if (knows_tokens && teacher.tokenizer->vocabulary_hash() != student.tokenizer->vocabulary_hash()) {
    refuse("--teacher {}: has another tokenizer than --model {}: {}; {}", config.teacher, config.model_name(),
           first_difference(*teacher.tokenizer, *student.tokenizer),
           config.add_tokens.empty() ? "choose a teacher with the same vocabulary"
                                     : "add the same tokens to the teacher first, or drop --add-tokens");
  }
  const int64_t rows = teacher.model.vocab, own_rows = student.model.vocab;
  // A plan fetches no tokenizer.
  const bool is_planned = !teacher.weights && !knows_tokens;
  if (rows != own_rows && !is_planned &&
      (!knows_tokens || std::min(rows, own_rows) < student.tokenizer->vocab_size())) {
    refuse(
        "--teacher {}: has a vocabulary of {}, but --model {} has {}; they may differ only in rows past the tokens of "
        "a tokenizer.json that both have",
        config.teacher, rows, config.model_name(), own_rows);
  }
  change_tables(teacher, own_rows, teacher.model.tied);
  if (rows < own_rows) teacher.model.known_ids = rows;
  teacher.tokenizer.reset();
}

}  // namespace

ModelSource open_student(const TrainConfig& config, Weights weights) {
  ModelSource student = open_model(config, weights);
  std::optional<ModelSource> teacher;
  if (!config.teacher.empty()) teacher = open_teacher(config, weights);
  if (teacher && teacher->tokenizer && !student.tokenizer && !student.is_pretrained()) {
    InputConfig input = config;
    input.tokenizer = teacher->folder;
    student = open_model(input, weights);
    student.tokenizer = teacher->tokenizer;
  }
  add_tokens(config, student);
  if (!teacher) return student;
  match_vocabulary(config, *teacher, student);
  student.teacher = std::make_shared<ModelSource>(std::move(*teacher));
  return student;
}

std::shared_ptr<const ModelSource> open_starting_model(const TrainConfig& config, Weights weights) {
  const auto copy = std::make_shared<ModelSource>(open_student(config, weights));
  copy->tokenizer.reset();
  return copy;
}

void attach_teacher(const TrainConfig& config, ModelSource& source) {
  if (!source.teacher) return;
  const Model& teacher = source.teacher->model;
  source.model.teacher = std::make_shared<Model>(teacher);
  if (config.teacher.empty() || *config.seq <= teacher.max_positions) return;
  const std::string problem = fmt::format("--seq {}: is past the {} positions of --teacher {}", *config.seq,
                                          teacher.max_positions, config.teacher);
  if (teacher.learned_positions) refuse("{}; give at most that", problem);
  warn(problem + ", where it was not meant to work");
}

std::string teacher_identity(const ModelSource& teacher) {
  // This kind of JSON sorts its keys.
  const nlohmann::json config(teacher.model.config.without("transformers_version").without("_name_or_path").json());
  return fmt::format("{} and config {:016x}", teacher.weights_identity(), hash_bytes(config.dump()));
}

}  // namespace weft
